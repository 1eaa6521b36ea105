package store

import (
	"cmp"
	"context"
	"math"
	"sync"
	"sync/atomic"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
)

const (
	maxDebts       = 50_000
	writeBackRound = 512
)

// ledger holds the changes to counters that Redis has not heard of.
type ledger struct {
	mutex    sync.Mutex
	debts    map[descriptor.Digest]*debt
	size     atomic.Int64
	inFlight atomic.Int64 // adjustments on their way to Redis
	full     bool
}

// debt runs usage and refunds through the counter's own algorithm, so that
// they lapse here just as they would have in Redis.
type debt struct {
	descriptor.Address
	meter           algorithms.Meter
	spent, refunded algorithms.State
}

func (l *ledger) unsettled() int64 { return l.size.Load() + l.inFlight.Load() }

// owe books a change to c's counter that happened at when (0 for now).
func (r *Redis) owe(c *Charge, amount float64, when algorithms.Micros) {
	if amount == 0 {
		return
	}
	l, now := &r.ledger, r.Now()
	l.mutex.Lock()
	defer l.mutex.Unlock()
	d := l.debts[c.ID]
	if d == nil {
		if len(l.debts) >= maxDebts {
			if !l.full {
				r.options.Logger.Warn("too many counters await write-back; further ones are limited but not written back", "counters", maxDebts)
			}
			l.full = true
			return
		}
		if l.debts == nil {
			l.debts = map[descriptor.Digest]*debt{}
		}
		d = &debt{Address: c.Address}
		l.debts[c.ID] = d
		l.size.Add(1)
	}
	d.meter = c.Meter
	side := &d.spent
	if amount < 0 {
		side = &d.refunded
	}
	*side = d.meter.Add(d.meter.Advance(*side, now), math.Abs(amount), cmp.Or(when, now))
}

// collect takes a debt off the ledger as an adjustment, if its shard is up. The caller holds the mutex.
func (r *Redis) collect(d *debt, adjustments []Charge) []Charge {
	if d == nil || !r.reachable(d.Tag) {
		return adjustments
	}
	l, now := &r.ledger, r.Now()
	l.inFlight.Add(1)
	delete(l.debts, d.ID)
	if l.size.Add(-1) == 0 {
		l.debts, l.full = nil, false
	}
	amount := d.meter.Advance(d.spent, now).Count - d.meter.Advance(d.refunded, now).Count
	return append(adjustments, Charge{Address: d.Address, Meter: d.meter, Spent: amount, When: now})
}

// writeBackFirst queues the debts on a batch's counters ahead of the batch.
func (r *Redis) writeBackFirst(b *Batch) {
	if r.ledger.size.Load() == 0 {
		return
	}
	var adjustments []Charge
	r.ledger.mutex.Lock()
	for i := range b.Charges {
		adjustments = r.collect(r.ledger.debts[b.Charges[i].ID], adjustments)
	}
	r.ledger.mutex.Unlock()
	for _, adjustment := range adjustments {
		r.adjust(adjustment)
	}
}

// writeBack pays debts in rounds, short enough not to hold up calls, while that makes headway.
func (r *Redis) writeBack(ctx context.Context) {
	for owed := int64(math.MaxInt64); r.ledger.size.Load() > 0 && r.ledger.size.Load() < owed; {
		owed = r.ledger.size.Load()
		var adjustments []Charge
		visited := 0
		r.ledger.mutex.Lock()
		for _, d := range r.ledger.debts {
			if adjustments, visited = r.collect(d, adjustments), visited+1; visited == writeBackRound {
				break
			}
		}
		r.ledger.mutex.Unlock()
		jobs := make([]*job, len(adjustments))
		for i, adjustment := range adjustments {
			jobs[i] = r.adjust(adjustment)
		}
		for _, j := range jobs {
			select {
			case <-j.done:
			case <-ctx.Done():
				return
			}
		}
	}
}

// adjust sends a change that no caller's deadline applies to. It must be counted in inFlight.
func (r *Redis) adjust(adjustment Charge) *job {
	j := newJob(r.life, adjustment.Tag)
	j.Charges, j.adjusts = append(j.Charges, adjustment), true
	r.submit(j, r.options.Timeout)
	return j
}

// adjusted puts an adjustment that surely did not run back on the ledger.
func (r *Redis) adjusted(j *job) {
	if c := &j.Charges[0]; j.err != nil && !j.mayHaveRun {
		r.owe(c, c.Spent, c.When)
	}
	r.ledger.inFlight.Add(-1)
}
