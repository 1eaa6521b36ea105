package limiter

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/rules"
	"github.com/ratelimitd/ratelimitd/internal/store"
)

const (
	// requestIDLife is how long a request id is remembered.
	requestIDLife = 600 * algorithms.Second
	// maxSpeculated bounds descriptors times plans in a call that sends every plan's limits.
	maxSpeculated = 128
	// alwaysFits is the need of a refund or a free call, which even a counter in debt lets through.
	alwaysFits = -4 * algorithms.MaxAmount
)

// recall guesses the records that the call depends on: its account's, for the
// plan, and each descriptor's own, for overrides and bans. The store proves the guesses.
func (l *Limiter) recall(call *Call, v *Verdict) {
	b, d := &v.batch, v.Domain
	if d.HasAccountTerms {
		if entry, ok := call.Find(d.PlanBy); ok {
			v.holder, v.hasHolder = descriptor.Descriptor{entry}.Locate(d.Name, d.ShardBy), true
			record, known := l.store.Recall(v.holder.ID)
			if b.Guards = append(b.Guards, store.Guard{Address: v.holder, Record: record}); !known && v.canSpeculate() {
				b.Plans = d.Plans
			}
		}
	}
	for i := range v.Statuses {
		status := &v.Statuses[i]
		if status.Address == (descriptor.Address{}) {
			continue
		}
		if status.guard = slices.IndexFunc(b.Guards, func(g store.Guard) bool { return g.ID == status.Address.ID }); status.guard < 0 {
			record, _ := l.store.Recall(status.Address.ID)
			status.guard, b.Guards = len(b.Guards), append(b.Guards, store.Guard{Address: status.Address, Record: record})
		}
	}
}

// canSpeculate reports whether the script can pick the plan: every limit that
// depends on it must be in the account's slot, and affect no other.
func (v *Verdict) canSpeculate() bool {
	return v.Domain.Plans != nil && !v.Domain.Replaces && len(v.Statuses)*len(v.Domain.Plans) <= maxSpeculated &&
		!slices.ContainsFunc(v.Statuses, func(s Status) bool {
			return s.override != nil || s.Node != nil && s.Node.HasPlans() && s.Address.Tag != v.holder.Tag
		})
}

// terms are those of a record, or none.
func terms(record *store.Record) *store.Terms {
	if record == nil {
		return &noTerms
	}
	return &record.Terms
}

var noTerms store.Terms

func (v *Verdict) accountTerms() *store.Terms {
	if !v.hasHolder {
		return &noTerms
	}
	return terms(v.batch.Guards[0].Record)
}

func (v *Verdict) choosePlan() {
	v.Plan, v.LostPlan = cmp.Or(v.namedPlan, v.Domain.DefaultPlan), ""
	if stored := v.accountTerms().Plan; slices.Contains(v.Domain.Plans, stored) {
		v.Plan = stored
	} else if stored != "" {
		v.Plan, v.LostPlan = v.Domain.DefaultPlan, stored
	}
}

func (v *Verdict) limitsOf(status *Status, plan string) []*rules.Limit {
	if status.override != nil || status.Node == nil {
		return status.override
	}
	return status.Node.LimitsFor(plan)
}

// prepare turns the matched limits into checks, and those into one charge for each counter.
func (l *Limiter) prepare(call *Call, v *Verdict, maySpeculate bool) {
	b := &v.batch
	b.Charges, b.Refused, b.Result = b.Charges[:0], false, store.Result{}
	v.Checks, v.demands, v.replaced = v.Checks[:0], v.demands[:0], nil
	if !maySpeculate {
		b.Plans = nil
	}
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
		if status.Ban = nil; terms(b.Guards[status.guard].Record).Ban.Live(v.Now.Time()) {
			status.Ban = b.Guards[status.guard].Record.Ban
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
		check.resize(terms(b.Guards[status.guard].Record), v.Now)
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
				OnFailure: limit.OnFailure, Sync: algorithms.For(limit.Sync), Mode: store.Overdraw,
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

// resize applies the descriptor's stored overrides and top-ups.
func (c *Check) resize(stored *store.Terms, now algorithms.Micros) {
	if stored.Overrides == nil && stored.TopUps == nil || c.Limit.IsOverride() {
		return
	}
	m := &c.Meter
	for _, override := range stored.Overrides {
		if override.Limit == c.Limit.ID && override.Live(now.Time()) {
			if m.Burst == m.Limit || override.Amount == 0 {
				m.Burst = float64(override.Amount)
			}
			if m.Limit = float64(override.Amount); override.Burst != 0 && c.Limit.Algorithm == rules.TokenBucket {
				m.Burst = float64(override.Burst)
			}
		}
	}
	for _, topUp := range stored.TopUps {
		if topUp.Limit == c.Limit.ID && topUp.Live(now.Time()) {
			if m.Burst += float64(topUp.Amount); c.Limit.Algorithm != rules.TokenBucket {
				m.Limit = m.Burst
			}
		}
	}
	ceiling := float64(c.Limit.Algorithm.MaxAmount())
	m.Limit, m.Burst = min(m.Limit, ceiling), min(m.Burst, ceiling)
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
	charge.Meter, charge.OnFailure, charge.Need = c.Meter, c.Limit.OnFailure, c.need-c.credit
}

// requestReceipt ties the id to the request, so that reusing one cannot get other work for free.
func requestReceipt(call *Call, v *Verdict) descriptor.Digest {
	parts := []string{"request", call.RequestID, strconv.Itoa(int(call.Intent)), strconv.FormatUint(call.Cost, 10), strconv.FormatBool(call.Items[0].Refund)}
	for i := range v.Statuses {
		parts = append(parts, string(v.Statuses[i].Address.ID[:]))
	}
	return descriptor.Sum(parts...)
}

// addReceipts gives each slot of the batch a receipt of its own, so that a
// retry completes exactly the slots that the first try did not.
func addReceipts(b *store.Batch, id descriptor.Digest, life algorithms.Micros) {
	for i, charges := 0, len(b.Charges); i < charges; i++ {
		tag, onFailure := b.Charges[i].Tag, b.Charges[i].OnFailure
		if !slices.ContainsFunc(b.Charges[charges:], func(c store.Charge) bool { return c.Tag == tag }) {
			b.Charges = append(b.Charges, store.Charge{
				Address: descriptor.Address{ID: id.With(descriptor.Sum(strconv.Itoa(int(tag)))), Tag: tag},
				Meter:   algorithms.Meter{Kind: algorithms.SlidingLog, Limit: 1, Burst: 1, Window: algorithms.Every(life, 0)},
				Mode:    store.Receipt, Need: 1, Cost: 1, OnFailure: onFailure,
			})
		}
	}
}
