package limiter

import (
	"slices"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/invalid"
	"github.com/ratelimitd/ratelimitd/internal/rules"
	"github.com/ratelimitd/ratelimitd/internal/store"
)

// request is a call as the rules see it. With the terms, it is all that a proposal is made from.
type request struct {
	// domain is nil if the rules have no such domain.
	domain  *rules.Domain
	intent  Intent
	options Options
	items   []item
	// cost is what the call as a whole states, or else what the rules say.
	cost     uint64
	isExempt bool
	// namedPlan is the plan that the call brings, if any.
	namedPlan string
	// accountAddress is zero if the call has no account, or the domain has no terms for accounts.
	accountAddress descriptor.Address

	now algorithms.Micros
	// maxDelay is how long the caller can wait for its turn.
	maxDelay algorithms.Micros
	// id is what its receipts and its concurrency slots are named after. It is zero if it has neither.
	id descriptor.Digest
	// settlement is set if the request settles a reservation, and has no call.
	settlement *settlement

	// versions has each record that the request depends on. account and each item's own point into it.
	versions []store.Version
	account  *store.Version
}

// item is one descriptor of a request.
type item struct {
	// node is nil if no rule matches.
	node *rules.Node
	// override is the limit that came with the call, which stands in for the node's.
	override []*rules.Limit
	// counted has share_threshold's patterns in place of the values, and address is where it is stored.
	counted descriptor.Descriptor
	address descriptor.Address
	// own is nil if the domain has no records.
	own *store.Version

	cost float64
	// isReported means that the descriptor states its own cost, which may be usage that has already happened.
	isReported bool
	isRefund   bool
}

// isCounted reports whether the item has a counter, in some plan.
func (i *item) isCounted() bool { return i.node != nil && i.node.Counts }

func (i *item) limitsIn(plan string) []*rules.Limit {
	if i.override != nil || i.node == nil {
		return i.override
	}
	return i.node.LimitsFor(plan)
}

// counter is where one of the item's limits counts.
func (i *item) counter(limit *rules.Limit) descriptor.Address {
	return descriptor.Address{ID: i.address.ID.With(limit.Counter), Tag: i.address.Tag}
}

func (r *request) isQuota(i *item) bool { return r.options.Quota || i.node.Quota }

func (r *request) reset(domain *rules.Domain) {
	*r = request{domain: domain, items: r.items[:0], versions: r.versions[:0]}
}

// match finds each descriptor's rule, and what the call as a whole says of its cost, plan and account.
func (r *request) match(domain *rules.Domain, call *Call, options Options) error {
	r.reset(domain)
	r.intent = call.Intent
	r.options = options
	r.items = append(r.items, make([]item, len(call.Items))...)
	if domain == nil {
		return nil
	}
	r.cost = costOf(domain, call)
	for i := range call.Items {
		if err := r.matchItem(&call.Items[i], &r.items[i]); err != nil {
			return invalid.Errorf("the limit of descriptor %d: %v", i+1, err)
		}
	}
	if domain.HasAccountTerms {
		r.accountAddress = r.findAccount(call)
	}
	return nil
}

func costOf(domain *rules.Domain, call *Call) uint64 {
	if call.Cost != 0 {
		return call.Cost
	}
	highest, isPriced := uint64(0), false
	for i := range call.Items {
		if cost, matches := domain.Cost(call.Items[i].Descriptor); matches {
			highest, isPriced = max(highest, cost), true
		}
	}
	if !isPriced {
		return 1
	}
	return highest
}

// amountOf keeps a cost within what Lua holds exactly, and above every limit if it was.
func amountOf(cost uint64) float64 { return float64(min(cost, 2*algorithms.MaxAmount)) }

func (r *request) matchItem(asked *Item, matched *item) error {
	domain := r.domain
	r.isExempt = r.isExempt || domain.Exempts(asked.Descriptor)
	switch {
	case domain.IsPlan(asked.Descriptor):
		if plan := asked.Descriptor[0].Value; slices.Contains(domain.Plans, plan) {
			r.namedPlan = plan
		}
	case asked.Override != nil && len(asked.Descriptor) > 0:
		limit, err := rules.NewOverride(asked.Override.Amount, asked.Override.Period, domain.OnFailure)
		if err != nil {
			return err
		}
		matched.node = limit.Node
		matched.override = []*rules.Limit{limit}
		matched.counted = asked.Descriptor
	default:
		matched.node, matched.counted = domain.Match(asked.Descriptor)
	}
	if matched.isCounted() {
		matched.address = matched.counted.Locate(domain.Name, domain.ShardBy)
	}
	matched.isReported = asked.HasCost
	matched.isRefund = asked.Refund
	matched.cost = amountOf(r.cost)
	if asked.HasCost {
		matched.cost = amountOf(asked.Cost)
	}
	return nil
}

func (r *request) findAccount(call *Call) descriptor.Address {
	entry, found := call.Find(r.domain.PlanBy)
	if !found {
		return descriptor.Address{}
	}
	for i := range r.items {
		// The account is usually a descriptor of the call, whose digest need not be worked out again.
		if matched := &r.items[i]; matched.isCounted() && len(matched.counted) == 1 && matched.counted[0] == entry {
			return matched.address
		}
	}
	return descriptor.Descriptor{entry}.Locate(r.domain.Name, r.domain.ShardBy)
}

// hasLimits reports whether the store has to be asked.
func (r *request) hasLimits() bool {
	if r.isExempt && r.intent != Inspect {
		return false
	}
	for i := range r.items {
		if r.items[i].isCounted() {
			return true
		}
	}
	return false
}

// describe sets what is known of the verdict before the store is asked.
func (r *request) describe(v *Verdict) {
	v.Domain = r.domain
	v.Allowed = true
	v.Exempt = r.isExempt
	for i := range r.items {
		matched := &r.items[i]
		status := Status{Address: matched.address, Node: matched.node}
		if matched.node != nil && !matched.node.Counts {
			status.Unlimited = hasUnlimited(matched.limitsIn(r.domain.DefaultPlan))
		}
		v.Statuses = append(v.Statuses, status)
	}
}

func hasUnlimited(limits []*rules.Limit) bool {
	return slices.ContainsFunc(limits, func(limit *rules.Limit) bool { return limit.Unlimited })
}
