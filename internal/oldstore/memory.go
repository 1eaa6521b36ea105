package store

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
)

// DefaultMemoryCounters is how many counters the memory store holds unless told otherwise.
const DefaultMemoryCounters = 1_000_000

// Memory is the store of a single process. It forgets everything when that ends.
type Memory struct {
	clock    func() time.Time
	counters *table[algorithms.State]

	mutex   sync.RWMutex
	records map[descriptor.Digest]*Record
	sweepAt int // the number of records at which lapsed ones are next dropped
}

// NewMemory holds at most capacity counters.
func NewMemory(capacity int, clock func() time.Time) *Memory {
	return &Memory{clock: clock, counters: newTable[algorithms.State](capacity), records: map[descriptor.Digest]*Record{}}
}

// Now implements Store.
func (m *Memory) Now() algorithms.Micros { return algorithms.At(m.clock()) }

// Take implements Store. The whole batch is atomic.
func (m *Memory) Take(_ context.Context, b *Batch) error {
	m.mutex.RLock()
	b.prove(func(guard int) *Record { return m.records[b.Guards[guard].ID] })
	m.mutex.RUnlock()
	if b.Stale {
		return nil
	}

	defer m.counters.unlock(m.counters.lock(stripesOf(b.Charges)))
	now := m.Now()
	for i := range b.Charges {
		c := &b.Charges[i]
		c.Outcome = Outcome{}
		if slot := m.counters.find(c.ID, now); slot != nil {
			c.State = slot.value
		}
	}
	b.decide(now)
	for i := range b.Charges {
		if c := &b.Charges[i]; b.applies(c) && c.changed() {
			slot := m.counters.claim(c.ID, now)
			slot.value, slot.expiry = c.State, c.Meter.Expiry(c.State)
		}
	}
	return nil
}

// MayHaveRecords implements Store.
func (m *Memory) MayHaveRecords(string, algorithms.Micros) bool {
	m.mutex.RLock()
	defer m.mutex.RUnlock()
	return len(m.records) > 0
}

// Recall implements Store.
func (m *Memory) Recall(id descriptor.Digest) (*Record, bool) {
	m.mutex.RLock()
	defer m.mutex.RUnlock()
	return m.records[id], true
}

// Read implements Store.
func (m *Memory) Read(_ context.Context, subject descriptor.Subject) (*Record, error) {
	record, _ := m.Recall(subject.Home().ID)
	return record, nil
}

// Update implements Store.
func (m *Memory) Update(_ context.Context, subject descriptor.Subject, change func(*Terms)) (*Record, error) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	id, now := subject.Home().ID, m.clock()
	record := m.records[id].revise(subject, now, change)
	if m.records[id] = record; record == nil {
		delete(m.records, id)
	}
	if len(m.records) > m.sweepAt {
		for id, record := range m.records {
			if expiry, expires := record.expiry(); expires && !now.Before(expiry) {
				delete(m.records, id)
			}
		}
		m.sweepAt = 2 * len(m.records)
	}
	return record, nil
}

// Records implements Store, in the order of the records' digests.
func (m *Memory) Records(_ context.Context, cursor string, size int) (page []*Record, next string, err error) {
	var after descriptor.Digest
	if cursor != "" && after.UnmarshalText([]byte(cursor)) != nil {
		return nil, "", ErrBadCursor
	}
	m.mutex.RLock()
	defer m.mutex.RUnlock()
	compare := func(a, b descriptor.Digest) int { return slices.Compare(a[:], b[:]) }
	var ids []descriptor.Digest // the smallest past the cursor, in order
	for id := range m.records {
		if compare(id, after) > 0 && (len(ids) < size || compare(id, ids[size-1]) < 0) {
			at, _ := slices.BinarySearchFunc(ids, id, compare)
			ids = slices.Insert(ids[:min(len(ids), size-1)], at, id)
		}
	}
	for _, id := range ids {
		page = append(page, m.records[id])
	}
	if len(ids) == size {
		next = ids[size-1].String()
	}
	return page, next, nil
}

// Health implements Store. Memory has no shards that could fail.
func (m *Memory) Health() []ShardHealth { return nil }

// Close implements Store.
func (m *Memory) Close(context.Context) error { return nil }
