package limiter

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/rig"
	"github.com/ratelimitd/ratelimitd/internal/store"
	"github.com/ratelimitd/ratelimitd/internal/store/storetest"
)

const monthly = `default_plan: free
descriptors:
  - key: account
    plans:
      free: [{unit: month, requests_per_unit: 10}]
      team: [{unit: day, requests_per_unit: 40}]
      pro: [{unit: month, requests_per_unit: 1000}]
  - key: endpoint
    plans: {free: [{unit: month, requests_per_unit: 10}], team: [], pro: [{unit: month, requests_per_unit: 1000}]}
`

func TestAnAccountInDoubtGetsItsBestPlanAndIsBookedUnderItsRealOne(t *testing.T) {
	tellWithFaults(t, monthly, func(s story) {
		s.setPlan("account=pro", "pro", 15)
		s.setPlan("account=team", "team", 0)
		s.ask("account=pro", cost(900))
		s.wait(48 * time.Hour)

		started := s.replica()
		started.cut()
		started.passes(50, 50, "account=pro")
		started.passes(30, 30, "account=team")
		started.passes(1000, 1100, "account=nobody")
		v := started.ask("account=pro")
		rig.Expect(s, "the plan is not guessed at", v.Degraded && v.PlanIsUnknown && v.Plan == "", true)
		started.heal()
		s.uses(951, "account=pro")
		s.uses(30, "account=team")
		s.uses(1000, "account=nobody")
		s.setPlan("account=team", "pro", 0)
		s.uses(0, "account=team")
	})
}

func TestAnAccountInDoubtIsNoWayAroundFailingClosed(t *testing.T) {
	tellWithFaults(t, "on_store_failure: deny\n"+monthly, func(s story) {
		s.cut()
		s.passes(0, 3, "account=a,unmatched=1 endpoint=/x")
	})
}

func TestUsageUnderAPlanThatHadChangedIsBookedUnderTheNewOne(t *testing.T) {
	tellWithFaults(t, monthly, func(s story) {
		s.ask("account=a")
		s.replica().setPlan("account=a", "team", 0)
		s.cut()
		s.passes(5, 5, "account=a")
		s.heal()
		s.uses(5, "account=a")
	})
}

func TestPlansAreRememberedForMoreAccountsThanCounters(t *testing.T) {
	tellWithFaults(t, monthly, func(s story) {
		s.setPlan("account=pro", "pro", 0)
		s.setPlan("account=big", "pro", 0)
		rig.Check(s, s.override("account=big", "month", 5000))
		s.ask("account=pro", cost(990))
		s.ask("account=big", cost(4990))
		for i := range 45_000 {
			s.ask("account=" + strconv.Itoa(i))
		}
		s.cut()
		s.passes(10, 20, "account=pro")
		s.passes(10, 20, "account=big")
		s.passes(9, 20, "account=0")
	})
}

func TestAFullRedisStillTellsOfPlansBansAndUsage(t *testing.T) {
	tellWithFaults(t, monthly, func(s story) {
		s.setPlan("account=pro", "pro", 15)
		s.ask("account=pro", cost(990))
		s.ask("account=free", cost(8))
		rig.Check(s, s.ban("account=bad"))

		started := s.replica()
		started.network.SetAll(storetest.ReadOnly)
		started.passes(10, 20, "account=pro")
		started.passes(2, 20, "account=free")
		started.passes(0, 3, "account=bad")
		started.heal()
		s.uses(1000, "account=pro")
	})
}

func TestAWrongGuessAtAnAnchorDayEmptiesNoCounterOnAnotherShard(t *testing.T) {
	tellWithFaults(t, monthly, func(s story) {
		const call = "account=a,unmatched=1 endpoint=/x"
		other := s.replica()
		s.setPlan("account=a", "pro", 0)
		other.ask(call, cost(900))
		s.setPlan("account=a", "pro", 15)
		s.wait(48 * time.Hour)
		rig.Expect(s, "usage", other.ask(call).Checks[0].UsedAfter, 901)
		rig.Expect(s, "usage", s.replica().ask(call).Checks[0].UsedAfter, 902)
	})
}

func TestAReplicaWhoseAnswersAreAllLateStillLearnsOfPlansAndBans(t *testing.T) {
	tellWithFaults(t, monthly, func(s story) {
		rig.Check(s, s.replica().ban("account=bad"))
		s.network.SetMishaps(func(*store.Txn) storetest.Mishap { return storetest.ReplyLate })
		s.ask("account=bad")
		s.ask("account=free")
		time.Sleep(3 * time.Second)
		s.passes(0, 1, "account=bad")
		rig.Expect(s, "plan", s.ask("account=free").Plan, "free")
		s.network.SetMishaps(nil)
		s.heal()
	})
}

func TestAFailedResetOrRefundNeverAddsUsage(t *testing.T) {
	for mishap := range storetest.MishapCount {
		tellWithFaults(t, `descriptors: [{key: a, rate_limit: {unit: day, requests_per_unit: 1000, on_store_failure: error}}]`, func(s story) {
			for text, change := range map[string]func(string){
				"a=reset":  func(text string) { _ = s.reset(text, "") },
				"a=refund": func(text string) { _ = s.Decide(s.Context(), s.call(text, cost(500), refund), new(Verdict)) },
			} {
				s.ask(text, cost(10))
				s.network.Once(mishap)
				change(text)
				s.heal()
				if used := s.usage(text).Checks[0].Used; used != 0 && used != 10 {
					s.Errorf("mishap %d: the usage of %s is %v", mishap, text, used)
				}
			}
		})
	}
}

func TestAReservationInBadWeatherIsSettledExactlyOnAnyReplicaInAnyOrder(t *testing.T) {
	troubles := []func(story){story.cut}
	for mishap := range storetest.MishapCount {
		troubles = append(troubles, func(s story) { s.network.Once(mishap) })
	}
	for _, trouble := range troubles {
		for _, requestID := range []string{"", "r1"} {
			for _, where := range []string{"here", "elsewhere", "elsewhere, cut off"} {
				tellWithFaults(t, budget, func(s story) {
					settler := s
					if where != "here" {
						settler = s.replica()
					}
					if where == "elsewhere, cut off" {
						settler.cut()
					}
					trouble(s)
					settler.settle(s.reserve("tokens=a exports=a", cost(500), id(requestID)), 20)
					settler.heal()
					s.heal()
					s.uses(20, "tokens=a")
					s.uses(0, "exports=a")
				})
			}
		}
	}
}

func TestJobsThatRunOneAtATimeAllPassInAnOutage(t *testing.T) {
	for _, settlerOffset := range []int{0, 1} {
		tellWithFaults(t, `descriptors: [{key: jobs, rate_limit: {algorithm: concurrency, max: 30, hold: 1h}}]`, func(s story) {
			replicas := []story{s, s.replica(), s.replica()}
			for i := range 9 {
				replicas[i%3].reserve("jobs=a")
			}
			for _, replica := range replicas {
				replica.cut()
			}
			for i := range 900 {
				reservation := replicas[i%3].reserve("jobs=a")
				rig.Expect(s, "job "+strconv.Itoa(i)+" is allowed", reservation != "", true)
				replicas[(i+settlerOffset)%3].settle(reservation, 1)
			}
			for _, replica := range replicas {
				replica.heal()
			}
			s.uses(9, "jobs=a")
		})
	}
}

func TestARepeatOnAReplicaThatIsCutOffCountsOnce(t *testing.T) {
	tellWithFaults(t, budget, func(s story) {
		other := s.replica()
		reservation := s.reserve("tokens=a", cost(10))
		s.settle(reservation, 100)
		s.ask("tokens=b", cost(7), id("r1"))
		other.cut()
		other.settle(reservation, 100)
		other.ask("tokens=b", cost(7), id("r1"))
		other.heal()
		s.uses(100, "tokens=a")
		s.uses(7, "tokens=b")
	})
}

const leased = `descriptors: [{key: a, rate_limit: {unit: day, requests_per_unit: 20000, sync: 30s}}]`

// trickle calls every millisecond until stop, and returns the times of those that passed.
func (s story) trickle(text string) (stop func() []time.Time) {
	ctx, cancel := context.WithCancel(s.Context())
	done := make(chan []time.Time)
	go func() {
		var passedAt []time.Time
		for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
			if s.ask(text).Allowed {
				passedAt = append(passedAt, time.Now())
			}
		}
		done <- passedAt
	}()
	return func() []time.Time {
		cancel()
		return <-done
	}
}

func TestABanOrAnOverrideEndsALeaseWithinASecond(t *testing.T) {
	for _, change := range []func(story) error{
		func(s story) error { return s.ban("a=1") },
		func(s story) error { return s.override("a=1", "", 5) },
	} {
		tellWithFaults(t, leased, func(s story) {
			stop := s.replica().trickle("a=1")
			time.Sleep(2 * time.Second)
			rig.Check(s, change(s))
			changed := time.Now()
			time.Sleep(5 * time.Second)
			passedAt := stop()
			rig.Expect(s, "the last call to pass was within a second", passedAt[len(passedAt)-1].Sub(changed) < time.Second, true)
		})
	}
}

func TestAfterAResetUnderLeasesExactlyTheLimitPasses(t *testing.T) {
	tellWithFaults(t, leased, func(s story) {
		stops := []func() []time.Time{s.replica().trickle("a=1"), s.replica().trickle("a=1")}
		time.Sleep(2*time.Second + time.Microsecond)
		rig.Check(s, s.reset("a=1", ""))
		reset := time.Now()
		time.Sleep(15 * time.Second)
		passed := 0
		for _, stop := range stops {
			for _, at := range stop() {
				if at.After(reset) {
					passed++
				}
			}
		}
		rig.Expect(s, "passed after the reset", passed, 20_000)
	})
}
