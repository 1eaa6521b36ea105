package limiter

import (
	"context"
	"slices"
	"strings"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	store "github.com/ratelimitd/ratelimitd/internal/oldstore"
	"github.com/ratelimitd/ratelimitd/internal/rules"
)

// everything is a refund that empties any counter.
const everything = -1e30

// Usage reads the target's counters. plan is the one that its calls bring, if they do.
func (l *Limiter) Usage(ctx context.Context, t *Target, plan string) (*Verdict, error) {
	call, v := NewCall(t.Domain.Name, t.asked), new(Verdict)
	if call.Intent = Inspect; plan != "" {
		call.Items = append(call.Items, Item{Descriptor: descriptor.Descriptor{{Key: "plan", Value: plan}}})
	}
	return v, l.Decide(ctx, call, v)
}

// Domain returns a domain of the rules in force, or an InvalidError.
func (l *Limiter) Domain(name string) (*rules.Domain, error) {
	domain, err := l.Rules().Domain(name)
	if err != nil {
		return nil, InvalidError(err.Error())
	}
	return domain, nil
}

// Target is a descriptor that the rules limit, as operators act on it.
type Target struct {
	Subject descriptor.Subject
	Limits  []*rules.Limit // of every plan
	Domain  *rules.Domain
	asked   descriptor.Descriptor
}

// Target matches a descriptor, and refuses one that no limit applies to.
func (l *Limiter) Target(domainName string, asked descriptor.Descriptor) (*Target, error) {
	domain, err := l.Domain(domainName)
	if err == nil {
		err = NewCall(domainName, asked).validate()
	}
	if err != nil {
		return nil, err
	}
	node, counted := domain.Match(asked)
	target := &Target{Subject: l.options.Secrets.Subject(domainName, counted), Domain: domain, asked: asked}
	for _, plan := range append([]string{""}, domain.Plans...) {
		for i := 0; node != nil && i < len(node.LimitsFor(plan)); i++ {
			if limit := node.LimitsFor(plan)[i]; !limit.Unlimited && !slices.Contains(target.Limits, limit) {
				target.Limits = append(target.Limits, limit)
			}
		}
	}
	if target.Limits == nil {
		return nil, Invalid("%s", strings.Join(domain.Explain(asked, l.options.Secrets), "; "))
	}
	return target, nil
}

// Limit picks a limit by its name or ID. The name may be empty if there is only one.
func (t *Target) Limit(name string) (*rules.Limit, error) {
	var ids []string
	for _, limit := range t.Limits {
		if name != "" && (limit.ID == name || limit.Name == name) {
			return limit, nil
		}
		if !slices.Contains(ids, limit.ID) {
			ids = append(ids, limit.ID)
		}
	}
	if name == "" && len(ids) == 1 {
		return t.Limits[0], nil
	}
	if name == "" {
		return nil, Invalid("say which limit; this descriptor has: %s", strings.Join(ids, ", "))
	}
	return nil, Invalid("there is no limit %q; this descriptor has: %s", descriptor.Printable(name), strings.Join(ids, ", "))
}

// Reset empties the target's counters in every plan, or those of one limit.
func (l *Limiter) Reset(ctx context.Context, t *Target, name string) error {
	limits := t.Limits
	if name != "" {
		chosen, err := t.Limit(name)
		if err != nil {
			return err
		}
		limits = slices.DeleteFunc(slices.Clone(limits), func(limit *rules.Limit) bool { return limit.ID != chosen.ID })
	}
	anchorDay := 0
	if t.Domain.HasAccountTerms {
		v, err := l.Usage(ctx, t, "")
		if err != nil {
			return err
		}
		anchorDay = v.accountTerms().AnchorDay
	}
	return l.empty(ctx, t.Subject.Locate(t.Domain.ShardBy), limits, anchorDay)
}

func (l *Limiter) empty(ctx context.Context, address descriptor.Address, limits []*rules.Limit, anchorDay int) error {
	var b store.Batch
	for _, limit := range limits {
		c := store.Charge{Address: address, Meter: limit.Meter, Spent: everything, OnFailure: store.FailError}
		if limit.FollowsCalendar() {
			c.Meter.Window = limit.Window(l.store.Now(), anchorDay)
		}
		if c.ID = c.ID.With(limit.Counter); findCharge(b.Charges, c.ID, 0) < 0 {
			b.Charges = append(b.Charges, c)
		}
	}
	return l.store.Take(ctx, &b)
}

// TopUp raises one limit by amount until its window ends, or for one period if it has no windows.
func (l *Limiter) TopUp(ctx context.Context, t *Target, name string, amount uint64) error {
	limit, err := t.Limit(name)
	if err != nil {
		return err
	}
	if amount == 0 || amount > limit.Algorithm.MaxAmount() {
		return Invalid("the amount must be from 1 to %d", limit.Algorithm.MaxAmount())
	}
	v, err := l.Usage(ctx, t, "")
	if err != nil {
		return err
	}
	at := slices.IndexFunc(v.Checks, func(c Check) bool { return c.Limit.ID == limit.ID })
	if at < 0 {
		return Invalid("plan %s has no limit %q", v.Plan, limit.ID)
	}
	check := &v.Checks[at]
	ends := v.Now + check.Meter.Window.Length
	if check.Limit.Algorithm.HasWindows() {
		_, _, ends = check.Meter.Window.Bounds(v.Now)
	}
	_, err = l.store.Update(ctx, t.Subject, func(terms *store.Terms) {
		topUp := store.Override{Limit: limit.ID, Expires: ends.Time()}
		i := slices.IndexFunc(terms.TopUps, func(o store.Override) bool { return o.Limit == topUp.Limit && o.Expires.Equal(topUp.Expires) })
		if i < 0 {
			i, terms.TopUps = len(terms.TopUps), append(terms.TopUps, topUp)
		}
		terms.TopUps[i].Amount = min(terms.TopUps[i].Amount+amount, algorithms.MaxAmount)
	})
	return err
}

// Unban lifts a ban, and empties the counter that earned it, or the next call would earn another.
func (l *Limiter) Unban(ctx context.Context, domain *rules.Domain, subject descriptor.Subject) (*store.Record, error) {
	var lifted *store.Ban
	record, err := l.store.Update(ctx, subject, func(terms *store.Terms) { lifted, terms.Ban = terms.Ban, nil })
	if err != nil || lifted == nil {
		return record, err
	}
	var limits []*rules.Limit
	for limit := range domain.Limits() {
		if limit.Penalty != nil && limit.ID == lifted.Limit {
			limits = append(limits, limit)
		}
	}
	return record, l.empty(ctx, subject.Locate(domain.ShardBy), limits, 0)
}
