package limiter

import (
	"context"
	"slices"

	store "github.com/ratelimitd/ratelimitd/internal/oldstore"
	"github.com/ratelimitd/ratelimitd/internal/rules"
)

// judge turns the store's result into the verdict.
func (l *Limiter) judge(ctx context.Context, call *Call, v *Verdict) {
	b := &v.batch
	if b.Plans != nil {
		v.choosePlan()
		v.Checks = slices.DeleteFunc(v.Checks, func(c Check) bool { return c.plan != 0 && c.plan != b.Plan })
	}
	v.Allowed, v.Repeated = b.Passed, b.Repeated && b.Passed
	for i := range v.Checks {
		check := &v.Checks[i]
		if !v.Repeated && call.Intent != Inspect {
			check.Outcome = check.outcome(&b.Charges[check.charge])
		}
		v.Statuses[check.Item].Over = v.Statuses[check.Item].Over || check.Stops()
	}
	if v.Allowed && l.quotasExhausted(v) {
		v.Allowed = false
		l.giveBack(ctx, b)
	}

	for i := range v.Checks {
		check := &v.Checks[i]
		status := &v.Statuses[check.Item]
		check.measure(&b.Charges[check.charge], v.Allowed)
		if !call.Items[check.Item].Refund && call.Intent != Inspect {
			l.penalize(ctx, call, v, check)
		}
		v.Degraded = v.Degraded || check.Degraded
		if check.Outcome == Delayed {
			v.Delay = max(v.Delay, check.turn)
		}
		if check.bindsTighter(status.Binding) {
			status.Binding = check
		}
	}
	for i := 0; b.Refused && i < len(v.Statuses); i++ { // a ban holds even on a plan with no limit
		status := &v.Statuses[i]
		status.Over = status.Over || status.Ban != nil && !status.Ban.Challenge && !call.Items[i].Refund
	}
	l.bind(v)
	if l.options.Shadow && !v.Allowed {
		v.Allowed, v.Shadowed = true, true
	}
}

func (c *Check) outcome(charge *store.Charge) Outcome {
	spare := c.Meter.Capacity(charge.State) - charge.Used
	switch {
	case charge.Degraded && charge.OnFailure == store.FailDeny && c.Limit.Blocks() && c.need > 0:
		return Denied
	case spare >= c.need, charge.Degraded && charge.OnFailure == store.FailAllow:
		return Allowed
	case c.Limit.Node.Shadow:
		return Shadowed
	case spare >= c.need-c.credit:
		return Delayed
	case c.Limit.OnExceed == rules.Warn:
		return Warned
	case !c.Limit.Blocks():
		return Challenged
	}
	return Denied
}

// quotasExhausted reports that the call has quota_mode descriptors and all are over.
func (l *Limiter) quotasExhausted(v *Verdict) (exhausted bool) {
	for i := range v.Checks {
		if status := &v.Statuses[v.Checks[i].Item]; l.isQuota(status) {
			if exhausted = status.Over; !exhausted {
				return false
			}
		}
	}
	return exhausted
}

// giveBack undoes a batch that passed in the store, for a call that is denied after all.
func (l *Limiter) giveBack(ctx context.Context, b *store.Batch) {
	var undo store.Batch
	for i := range b.Charges {
		if c := &b.Charges[i]; c.Charged != 0 {
			undo.Charges = append(undo.Charges, c.Adjustment(-c.Charged))
			c.State = c.Meter.Add(c.State, -c.Charged, c.State.At)
		}
	}
	if undo.Charges != nil {
		_ = l.store.Take(ctx, &undo) // an adjustment cannot fail: the store keeps it until it can write it
	}
}

func (c *Check) measure(charge *store.Charge, allowed bool) {
	m, state := &c.Meter, charge.State
	c.Capacity, c.Factor, c.Degraded = m.Capacity(state), m.Factor(state), charge.Degraded
	c.At, c.Used, c.UsedAfter = state.At, charge.Used, m.Used(state)
	c.Remaining, c.Reset = m.Remaining(state), m.Reset(state)-state.At
	switch c.Outcome {
	case Allowed:
	case Delayed:
		if c.Remaining = 0; allowed { // its turn comes when the debt up to and including it is repaid
			c.turn, _ = m.Wait(state, c.need-charge.Charged)
		}
	case Denied:
		wait, ok := m.Wait(state, c.need-c.credit)
		if c.Remaining, c.Never = 0, !ok; ok {
			c.Reset = max(wait, 1)
		}
	default:
		c.Remaining = 0
	}
}

// bind picks the limit that the call's headers describe.
func (l *Limiter) bind(v *Verdict) {
	var soonestQuota *Check // the call passes once any one quota does
	exhausted := !v.Allowed && l.quotasExhausted(v)
	for i := range v.Statuses {
		status := &v.Statuses[i]
		switch check := status.Binding; {
		case check == nil || check.Outcome != Banned && status.Node.Shadow:
		case check.Outcome == Denied && l.isQuota(status):
			if exhausted && (soonestQuota == nil || soonestQuota.bindsTighter(check)) {
				soonestQuota = check
			}
		case check.bindsTighter(v.Binding):
			v.Binding = check
		}
	}
	if soonestQuota != nil && soonestQuota.bindsTighter(v.Binding) {
		v.Binding = soonestQuota
	}
}
