package limiter

import (
	"context"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/accounts"
	"github.com/ratelimitd/ratelimitd/internal/store"
)

// maxAlternatives bounds descriptors times plans in a call that sends every plan's operations.
const maxAlternatives = 512

// decision is the working memory for one request. It is reused from call to call.
type decision struct {
	request  request
	proposal proposal
	// others are the proposals of the transaction's alternatives.
	others []proposal
	txn    store.Txn
	result store.Result
}

func (d *decision) start(ctx context.Context, receipts []store.Receipt, isRetryable bool) {
	d.txn = store.Txn{
		Alternatives: d.txn.Alternatives[:0],
		Receipts:     receipts,
		Retryable:    isRetryable,
		Deadline:     storeDeadline(ctx),
		Planner:      &d.request,
	}
}

// storeDeadline leaves the caller a third of its time, up to 25 ms, to get the answer back.
func storeDeadline(ctx context.Context) time.Time {
	deadline, hasOne := ctx.Deadline()
	if !hasOne {
		return time.Time{}
	}
	return deadline.Add(-min(time.Until(deadline)/3, 25*time.Millisecond))
}

// apply puts the request to the store. Afterwards, the proposal is the one that the result is about.
//
// A stale result shows at least one record, which is then not checked again. So
// the loop ends, however often the records change, and nearly always on its second turn.
func (d *decision) apply(ctx context.Context, a *accounts.Accounts) error {
	r := &d.request
	for {
		d.prepare(a)
		if err := a.Store.Apply(ctx, &d.txn, &d.result); err != nil {
			return err
		}
		r.learn(&d.result, a.Cache)
		if !d.result.Stale {
			break
		}
	}
	for i := range d.txn.Alternatives {
		if d.txn.Alternatives[i].Account == d.result.Alternative {
			d.proposal, d.others[i] = d.others[i], d.proposal
		}
	}
	return nil
}

func (d *decision) prepare(a *accounts.Accounts) {
	r := &d.request
	r.propose(r.plan(), &d.proposal)
	d.txn.Ops = d.proposal.ops
	d.txn.Banned = d.proposal.isBanned
	d.txn.Expect = r.versions
	d.txn.Alternatives = d.txn.Alternatives[:0]
	if !r.planIsUnknown() {
		return
	}
	if len(r.items)*len(r.domain.Plans) > maxAlternatives {
		giveBenefitOfDoubt(d.txn.Ops)
		return
	}
	for i, plan := range r.domain.Plans {
		if i == len(d.others) {
			d.others = append(d.others, proposal{})
		}
		r.propose(plan, &d.others[i])
		d.txn.Alternatives = append(d.txn.Alternatives, store.Alternative{Account: a.PlanOnly(plan), Ops: d.others[i].ops})
	}
}

// giveBenefitOfDoubt keeps a guessed plan from denying a call in an outage, when there are too many plans to try each.
func giveBenefitOfDoubt(ops []store.Op) {
	for i := range ops {
		if ops[i].FollowsAccount && ops[i].OnFailure == store.DecideLocally {
			ops[i].OnFailure = store.Allow
		}
	}
}
