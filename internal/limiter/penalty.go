package limiter

import (
	"context"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	store "github.com/ratelimitd/ratelimitd/internal/oldstore"
	"github.com/ratelimitd/ratelimitd/internal/rules"
)

// maxBanning bounds the bans being written at once. A ban that is skipped is tried at the next denial.
const maxBanning = 256

// penalize applies the descriptor's ban to the check, first starting one if the check calls for it.
func (l *Limiter) penalize(ctx context.Context, call *Call, v *Verdict, check *Check) {
	status, penalty := &v.Statuses[check.Item], check.Limit.Penalty
	exceeded := check.Outcome == Challenged || check.Outcome == Denied && !v.Allowed
	if exceeded && penalty != nil && penalty.For > 0 && call.Intent != Look && !check.Degraded && !l.options.Shadow &&
		(status.Ban == nil || status.Ban.Challenge && !penalty.Challenge) {
		if ban := l.startBan(ctx, v, status, check.Limit); ban != nil {
			status.Ban = ban
		}
	}
	switch ban := status.Ban; {
	case ban == nil:
	case !ban.Challenge:
		left := max(1, algorithms.At(ban.Until)-check.At)
		if check.Outcome == Denied {
			left = max(left, check.Reset)
		}
		check.Outcome, check.Remaining, check.Reset, status.Over = Banned, 0, left, true
	case !check.Stops():
		check.Outcome = Challenged
	}
}

// startBan returns the ban that now holds, or nil if it could not be stored in time.
func (l *Limiter) startBan(ctx context.Context, v *Verdict, status *Status, limit *rules.Limit) *store.Ban {
	if l.banning.Add(1) > maxBanning {
		l.banning.Add(-1)
		return nil
	}
	subject, now, penalty := l.options.Secrets.Subject(v.Domain.Name, status.counted), v.Now.Time(), limit.Penalty
	stored := make(chan *store.Ban, 1)
	go func() { // the ban is written even if this caller cannot wait for it
		defer l.banning.Add(-1)
		record, _ := l.store.Update(context.WithoutCancel(ctx), subject, func(t *store.Terms) {
			length := penalty.For
			if last := t.Ban; last.Live(now) && (penalty.Challenge || !last.Challenge) {
				return
			} else if last != nil && last.Challenge == penalty.Challenge && now.Before(last.Forgotten) {
				length = min(max(length, 2*last.Until.Sub(last.Since)), penalty.DoubleUpTo)
			}
			t.Ban = &store.Ban{Since: now, Until: now.Add(length), Forgotten: now.Add(length), Challenge: penalty.Challenge, Limit: limit.ID}
			if penalty.DoubleUpTo > penalty.For {
				t.Ban.Forgotten = t.Ban.Until.Add(penalty.DoubleUpTo)
			}
		})
		stored <- terms(record).Ban
	}()
	var late <-chan time.Time
	if deadline, ok := ctx.Deadline(); ok {
		late = time.After(time.Until(deadline) / 2)
	}
	select {
	case ban := <-stored:
		return ban
	case <-late:
		return nil
	}
}
