package limiter

import (
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/rig"
	"github.com/ratelimitd/ratelimitd/internal/rules"
	"github.com/ratelimitd/ratelimitd/internal/store"
	"github.com/ratelimitd/ratelimitd/internal/store/storetest"
)

func TestABusyCounterLeavesTheJournalSoonAfterAnOutage(t *testing.T) {
	const limits = `descriptors: [{key: model, rate_limits: [{unit: day, requests_per_unit: 1000000}, {algorithm: concurrency, max: 200, hold: 10m}]}]`
	tellWithFaults(t, limits, func(s story) {
		// Jobs end twice as fast as one write-back after another could book them.
		s.network.RoundTrip = 2 * time.Millisecond
		var troubled atomic.Int64
		work := func(jobs int) {
			var running sync.WaitGroup
			for range jobs {
				running.Go(func() {
					reservation := s.reserve("model=x", cost(10))
					time.Sleep(20 * time.Millisecond)
					if reservation == "" || s.settle(reservation, 5).Degraded {
						troubled.Add(1)
					}
				})
				time.Sleep(time.Millisecond)
			}
			running.Wait()
		}
		s.cut()
		work(1000)
		s.network.SetAll(storetest.Up)
		work(500)
		troubled.Store(0)
		work(500)
		rig.Expect(s, "jobs that were denied or settled locally", troubled.Load(), 0)
		s.uses(5*2000, "model=x")
	})
}

func TestAShardThatIsDownHoldsUpNoCallThatDoesNotNeedIt(t *testing.T) {
	tellWithFaults(t, `descriptors:
  - {key: account, rate_limit: {unit: minute, requests_per_unit: 1000}}
  - {key: provider, rate_limits: [{unit: month, requests_per_unit: 1000}, {algorithm: concurrency, max: 5, hold: 10m}]}
`, func(s story) {
		shardOf := func(text string) int { return int(s.usage(text).Statuses[0].Address.Tag % storetest.Shards) }
		var near, far string
		for i := 0; near == "" || far == ""; i++ {
			if account := "account=" + strconv.Itoa(i); shardOf(account) == shardOf("provider=x") {
				near = account
			} else {
				far = account
			}
		}
		s.network.SetShard(shardOf(far), storetest.Down)
		s.ask(far + " provider=x")
		for range 20 {
			s.network.Once(storetest.Refused)
			s.settle(s.reserve(near+" provider=x", cost(3)), 1)
			time.Sleep(100 * time.Millisecond)
		}
		s.uses(20, "provider=x")
		s.heal()
		s.uses(21, "provider=x")
	})
}

func TestCallsThatBringTheirLimitShareOneEntryOfTheJournal(t *testing.T) {
	tellWithFaults(t, monthly, func(s story) {
		brings := func(c *Call) {
			c.Items[0].Override = &Override{Amount: 1000, Period: rules.Period{Unit: rules.Day, Multiplier: 1}}
		}
		s.cut()
		s.ask("account=a", brings)
		size := s.Accounts.Store.Health().JournalBytes
		s.passes(100, 100, "account=a", brings)
		rig.Expect(s, "the journal's size", s.Accounts.Store.Health().JournalBytes, size)
		s.heal()
	})
}

func TestNoSlotLeaksFromAJournalThatHasNoRoomForReceipts(t *testing.T) {
	tellWithFaults(t, budget, func(s story) {
		other := s.replica()
		s.cut()
		for i := range 40_000 {
			s.ask("tokens="+strconv.Itoa(i%1000), id(strconv.Itoa(i)))
		}
		other.settle(s.reserve("exports=a"), 1)
		s.heal()
		s.uses(0, "exports=a")
	})
}

func TestALargeCallIsDeniedRatherThanHeld(t *testing.T) {
	tell(t, `descriptors: [{key: k, rate_limit: {unit: second, requests_per_unit: 1, algorithm: token_bucket, on_exceed: delay, max_delay: 5s}}]`, func(s story) {
		s.passes(1, 2, "k="+strings.Repeat("v", maxWaitingBytes), func(c *Call) { c.ReturnDelay = false })
	})
}

func TestLateAnswersDoNotHandTheSameQuotaOutAgain(t *testing.T) {
	for _, mishap := range []storetest.Mishap{storetest.ReplyLate, storetest.RequestLate} {
		tellWithFaults(t, `descriptors: [{key: k, rate_limit: {unit: day, requests_per_unit: 100}}]`, func(s story) {
			s.passes(1, 1, "k=a")
			// One transaction in four is sent. The others wait behind it until their callers give up.
			sent := 0
			s.network.SetMishaps(func(*store.Txn) storetest.Mishap {
				if sent++; sent%4 == 0 {
					return mishap
				}
				return storetest.Refused
			})
			passed := 1
			for range 400 {
				passed += s.passing(1, "k=a")
				time.Sleep(10 * time.Millisecond)
			}
			rig.Expect(s, "calls that passed", passed, 100)
			s.network.SetMishaps(nil)
			s.heal()
			s.uses(100, "k=a")
		})
	}
}

func TestAReservationThatIsDeniedInDoubtIsNotCharged(t *testing.T) {
	for mishap := storetest.Refused; mishap < storetest.MishapCount; mishap++ {
		tellWithFaults(t, `descriptors: [{key: k, rate_limit: {unit: day, requests_per_unit: 100, on_store_failure: deny}}]`, func(s story) {
			s.passes(5, 5, "k=a")
			s.network.Once(mishap)
			rig.Expect(s, "the reservation", s.reserve("k=a", cost(60)), "")
			s.heal()
			s.uses(5, "k=a")
		})
	}
}
