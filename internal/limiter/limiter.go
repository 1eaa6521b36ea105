// Package limiter makes the decision: it matches a call to its limits, charges
// them in the store, and gives the verdict.
package limiter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	store "github.com/ratelimitd/ratelimitd/internal/oldstore"
	"github.com/ratelimitd/ratelimitd/internal/rules"
)

// maxAttempts bounds how often a call is put again because a record had changed.
const maxAttempts = 4

// ErrNoRules is the answer until SetRules has been called.
var ErrNoRules = errors.New("no rules have been loaded yet")

// Options change decisions for every domain.
type Options struct {
	Secrets *descriptor.Secrets
	// Shadow lets every call pass. Quota puts every limit in quota_mode.
	Shadow, Quota bool
	// RecordLargeCosts treats any cost above 1 as usage that already happened.
	RecordLargeCosts bool
}

// Limiter is safe for concurrent use.
type Limiter struct {
	options Options
	store   store.Store
	rules   atomic.Pointer[rules.Set]
	waiting atomic.Int64 // calls that are being delayed
	banning atomic.Int64 // bans that are being written
}

// New makes a limiter with no rules.
func New(s store.Store, options Options) *Limiter {
	l := &Limiter{options: options, store: s}
	l.SetRules(&rules.Set{})
	return l
}

// SetRules replaces the rules. Counters are kept.
func (l *Limiter) SetRules(set *rules.Set) { l.rules.Store(set) }

// Rules are the rules in force.
func (l *Limiter) Rules() *rules.Set { return l.rules.Load() }

// Decide answers the call in v. A denial is no error; an InvalidError is the caller's fault.
func (l *Limiter) Decide(ctx context.Context, call *Call, v *Verdict) error {
	v.reset()
	if err := call.validate(); err != nil {
		return err
	}
	domains := l.Rules().Domains
	if domains == nil {
		return ErrNoRules
	}
	v.Domain, v.Allowed = domains[call.Domain], true
	v.Statuses = append(v.Statuses, make([]Status, len(call.Items))...)
	if v.Domain == nil {
		return nil
	}
	if limited, err := v.match(call); err != nil || !limited {
		return err
	}
	v.maxDelay = l.patience(ctx, call, v)

	v.Now = l.store.Now()
	l.recall(call, v)
	for attempt := 1; ; attempt++ {
		l.prepare(call, v)
		if err := l.store.Take(ctx, &v.batch); err != nil {
			return err
		}
		if !v.batch.Stale {
			break
		}
		if attempt == maxAttempts {
			return fmt.Errorf("%w: a plan or override keeps changing", store.ErrUnavailable)
		}
		v.Now, v.batch.Plans = l.store.Now(), nil // the records are known now
	}
	l.judge(ctx, call, v)
	if v.Allowed && v.Delay > 0 && call.Intent <= Reserve && !call.ReturnDelay {
		return l.hold(ctx, v.Delay.Duration())
	}
	return nil
}

// match finds each descriptor's node, and what the call as a whole says of its cost and plan.
func (v *Verdict) match(call *Call) (limited bool, err error) {
	d := v.Domain
	cost, priced := uint64(1), false
	for i := range call.Items {
		item, status := &call.Items[i], &v.Statuses[i]
		v.Exempt = v.Exempt || d.Exempts(item.Descriptor)
		if price, ok := d.Cost(item.Descriptor); ok && (!priced || price > cost) {
			cost, priced = price, true
		}
		switch {
		case d.IsPlan(item.Descriptor):
			if slices.Contains(d.Plans, item.Descriptor[0].Value) {
				v.namedPlan = item.Descriptor[0].Value
			}
		case item.Override != nil && len(item.Descriptor) > 0:
			limit, err := rules.NewOverride(item.Override.Amount, item.Override.Period, d.OnFailure)
			if err != nil {
				return false, Invalid("the limit of descriptor %d: %v", i+1, err)
			}
			status.Node, status.counted, status.override = limit.Node, item.Descriptor, []*rules.Limit{limit}
		default:
			status.Node, status.counted = d.Match(item.Descriptor)
		}
		if node := status.Node; node != nil && node.Counts {
			status.Address, limited = status.counted.Locate(d.Name, d.ShardBy), true
		}
	}
	if call.Cost != 0 {
		cost = call.Cost
	}
	v.cost = amount(cost)
	return limited && (!v.Exempt || call.Intent == Inspect), nil
}

// amount keeps a cost within what Lua holds exactly, and above every limit if it was.
func amount(cost uint64) float64 { return float64(min(cost, 2*algorithms.MaxAmount)) }

// maxWaiting bounds the calls that are held for their turn. Past it, they are denied.
const maxWaiting = 10_000

// patience is how long the call could be held and still be answered in time.
func (l *Limiter) patience(ctx context.Context, call *Call, v *Verdict) algorithms.Micros {
	const unbounded = time.Hour
	if !v.Domain.Delays || call.ReturnDelay || call.Intent >= Look {
		return algorithms.For(unbounded)
	}
	if l.waiting.Load() >= maxWaiting {
		return 0
	}
	deadline, ok := ctx.Deadline()
	if !ok {
		return algorithms.For(unbounded)
	}
	// The margin is for the trip to the store and for the answer's way back.
	left := time.Until(deadline)
	return algorithms.For(max(0, left-max(left/10, 50*time.Millisecond)))
}

func (l *Limiter) hold(ctx context.Context, delay time.Duration) error {
	l.waiting.Add(1)
	defer l.waiting.Add(-1)
	if deadline, ok := ctx.Deadline(); ok { // a slow store must not make the answer late
		delay = min(delay, time.Until(deadline)-10*time.Millisecond)
	}
	select {
	case <-time.After(delay):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
