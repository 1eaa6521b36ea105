package store

import (
	"context"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
)

// maxJobKeys stays well under the 8,000 values that Lua can unpack.
const maxJobKeys = 4000

// Take implements Store.
func (r *Redis) Take(ctx context.Context, b *Batch) error {
	if !leasable(b) {
		return r.takeExactly(ctx, b)
	}
	if r.spendLeases(b) {
		return nil
	}
	err := r.takeExactly(ctx, b)
	if err == nil {
		r.noteDemand(b)
	}
	return err
}

// taking is one batch on its way through Redis.
type taking struct {
	*Batch
	store    *Redis
	ctx      context.Context
	deadline deadline
	failure  error  // why some charges are degraded
	late     []*job // sent, and not answered in time
	lost     []int  // charges that may have run
}

func (r *Redis) takeExactly(ctx context.Context, b *Batch) error {
	if r.deniedLately(b) {
		return nil
	}
	t := taking{Batch: b, store: r, ctx: ctx, deadline: r.deadlineFor(ctx)}
	defer t.deadline.release()
	b.Result = Result{Passed: !b.Refused}
	if b.Plans != nil {
		b.Plan = NoRecord
	}
	r.writeBackFirst(b)
	t.run(t.split(make([]*job, 0, 4)))

	var err error
	if t.failure != nil {
		err = t.decideDegraded()
	}
	if !b.Passed || b.Stale || err != nil {
		t.giveBack(b.Stale || err != nil)
	}
	return err
}

// split makes a job for each tag, or a single one if there is only one primary.
func (t *taking) split(jobs []*job) []*job {
	topology := t.store.topology.Load()
	jobFor := func(tag descriptor.Tag) *job {
		for _, j := range jobs {
			if (j.tag == tag || topology != nil && topology.cluster == nil) && len(j.Charges)+len(j.Guards) < maxJobKeys {
				return j
			}
		}
		jobs = append(jobs, newJob(t.ctx, tag))
		return jobs[len(jobs)-1]
	}
	for i := range t.Charges {
		t.Charges[i].Outcome = Outcome{}
		t.addCharge(jobFor(t.Charges[i].Tag), i)
	}
	for i, guard := range t.Guards {
		j := jobFor(guard.Tag)
		if t.addGuard(j, i); i == 0 {
			j.Plans = t.Plans
		}
	}
	return jobs
}

func (t *taking) addCharge(j *job, i int) {
	j.Charges, j.chargeFrom = append(j.Charges, t.Charges[i]), append(j.chargeFrom, i)
}

func (t *taking) addGuard(j *job, i int) {
	j.Guards, j.guardFrom = append(j.Guards, t.Guards[i]), append(j.guardFrom, i)
}

// run sends the jobs side by side and gathers their results into the batch.
func (t *taking) run(jobs []*job) {
	for _, j := range jobs {
		j.Refused = t.Refused
		t.store.submit(j, t.deadline.patience)
	}
	for _, j := range jobs {
		if !t.deadline.await(j) {
			if !j.stage.CompareAndSwap(queued, withdrawn) {
				t.late, t.lost = append(t.late, j), append(t.lost, j.chargeFrom...)
			}
			t.fail(j, errTooSlow)
			continue
		}
		switch {
		case j.err == nil:
			t.gather(j)
		case redis.IsTryAgainError(j.err) && len(j.Charges)+len(j.Guards) > 1:
			t.runKeyByKey(j)
		default:
			if j.mayHaveRun {
				t.lost = append(t.lost, j.chargeFrom...)
			}
			t.fail(j, j.err)
		}
		j.recycle()
	}
}

func (t *taking) gather(j *job) {
	for i, from := range j.chargeFrom {
		t.Charges[from].Outcome = j.Charges[i].Outcome
	}
	for i, from := range j.guardFrom {
		t.Guards[from] = j.Guards[i]
	}
	t.Passed, t.Stale, t.Repeated = t.Passed && j.Passed, t.Stale || j.Stale, t.Repeated || j.Repeated
	if j.Plans != nil {
		t.Plan = j.Plan
	}
}

func (t *taking) fail(j *job, err error) {
	t.failure = unavailable(err)
	for _, from := range j.chargeFrom {
		t.Charges[from].Degraded = true
	}
}

// runKeyByKey serves a slot in mid-migration, where only single-key scripts run.
// Records and receipts go first, since they decide whether anything is charged.
func (t *taking) runKeyByKey(whole *job) {
	var first, rest []*job
	for _, from := range whole.guardFrom {
		j := newJob(t.ctx, whole.tag)
		if t.addGuard(j, from); from == 0 {
			j.Plans = t.Plans
		}
		first = append(first, j)
	}
	receipt := slices.IndexFunc(whole.Charges, func(c Charge) bool { return c.Mode&Receipt != 0 })
	if receipt >= 0 {
		first = append(first, newJob(t.ctx, whole.tag))
		t.addCharge(first[len(first)-1], whole.chargeFrom[receipt])
	}
	t.run(first)
	repeated := receipt >= 0 && t.Charges[whole.chargeFrom[receipt]].Used > 0
	for i, from := range whole.chargeFrom {
		if i == receipt || t.Stale || !t.applies(&t.Charges[from]) {
			continue
		}
		j := newJob(t.ctx, whole.tag)
		t.addCharge(j, from)
		c := &j.Charges[0]
		if c.Plan = 0; repeated {
			c.Mode, c.Cost, c.Spent = 0, 0, 0
		}
		rest = append(rest, j)
	}
	t.run(rest)
}

// giveBack undoes what other jobs charged for a call that did not pass. Recorded
// usage stays, unless the call will be made again.
func (t *taking) giveBack(recordedToo bool) {
	var jobs []*job
	for i := range t.Charges {
		c := &t.Charges[i]
		amount := c.Charged
		if c.Charged = 0; recordedToo {
			amount, c.Recorded = amount+c.Recorded, 0
		}
		if amount != 0 {
			t.store.ledger.inFlight.Add(1)
			jobs = append(jobs, t.store.adjust(false, c.Adjustment(-amount)))
			c.State = c.Meter.Add(c.State, -amount, c.State.At)
		}
	}
	for _, j := range jobs {
		t.deadline.await(j)
	}
}
