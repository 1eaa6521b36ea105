package accounts

import (
	"context"
	"slices"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/invalid"
	"github.com/ratelimitd/ratelimitd/internal/rules"
	"github.com/ratelimitd/ratelimitd/internal/store"
	"github.com/ratelimitd/ratelimitd/internal/store/lease"
)

// noLeasesFor covers the wait for leases and the reset itself.
const noLeasesFor = 3 * lease.ReturnedWithin

// Reset empties a descriptor's counters in every plan, or those of one limit.
func (a *Accounts) Reset(ctx context.Context, given descriptor.Subject, name string) error {
	t, err := a.findCounted(given)
	if err != nil {
		return err
	}
	if err := a.checkNoPattern(ctx, t); err != nil {
		return err
	}
	if name == "" {
		return a.empty(ctx, t, t.limits())
	}
	picked, err := t.pick(name)
	if err != nil {
		return err
	}
	// An id stands for a period, and so for every limit that counts in it.
	if picked.isByName {
		if err := checkOwnCounters(t, picked.limits); err != nil {
			return err
		}
	}
	return a.empty(ctx, t, picked.limits)
}

// checkOwnCounters refuses to reset a limit whose counter another limit of the same plan also reads.
func checkOwnCounters(t *target, picked []*rules.Limit) error {
	for _, limit := range picked {
		for _, other := range t.limits() {
			inOnePlan := other.Plan == limit.Plan || other.Plan == "" || limit.Plan == ""
			if other.Counter == limit.Counter && inOnePlan && !slices.Contains(picked, other) {
				return invalid.Errorf("%s shares its counter with %s, so it cannot be reset alone; reset both with --limit %s", limit.Label, other.Label, limit.ID)
			}
		}
	}
	return nil
}

func (a *Accounts) empty(ctx context.Context, t *target, limits []*rules.Limit) error {
	if len(limits) == 0 {
		return nil
	}
	if slices.ContainsFunc(limits, func(limit *rules.Limit) bool { return limit.Sync > 0 }) {
		if err := a.recallLeases(ctx, t.subject); err != nil {
			return err
		}
	}
	return a.Store.Apply(ctx, t.onCounters(ctx, store.Reset, limits), new(store.Result))
}

// recallLeases has every replica return its slices. Otherwise it would spend them on top of the fresh quota.
func (a *Accounts) recallLeases(ctx context.Context, subject descriptor.Subject) error {
	if a.Store.Health().IsEmbedded() {
		// The embedded store has no other replicas, and takes no leases.
		return nil
	}
	until := a.Store.Now().Time().Add(noLeasesFor)
	if _, err := a.change(ctx, subject, func(terms *store.Terms) { terms.NoLeasesUntil = until }); err != nil {
		return err
	}
	select {
	case <-time.After(lease.ReturnedWithin):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
