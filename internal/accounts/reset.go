package accounts

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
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
	t, err := a.findCounted(ctx, given)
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
	if err := a.Store.Apply(ctx, t.onCounters(ctx, store.Reset, limits), new(store.Result)); err != nil {
		if fate := store.AsFailure(err).Fate; fate == store.Late || fate == store.Unknown {
			return fmt.Errorf("%w, so the reset may or may not have been made", err)
		}
		return err
	}
	return a.noteReset(ctx, t.subject, limits)
}

func (a *Accounts) noteReset(ctx context.Context, subject descriptor.Subject, limits []*rules.Limit) error {
	now := a.Store.Now().Time()
	_, err := a.update(ctx, store.Edit{Subject: subject, Change: func(terms *store.Terms) {
		for _, limit := range limits {
			terms.Resets = slices.DeleteFunc(terms.Resets, func(old store.ResetTime) bool { return old.Counter == limit.Counter })
			terms.Resets = append(terms.Resets, store.ResetTime{Counter: limit.Counter, At: now})
		}
	}})
	if err != nil {
		return fmt.Errorf("the usage is reset, but open reservations can still refund into it; reset it again: %w", err)
	}
	return nil
}

// WasResetSince reports whether usage that was charged to the limit at that time has been reset.
func WasResetSince(limit *rules.Limit, own *store.Terms, at algorithms.Micros) bool {
	return own != nil && slices.ContainsFunc(own.Resets, func(reset store.ResetTime) bool {
		return reset.Counter == limit.Counter && algorithms.At(reset.At) >= at
	})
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
