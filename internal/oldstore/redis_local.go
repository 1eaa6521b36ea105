package store

import (
	"cmp"
	"slices"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
)

const (
	seenCounters = 1 << 17
	// freshFor is how long a counter's state may deny calls without asking Redis.
	freshFor = algorithms.Second / 4
	// recentTraffic is the age at which traffic counts half towards a replica's share.
	recentTraffic = 30 * algorithms.Second
)

// sighting is what this replica last knew of a counter.
type sighting struct {
	state        algorithms.State
	at           algorithms.Micros // when Redis last spoke of it
	mine, others float32           // recent usage through this replica and through the rest
}

// sawCounters notes the counters of one script call, which decided first to last.
func (r *Redis) sawCounters(first, last *job, now algorithms.Micros) {
	defer r.seen.unlock(r.seen.lock(stripesOf(first.Charges)))
	for i := range first.Charges {
		c, after := &first.Charges[i], last.Charges[i].State
		if !first.applies(c) {
			continue
		}
		slot := r.seen.claim(c.ID, now)
		seen := &slot.value
		mine, others, fade := max(0, c.Meter.Used(after)-c.Used), 0.0, 1.0
		if seen.at != 0 {
			others = max(0, c.Used-c.Meter.Used(c.Meter.Advance(seen.state, now)))
			fade = float64(recentTraffic) / float64(recentTraffic+max(0, now-seen.at))
		}
		*seen = sighting{after, now, float32((float64(seen.mine) + mine) * fade), float32((float64(seen.others) + others) * fade)}
		slot.expiry = c.Meter.Expiry(after) + recentTraffic
	}
}

// deniedLately decides the batch from fresh sightings, but only if they deny it.
func (r *Redis) deniedLately(b *Batch) bool {
	if b.Plans != nil || len(b.Charges) == 0 {
		return false
	}
	now, denied := r.Now(), b.Refused
	defer r.seen.unlock(r.seen.lock(stripesOf(b.Charges)))
	for i := range b.Charges {
		c := &b.Charges[i]
		// Redis has to hear of recorded usage, of a retry, and of an adaptive limit's denials.
		if c.Spent != 0 || c.Mode&Receipt != 0 || c.Meter.Kind == algorithms.AdaptiveWindow {
			return false
		}
		slot := r.seen.find(c.ID, now)
		if slot == nil || max(now-slot.value.at, slot.value.at-now) >= freshFor {
			return false
		}
		c.Outcome = Outcome{State: c.Meter.Advance(slot.value.state, now)}
		denied = denied || c.Mode&Gate != 0 && !c.Meter.Fits(c.State, c.Need)
	}
	// Other accounts' calls can keep a counter fresh, and that says nothing of this one's plan.
	if !denied || len(b.Guards) > 0 && b.Guards[0].Account && !r.recordIsFresh(b.Guards[0].ID, now) {
		return false
	}
	b.decide(now)
	return true
}

// decideDegraded applies on_store_failure to the charges that Redis did not decide.
func (t *taking) decideDegraded() (err error) {
	local := Batch{Refused: !t.Passed, Result: Result{Plan: t.Plan}}
	var from []int
	for i, c := range t.Charges {
		if !c.Degraded || !t.applies(&c) {
			continue
		}
		switch {
		case c.OnFailure == FailAllow:
			c.Mode = Overdraw
		case c.OnFailure == FailDeny && c.Mode&Gate != 0:
			local.Refused = true
		case c.OnFailure == FailError && (t.Passed || c.Spent != 0):
			err = t.failure
		}
		local.Charges, from = append(local.Charges, c), append(from, i)
	}
	if !t.records() {
		err = cmp.Or(err, t.ctx.Err()) // admit nothing for a caller who has gone
	}
	if err == nil && !t.Stale {
		t.store.decideLocally(&local)
		t.Passed, t.Repeated = t.Passed && local.Passed, t.Repeated || local.Repeated
	}
	admitted := make([]float64, len(t.Charges))
	for k, i := range from {
		c := &local.Charges[k]
		if admitted[i] = c.Charged + c.Recorded; !slices.Contains(t.lost, i) {
			t.store.owe(c, admitted[i], c.When)
		}
		t.Charges[i].Outcome = c.Outcome
		if t.Stale || err != nil || !t.Passed {
			t.Charges[i].Charged, t.Charges[i].Recorded = 0, 0 // nothing in Redis to give back
		}
	}
	for _, j := range t.late {
		go t.store.reconcile(j, admitted)
	}
	return err
}

// decideLocally goes on from the last sightings. Each charge weighs as much as
// the whole fleet is likely spending, which leaves this replica its share of what is left.
func (r *Redis) decideLocally(b *Batch) {
	defer r.seen.unlock(r.seen.lock(stripesOf(b.Charges)))
	now := r.Now()
	for i := range b.Charges {
		c := &b.Charges[i]
		if slot := r.seen.find(c.ID, now); slot != nil {
			seen := &slot.value
			c.State = seen.state
			if seen.mine > 0 && c.Mode&Receipt == 0 && c.When == 0 {
				c.weight = float64((seen.mine + seen.others) / seen.mine)
			}
		}
	}
	b.decide(now)
	for i := range b.Charges {
		if c := &b.Charges[i]; c.changed() {
			slot := r.seen.claim(c.ID, now)
			slot.value.state, slot.expiry = c.State, c.Meter.Expiry(c.State)+recentTraffic
		}
	}
}

// reconcile waits out a job that was decided locally meanwhile, and books the
// difference. If no answer ever comes the job may have run, so nothing is booked.
func (r *Redis) reconcile(j *job, admitted []float64) {
	<-j.done
	if j.err != nil && j.mayHaveRun {
		return
	}
	for i, from := range j.chargeFrom {
		c := &j.Charges[i]
		r.owe(c, admitted[from]-c.Charged-c.Recorded, cmp.Or(c.When, c.State.At))
	}
}
