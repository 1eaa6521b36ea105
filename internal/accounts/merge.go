package accounts

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/ratelimitd/ratelimitd/internal/store"
)

// parallelReads is enough to fill pipelines, and leaves the shards' queues to the calls.
const parallelReads = 64

// CheckMerge returns the edit that Merge takes, which changes only what the record has.
func (a *Accounts) CheckMerge(ctx context.Context, record Imported) (store.Edit, error) {
	t, overrides, err := a.checkImported(ctx, record)
	if err != nil {
		return store.Edit{}, err
	}
	now := a.Store.Now().Time()
	return store.Edit{Subject: t.subject, Change: func(terms *store.Terms) {
		terms.Plan = cmp.Or(record.Plan, terms.Plan)
		if record.AnchorDay != 0 || record.RemovesAnchorDay {
			setAnchorDay(terms, t.domain, record.AnchorDay, now)
		}
		terms.Overrides = mergedOverrides(terms.Overrides, overrides)
	}}, nil
}

// mergedOverrides keeps the stored order if only that would change, so that the record stays as it is.
func mergedOverrides(stored, given []store.Override) []store.Override {
	merged := slices.Clone(stored)
	for _, override := range given {
		merged = withOverride(merged, override)
	}
	isNew := func(o store.Override) bool {
		return !slices.ContainsFunc(stored, func(old store.Override) bool {
			return old.Limit == o.Limit && old.Amount == o.Amount && old.Burst == o.Burst && old.Expires.Equal(o.Expires)
		})
	}
	if len(merged) == len(stored) && !slices.ContainsFunc(merged, isNew) {
		return stored
	}
	return merged
}

// Merge makes the edits that change something, and counts them. After an error it is safe to make them all again.
func (a *Accounts) Merge(ctx context.Context, edits []store.Edit) (changed int, err error) {
	stored, err := a.readRecords(ctx, edits)
	if err != nil {
		return 0, err
	}
	now := a.Store.Now().Time()
	var needed []store.Edit
	for i, edit := range edits {
		before := stored[i].Revise(now, func(*store.Terms) {})
		isChanged := !before.Revise(now, edit.Change).Equal(before)
		if isChanged {
			changed++
		}
		// A descriptor of several entries has copies, which an earlier try may have left behind. Only a write mends them.
		hasCopies := len(edit.Subject.Addresses()) > 1
		if isChanged || hasCopies {
			needed = append(needed, edit)
		}
	}
	return changed, a.Import(ctx, needed)
}

func (a *Accounts) readRecords(ctx context.Context, edits []store.Edit) ([]*store.Terms, error) {
	stored := make([]*store.Terms, len(edits))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelReads)
	for i, edit := range edits {
		group.Go(func() (err error) {
			stored[i], err = a.Store.ReadRecord(ctx, edit.Subject)
			return err
		})
	}
	return stored, group.Wait()
}
