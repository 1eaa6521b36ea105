package accounts

import (
	"cmp"
	"context"
	"strings"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/invalid"
	"github.com/ratelimitd/ratelimitd/internal/store"
)

const lastAnchorDay = 31

// SetPlan leaves the plan as it is if that is empty, and the anchor day if that is nil.
func (a *Accounts) SetPlan(ctx context.Context, account descriptor.Subject, plan string, anchorDay *int) (View, error) {
	t, err := a.find(account)
	if err != nil {
		return View{}, err
	}
	if plan == "" && anchorDay == nil {
		return View{}, invalid.Error("give a plan, an anchor day or both")
	}
	if err := t.checkAccountTerms(plan, *cmp.Or(anchorDay, new(int))); err != nil {
		return View{}, err
	}
	if name := t.asked[0].Value; strings.Trim(name, "*") != name && (t.node == nil || t.node.SharesThreshold || !a.hasUsage(ctx, t)) {
		return View{}, invalid.Error("a plan belongs to one account, and here * would match only itself; name one, or change default_plan")
	}
	if err := a.checkNoNetwork(ctx, t); err != nil {
		return View{}, err
	}
	now := a.Store.Now().Time()
	return a.changeEverySpelling(ctx, t, func(terms *store.Terms) {
		terms.Plan = cmp.Or(plan, terms.Plan)
		if anchorDay != nil {
			setAnchorDay(terms, t.domain, *anchorDay, now)
		}
	})
}

func (t *target) checkAccountTerms(plan string, anchorDay int) error {
	if err := checkPlan(t.domain, plan); err != nil {
		return err
	}
	if !t.isAccount() {
		return invalid.Errorf("in domain %s a plan belongs to one %s: write %[2]s=NAME", t.domain.Name, t.domain.PlanBy)
	}
	if anchorDay < 0 || anchorDay > lastAnchorDay {
		return invalid.Error("the anchor day must be from 1 to 31, or 0 for none")
	}
	return nil
}

// ClearPlan forgets the plan and the anchor day.
func (a *Accounts) ClearPlan(ctx context.Context, account descriptor.Subject) (View, error) {
	t, err := a.find(account)
	if err != nil {
		return View{}, err
	}
	now := a.Store.Now().Time()
	return a.changeEverySpelling(ctx, t, func(terms *store.Terms) {
		terms.Plan = ""
		setAnchorDay(terms, t.domain, 0, now)
	})
}
