package accounts

import (
	"context"
	"slices"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/invalid"
	"github.com/ratelimitd/ratelimitd/internal/rules"
	"github.com/ratelimitd/ratelimitd/internal/store"
)

// Imported replaces a descriptor's plan, anchor day and overrides.
type Imported struct {
	Subject   descriptor.Subject
	Plan      string
	AnchorDay int
	Overrides []Size
}

// CheckImport returns the edit that Import takes. An override need not be in the
// account's present plan, since one that was set before a change of plan is not.
func (a *Accounts) CheckImport(ctx context.Context, record Imported) (store.Edit, error) {
	t, err := a.find(record.Subject)
	if err != nil {
		return store.Edit{}, err
	}
	switch {
	case record.Plan != "" || record.AnchorDay != 0:
		err = t.checkAccountTerms(record.Plan, record.AnchorDay)
	case len(record.Overrides) == 0:
		err = invalid.Error("the record has no plan, anchor_day or overrides")
	}
	if err != nil {
		return store.Edit{}, err
	}
	overrides, err := a.checkOverrides(ctx, record)
	if err != nil {
		return store.Edit{}, err
	}
	now := a.Store.Now().Time()
	return store.Edit{Subject: t.subject, Change: func(terms *store.Terms) {
		terms.Plan = record.Plan
		terms.Overrides = slices.Clone(overrides)
		setAnchorDay(terms, t.domain, record.AnchorDay, now)
	}}, nil
}

func (a *Accounts) checkOverrides(ctx context.Context, record Imported) (overrides []store.Override, err error) {
	if len(record.Overrides) == 0 {
		return nil, nil
	}
	t, err := a.findLimited(record.Subject)
	if err != nil {
		return nil, err
	}
	if err := a.checkReachable(ctx, t); err != nil {
		return nil, err
	}
	for _, size := range record.Overrides {
		picked, err := t.pick(size.Limit)
		if err != nil {
			return nil, err
		}
		// The size need only suit one of the limits that go by that name. Those of the record's plan come first.
		inPlan := filter(picked.limits, func(limit *rules.Limit) bool { return limit.Plan == record.Plan })
		var override store.Override
		for _, limit := range slices.Concat(inPlan, picked.limits) {
			override, err = newOverride(picked.refTo(limit), limit, size)
			if err == nil {
				break
			}
		}
		if err != nil {
			return nil, err
		}
		overrides = withOverride(overrides, override)
	}
	return overrides, nil
}

// Import makes the edits. After an error some may have been made, and it is safe to make them all again.
func (a *Accounts) Import(ctx context.Context, edits []store.Edit) error {
	_, err := a.update(ctx, edits...)
	return err
}
