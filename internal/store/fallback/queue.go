package fallback

import (
	"container/list"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/store"
)

const (
	// maxBatch is how many of a queue's entries are sent side by side, and batchSearch is how far in they are looked for.
	maxBatch    = 16
	batchSearch = 256
	// shortQueue is the longest that a call waits for. A longer one would not be written back in time.
	shortQueue = 2 * maxBatch
)

// route is the shards that an entry needs: its counters', and that of the account whose terms size them.
// Entries that wait for one shard then hold up none that do not need it.
type route struct{ tag, accountTag descriptor.Tag }

// queue is one route's entries. They are written back in order, so that a refund follows its charge.
type queue struct {
	route   route
	entries list.List
	// turn is the queue's place in journal.waiting. It is nil while the queue is being written back.
	turn *list.Element
	// done is closed when that ends.
	done chan struct{}
}

// queueFor makes the queue if it is new. The caller holds the mutex.
func (j *journal) queueFor(e *entry) *queue {
	way := e.route()
	if e.hasOwn && j.pending[e.receipt.Follows].entries > 0 {
		way = j.pending[e.receipt.Follows].queue.route
	}
	q := j.queues[way]
	if q == nil {
		q = &queue{route: way}
		q.turn = j.waiting.PushBack(q)
		j.queues[way] = q
	}
	return q
}

// shortRoutes lists the short queues that hold usage of the transaction's counters.
func (j *journal) shortRoutes(txn *store.Txn) (routes []route) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	for i := range txn.Ops {
		if q := j.pending[txn.Ops[i].Counter.ID].queue; q != nil && q.entries.Len() <= shortQueue {
			routes = append(routes, q.route)
		}
	}
	return routes
}

// claim returns a channel that is closed when the route's write-back ends, or nil if
// the route has no entries. If it also returns the queue, the caller must write it back.
func (j *journal) claim(way route) (done <-chan struct{}, claimed *queue) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	q := j.queues[way]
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
func (j *journal) nextWaiting() (way route, found bool) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	first := j.waiting.Front()
	if first == nil {
		return route{}, false
	}
	j.waiting.MoveToBack(first)
	return first.Value.(*queue).route, true
}

func (j *journal) countWaiting() int {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	return j.waiting.Len()
}

// nextBatch returns entries of a claimed queue that may be sent in any order. They
// are then the caller's to read and change.
//
// Entries without a receipt of their own share the replica's, and so go one at a time.
func (j *journal) nextBatch(q *queue) (batch []*entry) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	ahead := map[descriptor.Digest]bool{}
	element := q.entries.Front()
	for searched := 0; element != nil && searched < batchSearch && len(batch) < maxBatch; searched++ {
		e := element.Value.(*entry)
		if !e.hasOwn && searched > 0 {
			break
		}
		if searched == 0 || !e.waitsFor(ahead) {
			e.isInFlight = true
			batch = append(batch, e)
		}
		if !e.hasOwn {
			break
		}
		ahead[e.receipt.Key.ID] = true
		element = element.Next()
	}
	return batch
}

// finish takes back an entry that nextBatch gave out.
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
		delete(j.queues, q.route)
	} else {
		q.turn = j.waiting.PushBack(q)
	}
}
