package store

import (
	"encoding/binary"
	"math"
	"math/bits"
	"sync"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
)

const (
	stripeCount    = 64 // so that a set of stripes is one uint64
	evictionSample = 8
)

// table is a bounded, expiring map. When it is full, a new key replaces the
// least used of a few neighbours, so a flood of new keys evicts only its own kind.
type table[V any] struct {
	stripes  [stripeCount]stripe[V]
	capacity int // of one stripe
}

type stripe[V any] struct {
	sync.Mutex
	index map[descriptor.Digest]int32
	slots []slot[V]
	hand  int
}

type slot[V any] struct {
	id     descriptor.Digest
	expiry algorithms.Micros
	uses   uint32
	value  V
}

func newTable[V any](capacity int) *table[V] {
	t := &table[V]{capacity: max(evictionSample, capacity/stripeCount)}
	for i := range t.stripes {
		t.stripes[i].index = map[descriptor.Digest]int32{}
	}
	return t
}

func stripeOf(id descriptor.Digest) int {
	return int(binary.LittleEndian.Uint32(id[12:]) % stripeCount)
}

// stripeSet is the stripes that a call must lock.
type stripeSet uint64

func stripesOf(charges []Charge) (set stripeSet) {
	for i := range charges {
		set |= stripeFor(charges[i].ID)
	}
	return set
}

func stripeFor(id descriptor.Digest) stripeSet { return 1 << stripeOf(id) }

// lock goes in ascending order, so that two calls cannot deadlock.
func (t *table[V]) lock(set stripeSet) stripeSet {
	for rest := uint64(set); rest != 0; rest &= rest - 1 {
		t.stripes[bits.TrailingZeros64(rest)].Lock()
	}
	return set
}

func (t *table[V]) unlock(set stripeSet) {
	for rest := uint64(set); rest != 0; rest &= rest - 1 {
		t.stripes[bits.TrailingZeros64(rest)].Unlock()
	}
}

// find returns the key's slot, or nil. The slot is valid until the next claim or unlock.
func (t *table[V]) find(id descriptor.Digest, now algorithms.Micros) *slot[V] {
	s := &t.stripes[stripeOf(id)]
	i, ok := s.index[id]
	if !ok || s.slots[i].expiry <= now {
		return nil
	}
	if s.slots[i].uses < math.MaxUint32 {
		s.slots[i].uses++
	}
	return &s.slots[i]
}

// claim is find that makes an empty slot if need be. The caller sets its expiry.
func (t *table[V]) claim(id descriptor.Digest, now algorithms.Micros) *slot[V] {
	if found := t.find(id, now); found != nil {
		return found
	}
	s := &t.stripes[stripeOf(id)]
	i, ok := s.index[id]
	if !ok {
		i = int32(s.vacate(t.capacity, now))
		s.index[id] = i
	}
	s.slots[i] = slot[V]{id: id}
	return &s.slots[i]
}

// vacate prefers an expired slot, then growth, then eviction.
func (s *stripe[V]) vacate(capacity int, now algorithms.Micros) int {
	victim := -1
	for range min(evictionSample, len(s.slots)) {
		s.hand = (s.hand + 1) % len(s.slots)
		if s.slots[s.hand].expiry <= now {
			delete(s.index, s.slots[s.hand].id)
			return s.hand
		}
		if victim < 0 || s.slots[s.hand].uses < s.slots[victim].uses {
			victim = s.hand
		}
	}
	if len(s.slots) < capacity {
		s.slots = append(s.slots, slot[V]{})
		return len(s.slots) - 1
	}
	delete(s.index, s.slots[victim].id)
	return victim
}
