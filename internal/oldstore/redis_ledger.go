package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"math"
	"sync"
	"sync/atomic"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
)

const (
	maxDebts       = 50_000
	writeBackRound = 512
	// receiptLife is how long a write-back that got no answer can safely be sent again.
	receiptLife = 600 * algorithms.Second
)

// ledger holds the changes to counters that Redis has not heard of.
type ledger struct {
	mutex      sync.Mutex
	debts      map[descriptor.Digest]*debt
	size       atomic.Int64
	inFlight   atomic.Int64 // adjustments on their way to Redis
	full       bool
	unanswered []payment // counted in inFlight
}

// debt runs usage and refunds through the counter's own algorithm, so that
// they lapse here just as they would have in Redis.
type debt struct {
	descriptor.Address
	meter           algorithms.Meter
	spent, refunded algorithms.State
}

// payment is an adjustment and its receipt. It may hold a whole outage's usage,
// which is too much to lose with a reply, and the receipt lets it be sent again.
type payment [2]Charge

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

// collect takes a debt off the ledger as a payment, if its shard is up. The caller holds the mutex.
func (r *Redis) collect(d *debt, payments []payment) []payment {
	if d == nil || !r.reachable(d.Tag) {
		return payments
	}
	l, now := &r.ledger, r.Now()
	l.inFlight.Add(1)
	delete(l.debts, d.ID)
	if l.size.Add(-1) == 0 {
		l.debts, l.full = nil, false
	}
	amount := d.meter.Advance(d.spent, now).Count - d.meter.Advance(d.refunded, now).Count
	return append(payments, payment{
		{Address: d.Address, Meter: d.meter, Spent: amount, When: now},
		NewReceipt(descriptor.Sum(rand.Text()), d.Tag, receiptLife),
	})
}

// writeBackFirst queues the debts on a batch's counters ahead of the batch.
func (r *Redis) writeBackFirst(b *Batch) {
	if r.ledger.size.Load() == 0 {
		return
	}
	var payments []payment
	r.ledger.mutex.Lock()
	for i := range b.Charges {
		payments = r.collect(r.ledger.debts[b.Charges[i].ID], payments)
	}
	r.ledger.mutex.Unlock()
	for _, p := range payments {
		r.adjust(false, p[:]...)
	}
}

// writeBack pays debts in rounds, short enough not to hold up calls, while that makes headway.
func (r *Redis) writeBack(ctx context.Context) {
	r.resendUnanswered()
	for owed := int64(math.MaxInt64); r.ledger.size.Load() > 0 && r.ledger.size.Load() < owed; {
		owed = r.ledger.size.Load()
		var payments []payment
		visited := 0
		r.ledger.mutex.Lock()
		for _, d := range r.ledger.debts {
			if payments, visited = r.collect(d, payments), visited+1; visited == writeBackRound {
				break
			}
		}
		r.ledger.mutex.Unlock()
		jobs := make([]*job, len(payments))
		for i, p := range payments {
			jobs[i] = r.adjust(false, p[:]...)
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

func (r *Redis) resendUnanswered() {
	r.ledger.mutex.Lock()
	unanswered := r.ledger.unanswered
	r.ledger.unanswered = nil
	r.ledger.mutex.Unlock()
	for _, p := range unanswered {
		if r.Now()-p[0].When < receiptLife {
			r.adjust(true, p[:]...)
		} else {
			r.ledger.inFlight.Add(-1)
		}
	}
}

// adjust sends a change that no caller's deadline applies to. It must be counted in inFlight.
func (r *Redis) adjust(again bool, charges ...Charge) *job {
	j := newJob(r.life, charges[0].Tag)
	j.Charges, j.adjusts, j.again = append(j.Charges, charges...), true, again
	r.submit(j, r.options.Timeout)
	return j
}

// adjusted keeps an adjustment that failed, unless it may have run and has no receipt.
func (r *Redis) adjusted(j *job) {
	l, c := &r.ledger, &j.Charges[0]
	switch {
	case j.err == nil:
	case !j.mayHaveRun && !j.again:
		r.owe(c, c.Spent, c.When)
	case len(j.Charges) == len(payment{}):
		l.mutex.Lock()
		defer l.mutex.Unlock()
		l.unanswered = append(l.unanswered, payment(j.Charges))
		return
	}
	l.inFlight.Add(-1)
}
