package limiter

import (
	"slices"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	store "github.com/ratelimitd/ratelimitd/internal/oldstore"
	"github.com/ratelimitd/ratelimitd/internal/rules"
)

// alwaysFits is the need of a refund or a free call, which even a counter in debt lets through.
const alwaysFits = -4 * algorithms.MaxAmount

func (v *Verdict) limitsOf(status *Status, plan string) []*rules.Limit {
	if status.override != nil || status.Node == nil {
		return status.override
	}
	return status.Node.LimitsFor(plan)
}

// prepare turns the matched limits into checks, and those into one charge for each counter.
func (l *Limiter) prepare(call *Call, v *Verdict) {
	b := &v.batch
	b.Charges, b.Refused, b.Result = b.Charges[:0], false, store.Result{}
	v.Checks, v.demands, v.replaced = v.Checks[:0], v.demands[:0], nil
	v.choosePlan()
	for i := 0; v.Domain.Replaces && i < len(v.Statuses); i++ {
		for _, limit := range v.limitsOf(&v.Statuses[i], v.Plan) {
			v.replaced = append(v.replaced, limit.Replaces...)
		}
	}
	quotas := 0
	for i := range v.Statuses {
		if status := &v.Statuses[i]; status.Address != (descriptor.Address{}) && l.isQuota(status) {
			quotas++
		}
	}
	for i := range v.Statuses {
		status := &v.Statuses[i]
		if status.Address == (descriptor.Address{}) {
			continue
		}
		// With several quotas, none decides alone.
		gates := quotas < 2 || !l.isQuota(status)
		if b.Plans == nil || !status.Node.HasPlans() {
			l.addChecks(call, v, i, v.limitsOf(status, v.Plan), 0, gates)
		} else {
			l.addChecks(call, v, i, status.Node.LimitsFor(v.Plan), store.NoRecord, gates)
			for p, plan := range b.Plans {
				l.addChecks(call, v, i, status.Node.LimitsFor(plan), uint8(store.FirstPlan+p), gates)
			}
		}
		status.Ban = nil
		if ban := v.termsOf(status).Ban; ban != nil && ban.Live(v.Now.Time()) {
			status.Ban = ban
			b.Refused = b.Refused || !status.Ban.Challenge && !call.Items[i].Refund && call.Intent != Inspect
		}
	}
	for i := range v.Checks {
		check := &v.Checks[i]
		check.constrain(&b.Charges[check.charge], v.demands[check.charge], v.maxDelay)
	}
	if call.RequestID != "" && call.Intent <= Reserve {
		addReceipts(b, requestReceipt(call, v), requestIDLife)
	}
}

func (l *Limiter) isQuota(status *Status) bool { return l.options.Quota || status.Node.Quota }

func (l *Limiter) addChecks(call *Call, v *Verdict, index int, limits []*rules.Limit, plan uint8, gates bool) {
	b, item, status := &v.batch, &call.Items[index], &v.Statuses[index]
	first := len(v.Checks)
	for _, limit := range limits {
		if limit.Unlimited || limit.Name != "" && slices.Contains(v.replaced, limit.Name) ||
			limit.Algorithm == rules.Concurrency && call.Intent == Spend {
			continue
		}
		v.Checks = append(v.Checks, Check{Item: index, Limit: limit, Meter: limit.Meter, Cost: v.cost, plan: plan})
		check := &v.Checks[len(v.Checks)-1]
		check.resize(v.termsOf(status), v.Now)
		if limit.FollowsCalendar() {
			check.Meter.Window = limit.Window(v.Now, v.accountTerms().AnchorDay)
		}
		check.gates = gates && limit.Blocks() && call.Intent != Inspect && !item.Refund
		switch {
		case limit.Algorithm == rules.Concurrency:
			check.Cost = 1
		case item.HasCost:
			check.Cost = amount(item.Cost)
		}
		if item.Refund {
			check.Cost = -check.Cost
		}

		id := status.Address.ID.With(limit.Counter)
		if check.charge = findCharge(b.Charges, id, plan); check.charge < 0 {
			check.charge, v.demands = len(b.Charges), append(v.demands, demand{})
			b.Charges = append(b.Charges, store.Charge{
				Address: descriptor.Address{ID: id, Tag: status.Address.Tag}, Plan: plan, Meter: check.Meter,
				OnFailure: store.FailurePolicy(limit.OnFailure), Sync: algorithms.For(limit.Sync), Mode: store.Overdraw,
			})
		}
		// Limits of one descriptor that share a counter charge it once.
		if !slices.ContainsFunc(v.Checks[first:len(v.Checks)-1], func(c Check) bool { return c.charge == check.charge }) {
			l.addCost(&b.Charges[check.charge], &v.demands[check.charge], check, item, call.Intent)
		}
	}
}

func findCharge(charges []store.Charge, id descriptor.Digest, plan uint8) int {
	for i := range charges {
		if charges[i].ID == id && charges[i].Plan == plan {
			return i
		}
	}
	return -1
}

// demand is what all of a call's descriptors ask of one counter.
type demand struct {
	cost  float64
	looks bool // a cost of 0 asks that something be left
}

func (l *Limiter) addCost(c *store.Charge, asked *demand, check *Check, item *Item, intent Intent) {
	charging := check.Limit.Charging
	if !item.Refund && (item.HasCost || check.Cost > 0) {
		asked.cost, asked.looks = asked.cost+check.Cost, asked.looks || check.Cost == 0
	}
	switch {
	case intent >= Look:
	case item.Refund, charging == rules.ChargeAlways,
		charging == rules.ChargeByCall && (item.HasCost || l.options.RecordLargeCosts && check.Cost > 1):
		c.Spent += check.Cost
	default:
		c.Cost += check.Cost
	}
}

// constrain makes the charge answer to this limit, if it is the tightest on the counter.
func (c *Check) constrain(charge *store.Charge, asked demand, maxDelay algorithms.Micros) {
	if c.need = asked.cost; asked.looks {
		c.need = max(c.need, 1)
	}
	if c.Cost < 0 || c.need == 0 {
		c.need, c.gates = alwaysFits, false
	}
	if c.Limit.OnExceed == rules.Delay && c.need <= c.Meter.Burst {
		// A call may go as deep into debt as the bucket refills while it waits.
		wait := min(maxDelay, algorithms.For(c.Limit.MaxDelay))
		c.credit = float64(wait) * c.Meter.Limit / float64(c.Meter.Window.Length)
	}
	if c.Limit.OnExceed != rules.Warn && (c.Limit.Penalty == nil || !c.Limit.Penalty.Challenge) {
		charge.Mode &^= store.Overdraw
	}
	if c.Limit.Sync == 0 {
		charge.Sync = 0
	}
	gated := charge.Mode&store.Gate != 0
	switch {
	case c.gates && (!gated || c.Meter.Burst-c.need+c.credit < charge.Meter.Burst-charge.Need):
		charge.Mode |= store.Gate
	case gated || c.Meter.Burst < charge.Meter.Burst:
		return // without a gate, the counter runs as far as its largest limit
	}
	charge.Meter, charge.OnFailure, charge.Need = c.Meter, store.FailurePolicy(c.Limit.OnFailure), c.need-c.credit
}
