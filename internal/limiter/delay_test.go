package limiter

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/rig"
)

// Each counter could queue 6,000 calls. One has passed at once before the first is held.
const longQueues = `x-limit: &limit {unit: second, requests_per_unit: 100, burst: 1, algorithm: token_bucket, on_exceed: delay, max_delay: 60s}
descriptors:
  - {key: account, rate_limit: *limit, descriptors: [{key: token, rate_limit: *limit}]}
  - {key: other, rate_limit: {unit: day, requests_per_unit: 1}}`

func tellOfQueues(t *testing.T, steps func(story)) {
	synctest.Test(t, func(t *testing.T) { steps((&world{domain: "d", clock: time.Now}).embedded().start(t, longQueues)) })
}

// held makes the calls at one instant, and counts those that are then waiting for their turn.
func (s story) held(calls int, text string, changes ...func(*Call)) int {
	var waiting atomic.Int64
	for range calls {
		call := s.call(text, changes...)
		call.ReturnDelay = false
		waiting.Add(1)
		go func() {
			defer waiting.Add(-1)
			if err := s.Decide(context.Background(), call, new(Verdict)); err != nil {
				s.Error(err)
			}
		}()
		synctest.Wait()
	}
	s.Cleanup(s.ReleaseDelayed)
	return int(waiting.Load())
}

func TestOneAccountTakesAtMostHalfOfThePlaces(t *testing.T) {
	tellOfQueues(t, func(s story) {
		held := 0
		for token := range 5 {
			held += s.held(150, fmt.Sprintf("account=a,token=%d", token))
		}
		rig.Expect(s, "held for one account", held, maxHeldForGateways/2)
		rig.Expect(s, "held for the next", s.held(11, "account=b"), 10)
		s.passes(1, 2, "other=1")

		time.Sleep(time.Minute)
		rig.Expect(s, "held once those have had their turns", s.held(150, "account=a"), maxHeldForGateways/2)
	})
}

func TestManyAccountsTogetherStayWithinThePlaces(t *testing.T) {
	tellOfQueues(t, func(s story) {
		held := 0
		for account := range 100 {
			held += s.held(15, fmt.Sprint("account=", account))
		}
		rig.Expect(s, "held", held, maxHeldForGateways)
		rig.Expect(s, "a call that need not wait passes", s.ask("account=new", func(c *Call) { c.ReturnDelay = false }).Allowed, true)
		rig.Expect(s, "direct calls that are held", s.held(501, "account=direct", func(c *Call) { c.IsDirect = true }), 500)
	})
}

func TestOneQueueIsBoundedAcrossAnyNumberOfReplicas(t *testing.T) {
	tellOfQueues(t, func(s story) {
		held := 0
		for range 12 {
			held += s.replica().held(100, "account=a")
		}
		rig.Expect(s, "held", held, maxQueuedForGateways)
	})
}
