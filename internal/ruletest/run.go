package ruletest

import (
	"context"
	"fmt"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/limiter"
	"github.com/ratelimitd/ratelimitd/internal/offline"
	"github.com/ratelimitd/ratelimitd/internal/yamlfile"
)

// Result is one test's. Its Failure is zero if it passed.
type Result struct {
	Name    string
	Failure yamlfile.Problem
}

// Run runs the tests in files and folders, each with fresh counters.
func Run(ctx context.Context, paths ...string) (results []Result, err error) {
	tests, err := readAll(paths)
	if err != nil {
		return nil, err
	}
	for _, t := range tests {
		r := &run{now: t.start}
		r.limiter = offline.Limiter(t.rules, func() time.Time { return r.now })
		result := Result{Name: t.name}
		for _, s := range t.steps {
			if err := r.take(ctx, s); err != nil {
				result.Failure = yamlfile.Problem{Position: s.position, Message: err.Error()}
				break
			}
		}
		results = append(results, result)
	}
	return results, nil
}

type run struct {
	now     time.Time
	limiter *limiter.Limiter
}

func (r *run) take(ctx context.Context, s step) error {
	r.now = r.now.Add(s.wait)
	if s.plan != "" {
		if _, err := r.limiter.Accounts.SetPlan(ctx, s.account, s.plan, nil); err != nil {
			return err
		}
	}
	var v limiter.Verdict
	var passes uint64
	for i := uint64(0); s.call != nil && i < s.times; i++ {
		if i > 0 {
			r.now = r.now.Add(s.every)
		}
		if err := r.limiter.Decide(ctx, s.call, &v); err != nil {
			return err
		}
		if v.Allowed {
			passes++
		}
		if got := v.Outcome().String(); s.expect != "" && got != s.expect {
			return fmt.Errorf("call %d of %d was %s, not %s (%s)", i+1, s.times, got, s.expect, binding(&v))
		}
	}
	var retryAfter time.Duration
	if !v.Allowed && v.Binding != nil && !v.Binding.Never {
		retryAfter = time.Duration(v.Binding.Reset.Seconds()) * time.Second
	}
	switch {
	case s.passes != nil && passes != *s.passes:
		return fmt.Errorf("%d of %d calls passed, not %d (%s)", passes, s.times, *s.passes, binding(&v))
	case s.remaining != nil && (v.Binding == nil || uint64(v.Binding.Remaining) != *s.remaining):
		return fmt.Errorf("what remains is not %d (%s)", *s.remaining, binding(&v))
	case s.retryAfter != nil && retryAfter != *s.retryAfter:
		return fmt.Errorf("retry_after is %v, not %v (%s)", retryAfter, *s.retryAfter, binding(&v))
	}
	return nil
}

func binding(v *limiter.Verdict) string {
	if v.Binding == nil {
		return "no limit applies; see ratelimitd explain"
	}
	return fmt.Sprintf("%s has %.0f left of %s", v.Binding.Limit.Label, v.Binding.Remaining, v.Binding.Limit.Rate())
}
