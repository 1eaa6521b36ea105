package store

import (
	"math"
	"slices"
	"sync"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
)

const (
	maxLeases = 10_000
	// A slice is at most this fraction of what is left, so slices vanish near the limit.
	sliceDivisor = 10
	// A slice for fewer calls than this would cost more trips to Redis than it saves.
	leastSlice = 16
)

// leases holds slices of quota that are already charged in Redis, so spending
// them locally can deny others early but can never admit too much.
type leases struct {
	mutex sync.Mutex
	held  map[descriptor.Digest]*lease
}

type lease struct {
	last      Charge // the latest that Redis decided on this counter
	balance   float64
	slice     float64 // the balance after the last renewal
	demand    float64 // cost asked for since then
	renewedAt algorithms.Micros
	renewing  bool
}

// leasable reports whether leases could spare the whole batch its trip to Redis.
func leasable(b *Batch) bool {
	for i := range b.Charges {
		if c := &b.Charges[i]; c.Sync == 0 || c.Mode != Gate || c.Cost == 0 || c.Spent != 0 {
			return false
		}
	}
	return len(b.Charges) > 0 && b.Plans == nil && !b.Refused
}

func (l *lease) live(now algorithms.Micros) bool {
	return now < min(l.renewedAt+l.last.Sync, l.last.Meter.Reset(l.last.State))
}

func (r *Redis) spendLeases(b *Batch) bool {
	now := r.Now()
	r.leases.mutex.Lock()
	defer r.leases.mutex.Unlock()
	for i := range b.Charges {
		c := &b.Charges[i]
		if l := r.leases.held[c.ID]; l == nil || l.balance < c.Cost || l.last.Meter != c.Meter || !l.live(now) {
			return false
		}
	}
	for i := range b.Charges {
		c := &b.Charges[i]
		l := r.leases.held[c.ID]
		used := max(0, l.last.State.Count-l.balance)
		c.Outcome = Outcome{Used: used, Charged: c.Cost, State: algorithms.State{At: max(now, l.last.State.At), Count: used + c.Cost}}
		l.balance, l.demand = l.balance-c.Cost, l.demand+c.Cost
		if l.balance < l.slice/2 || now > l.renewedAt+c.Sync/2 {
			r.renew(l, b.Guards)
		}
	}
	b.Result = Result{Passed: true}
	return true
}

// noteDemand follows an exact decision. A counter earns a lease with enough calls in one interval.
func (r *Redis) noteDemand(b *Batch) {
	r.leases.mutex.Lock()
	defer r.leases.mutex.Unlock()
	for i := range b.Charges {
		c := &b.Charges[i]
		l := r.leases.held[c.ID]
		switch {
		case !b.Passed || b.Stale || c.Degraded:
		case l != nil:
			if l.demand += c.Cost; l.balance == 0 && !l.renewing {
				l.last = *c
			}
			if l.last.Meter == c.Meter {
				r.renew(l, b.Guards)
			}
		case len(r.leases.held) < maxLeases:
			if r.leases.held == nil {
				r.leases.held = map[descriptor.Digest]*lease{}
			}
			r.leases.held[c.ID] = &lease{last: *c, demand: c.Cost, renewedAt: c.State.At}
		}
	}
}

// renew tops the lease up in the background, or trims it. It runs every half
// interval, so a slice of four times the demand covers two. The caller holds the mutex.
func (r *Redis) renew(l *lease, guards []Guard) {
	last := &l.last
	slice := math.Floor(min(4*l.demand, (last.Meter.Remaining(last.State)+l.balance)/sliceDivisor))
	if l.renewing || slice < leastSlice*last.Cost {
		return
	}
	c := last.Adjustment(min(0, slice-l.balance))
	c.Mode, c.OnFailure, c.Cost = Gate, FailError, max(0, slice-l.balance)
	if c.Need = c.Cost; c.Cost > 0 {
		c.When = 0
	}
	l.balance, l.demand, l.renewing = l.balance+c.Spent, 0, true
	b := Batch{Charges: []Charge{c}, Guards: slices.Clone(guards)}
	r.ledger.inFlight.Add(1)
	go func() {
		defer r.ledger.inFlight.Add(-1)
		err := r.takeExactly(r.life, &b)
		r.leases.mutex.Lock()
		defer r.leases.mutex.Unlock()
		l.renewing = false
		granted := &b.Charges[0]
		if err != nil || b.Stale {
			r.owe(granted, granted.Spent, granted.When)
			return
		}
		if last.Meter.Reset(granted.State) != last.Meter.Reset(last.State) {
			l.balance = 0 // it belonged to a window that has ended
		}
		l.balance += granted.Charged
		l.slice, l.renewedAt, last.State = l.balance, granted.State.At, granted.State
	}()
}

// returnLeases gives back what is left of the leases that have lapsed by now.
func (r *Redis) returnLeases(now algorithms.Micros) {
	r.leases.mutex.Lock()
	defer r.leases.mutex.Unlock()
	for id, l := range r.leases.held {
		if !l.renewing && !l.live(now) {
			delete(r.leases.held, id)
			r.owe(&l.last, -l.balance, l.last.State.At)
		}
	}
}
