package accounts

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/invalid"
	"github.com/ratelimitd/ratelimitd/internal/rules"
	"github.com/ratelimitd/ratelimitd/internal/store"
)

// Size is an override or a top-up as operators write and read it.
type Size struct {
	// Limit is a limit's name or id. It may be empty if the descriptor has just one.
	Limit  string
	Amount uint64
	Burst  uint64
	// Expires is zero for an override that lasts until it is cleared.
	Expires time.Time
}

// SetOverride resizes a limit. namedPlan is the plan that the descriptor's calls bring, if they do.
func (a *Accounts) SetOverride(ctx context.Context, given descriptor.Subject, size Size, namedPlan string) (View, error) {
	t, err := a.findLimited(given)
	if err != nil {
		return View{}, err
	}
	if err := a.checkReachable(ctx, t); err != nil {
		return View{}, err
	}
	if err := a.checkAddresses(ctx, t); err != nil {
		return View{}, err
	}
	picked, err := t.pick(size.Limit)
	if err != nil {
		return View{}, err
	}
	limit, _, err := a.inPlan(ctx, t, given, picked.limits, namedPlan)
	if err != nil {
		return View{}, err
	}
	override, err := newOverride(picked.refTo(limit), limit, size)
	if err != nil {
		return View{}, err
	}
	if !override.Live(a.Store.Now().Time()) {
		return View{}, invalid.Error("give an override that has not expired")
	}
	return a.changeEverySpelling(ctx, t, func(terms *store.Terms) { terms.Overrides = withOverride(terms.Overrides, override) })
}

func newOverride(ref store.LimitRef, limit *rules.Limit, size Size) (store.Override, error) {
	if max(size.Amount, size.Burst) > limit.Algorithm.MaxAmount() {
		return store.Override{}, invalid.Errorf("a %s limit is at most %d", limit.Algorithm, limit.Algorithm.MaxAmount())
	}
	if size.Burst != 0 && (limit.Algorithm != rules.TokenBucket || size.Amount == 0) {
		return store.Override{}, invalid.Error("only a token_bucket with an amount above 0 has a burst")
	}
	return store.Override{Limit: ref, Amount: size.Amount, Burst: size.Burst, Expires: size.Expires}, nil
}

// covers reports whether ref picks every limit that other does.
func covers(ref, other store.LimitRef) bool {
	return ref.ID() == other.ID() && (ref.Name() == "" || ref == other)
}

func withOverride(overrides []store.Override, added store.Override) []store.Override {
	overrides = slices.DeleteFunc(overrides, func(old store.Override) bool { return covers(added.Limit, old.Limit) })
	return append(overrides, added)
}

// ClearOverride removes the overrides and top-ups of one limit, or of all if none is named.
func (a *Accounts) ClearOverride(ctx context.Context, given descriptor.Subject, limit string) (View, error) {
	t, err := a.find(given)
	if err != nil {
		return View{}, err
	}
	goes := func(store.LimitRef) bool { return true }
	if limit != "" {
		goes, err = a.clearedBy(ctx, t, limit)
		if err != nil {
			return View{}, err
		}
	}
	return a.changeEverySpelling(ctx, t, func(terms *store.Terms) {
		terms.Overrides = slices.DeleteFunc(terms.Overrides, func(o store.Override) bool { return goes(o.Limit) })
		terms.TopUps = slices.DeleteFunc(terms.TopUps, func(o store.TopUp) bool { return goes(o.Limit) })
	})
}

// clearedBy also takes the name of something stored whose limit has left the rules.
func (a *Accounts) clearedBy(ctx context.Context, t *target, name string) (func(store.LimitRef) bool, error) {
	terms, err := a.read(ctx, t)
	if err != nil {
		return nil, err
	}
	var stored []store.LimitRef
	for _, override := range cmp.Or(terms, &store.Terms{}).Overrides {
		stored = append(stored, override.Limit)
	}
	for _, topUp := range cmp.Or(terms, &store.Terms{}).TopUps {
		stored = append(stored, topUp.Limit)
	}
	isNamed := func(ref store.LimitRef) bool { return ref.Name() == name || ref.ID() == name || string(ref) == name }
	if slices.ContainsFunc(stored, isNamed) {
		return isNamed, nil
	}

	picked, err := t.pick(name)
	if err != nil {
		return nil, err
	}
	for _, limit := range picked.limits {
		if picked.refTo(limit).Name() != "" && slices.Contains(stored, store.LimitRef(limit.ID)) {
			return nil, invalid.Errorf("what is stored holds for every %s limit of this descriptor, not only for %s; clear it with --limit %[1]s", limit.ID, limit.Name)
		}
	}
	return func(other store.LimitRef) bool {
		return slices.ContainsFunc(picked.limits, func(limit *rules.Limit) bool { return refersTo(other, limit) })
	}, nil
}

// TopUp raises a limit until its window ends, or for one period if it has no windows.
func (a *Accounts) TopUp(ctx context.Context, given descriptor.Subject, size Size, namedPlan string) error {
	t, err := a.findCounted(ctx, given)
	if err != nil {
		return err
	}
	if err := a.checkReachable(ctx, t); err != nil {
		return err
	}
	picked, err := t.pick(size.Limit)
	if err != nil {
		return err
	}
	limit, account, err := a.inPlan(ctx, t, given, picked.limits, namedPlan)
	if err != nil {
		return err
	}
	if size.Amount == 0 || size.Amount > limit.Algorithm.MaxAmount() {
		return invalid.Errorf("the amount must be from 1 to %d", limit.Algorithm.MaxAmount())
	}

	now := a.Store.Now()
	window := MeterOf(limit, account, nil, now).Window
	added := newTopUp(picked.refTo(limit), limit, window, now)
	_, err = a.change(ctx, t.subject, func(terms *store.Terms) {
		i := slices.IndexFunc(terms.TopUps, func(old store.TopUp) bool { return canMerge(old, added, limit, window, now) })
		if i < 0 {
			i = len(terms.TopUps)
			terms.TopUps = append(terms.TopUps, added)
		}
		terms.TopUps[i].Amount = min(terms.TopUps[i].Amount+size.Amount, algorithms.MaxAmount)
	})
	return err
}

func newTopUp(ref store.LimitRef, limit *rules.Limit, window algorithms.Window, now algorithms.Micros) store.TopUp {
	ends := now + window.Length
	if limit.Algorithm.HasWindows() {
		_, _, ends = window.Bounds(now)
	}
	topUp := store.TopUp{Limit: ref, Expires: ends.Time()}
	if limit.FollowsAnchor() {
		topUp.Given = now.Time().Truncate(quarterHour)
		topUp.Forgotten = topUp.Given.Add(forgetAfter(limit.Node.Domain))
	}
	return topUp
}

// canMerge keeps a record small however often it is topped up.
func canMerge(old, added store.TopUp, limit *rules.Limit, window algorithms.Window, now algorithms.Micros) bool {
	const steps = 64
	switch {
	case old.Limit != added.Limit || old.Given.IsZero() != added.Given.IsZero():
		return false
	case limit.Algorithm.HasWindows():
		return old.Expires.Equal(added.Expires) && isLive(old, limit, window, now)
	}
	return added.Expires.Sub(old.Expires).Abs() <= (window.Length / steps).Duration()
}
