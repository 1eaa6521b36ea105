package fallback

import (
	"container/list"
	"log/slog"
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/store"
)

// journal holds what has happened to counters that Redis has not heard of.
type journal struct {
	logger   *slog.Logger
	maxBytes int
	// entries lets calls skip the journal, without its mutex, while it is empty.
	entries atomic.Int64

	mutex  sync.Mutex
	queues map[descriptor.Tag]*queue
	// waiting has the queues that nobody is writing back, in the order of their turns.
	waiting list.List
	// classes has the entries by the bit length of their period, each class oldest first.
	classes [64]list.List
	// open has the latest entry for each line's mergeKey.
	open   map[descriptor.Digest]*entry
	bytes  int
	lost   store.Losses
	isFull bool
}

// queue is one tag's entries. They are written back in order, so that a refund follows its charge.
type queue struct {
	tag     descriptor.Tag
	entries list.List
	// turn is the queue's place in journal.waiting. It is nil while the queue is being written back.
	turn *list.Element
	// done is closed when that ends.
	done chan struct{}
}

func newJournal(maxBytes int, logger *slog.Logger) *journal {
	return &journal{logger: logger, maxBytes: maxBytes, queues: map[descriptor.Tag]*queue{}, open: map[descriptor.Digest]*entry{}}
}

// add books facts that happened at that time. Those whose tag has a receipt stay together under it.
func (j *journal) add(facts []store.Fact, receipts []store.Receipt, mayHaveRun bool, at algorithms.Micros) {
	if len(facts) == 0 {
		return
	}
	j.mutex.Lock()
	defer j.mutex.Unlock()
	for _, receipt := range receipts {
		if receipt.At == 0 {
			receipt.At = at
		}
		e := &entry{receipt: &receipt, hasOwn: true}
		if mayHaveRun {
			e.inDoubtAt = at
		}
		for _, fact := range facts {
			if fact.Op.Counter.Tag == receipt.Key.Tag {
				e.lines = append(e.lines, newLine(fact, at))
			}
		}
		if len(e.lines) > 0 {
			j.push(e)
		}
	}
	for i := 0; len(receipts) == 0 && i < len(facts); i++ {
		j.merge(newLine(facts[i], at), at)
	}
	j.makeRoom(at)
}

// merge adds the line to the counter's latest entry, if that is still open to it.
func (j *journal) merge(l line, now algorithms.Micros) {
	e := j.open[l.mergeKey()]
	if e == nil || e.isInFlight || e.inDoubtAt != 0 || !e.lines[0].absorb(&l, now) {
		j.push(&entry{lines: []line{l}})
		return
	}
	j.bytes += e.size() - e.bytes
	e.bytes = e.size()
}

func (j *journal) push(e *entry) {
	tag := e.lines[0].counter.Tag
	q := j.queues[tag]
	if q == nil {
		q = &queue{tag: tag}
		q.turn = j.waiting.PushBack(q)
		j.queues[tag] = q
	}
	e.queue = q
	e.inQueue = q.entries.PushBack(e)
	e.class = bits.Len64(uint64(e.longestPeriod()))
	e.inClass = j.classes[e.class].PushBack(e)
	e.bytes = e.size()
	j.bytes += e.bytes
	j.entries.Add(1)

	if e.hasOwn {
		// What comes later must not be merged into an entry that is ahead of this one.
		for i := range e.lines {
			delete(j.open, e.lines[i].mergeKey())
		}
		return
	}
	e.mergeKey = e.lines[0].mergeKey()
	j.open[e.mergeKey] = e
}

func (j *journal) remove(e *entry) {
	if e.isRemoved {
		return
	}
	e.isRemoved = true
	e.queue.entries.Remove(e.inQueue)
	j.classes[e.class].Remove(e.inClass)
	if j.open[e.mergeKey] == e {
		delete(j.open, e.mergeKey)
	}
	j.bytes -= e.bytes
	if q := e.queue; q.entries.Len() == 0 && q.turn != nil {
		j.waiting.Remove(q.turn)
		delete(j.queues, q.tag)
	}
	if j.entries.Add(-1) == 0 {
		j.isFull = false
	}
}

// makeRoom drops the entries of the shortest periods, whose usage would soon stop counting anyway.
func (j *journal) makeRoom(now algorithms.Micros) {
	for class := 0; j.bytes > j.maxBytes; {
		oldest := j.classes[class].Front()
		if oldest == nil {
			class++
			continue
		}
		e := oldest.Value.(*entry)
		j.remove(e)
		if e.hasLapsed(now) {
			continue
		}
		j.lost.JournalFull++
		if !j.isFull {
			j.isFull = true
			j.logger.Warn("the journal is full; limits still hold, but usage of the shortest periods will not be written back to Redis")
		}
	}
}

// dropLapsed removes some of the oldest entries that no longer count.
func (j *journal) dropLapsed(now algorithms.Micros) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	for class := range j.classes {
		for range entriesPerTurn {
			oldest := j.classes[class].Front()
			if oldest == nil || !oldest.Value.(*entry).hasLapsed(now) {
				break
			}
			j.remove(oldest.Value.(*entry))
		}
	}
}

// hasRoomForReceipts is false once the journal is half full. An entry with a
// receipt holds one call, so from then on they would crowd out the usage itself.
func (j *journal) hasRoomForReceipts() bool {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	return j.bytes < j.maxBytes/2
}

// firstOwedTag finds a tag of the transaction that has entries.
func (j *journal) firstOwedTag(txn *store.Txn) (descriptor.Tag, bool) {
	if j.entries.Load() == 0 {
		return 0, false
	}
	j.mutex.Lock()
	defer j.mutex.Unlock()
	for tag := range txn.Tags {
		if q := j.queues[tag]; q != nil && q.entries.Len() > 0 {
			return tag, true
		}
	}
	return 0, false
}

// claim returns a channel that is closed when the tag's write-back ends, or nil if
// the tag has no entries. If it also returns the queue, the caller must write it back.
func (j *journal) claim(tag descriptor.Tag) (done <-chan struct{}, claimed *queue) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	q := j.queues[tag]
	if q == nil {
		return nil, nil
	}
	if q.turn == nil {
		return q.done, nil
	}
	j.waiting.Remove(q.turn)
	q.turn = nil
	q.done = make(chan struct{})
	return q.done, q
}

// nextWaiting gives the next queue its turn.
func (j *journal) nextWaiting() (tag descriptor.Tag, found bool) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	first := j.waiting.Front()
	if first == nil {
		return 0, false
	}
	j.waiting.MoveToBack(first)
	return first.Value.(*queue).tag, true
}

func (j *journal) countWaiting() int {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	return j.waiting.Len()
}

// first returns a claimed queue's first entry, which is then the caller's to read and change. hasMore tells of others behind it.
func (j *journal) first(q *queue) (e *entry, hasMore bool) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	if q.entries.Len() == 0 {
		return nil, false
	}
	e = q.entries.Front().Value.(*entry)
	e.isInFlight = true
	return e, q.entries.Len() > 1
}

// finish takes back an entry that first gave out.
func (j *journal) finish(e *entry, came outcome, now algorithms.Micros) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	e.isInFlight = false
	switch came {
	case written:
		j.remove(e)
	case abandoned:
		j.remove(e)
		j.lost.Unanswered++
	case unanswered:
		if e.inDoubtAt == 0 {
			e.inDoubtAt = now
		}
	case postponed:
	}
}

// release ends a claim.
func (j *journal) release(q *queue) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	close(q.done)
	if q.entries.Len() == 0 {
		delete(j.queues, q.tag)
	} else {
		q.turn = j.waiting.PushBack(q)
	}
}

func (j *journal) countUnreadable() {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	j.lost.Unreadable++
}

func (j *journal) health() (bytes int, lost store.Losses) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	return j.bytes, j.lost
}
