package limiter

import (
	"regexp"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/rig"
	"github.com/ratelimitd/ratelimitd/internal/store"
)

const tiers = `default_plan: free
descriptors:
  - key: account
    plans: {free: [{unit: day, requests_per_unit: 10}], pro: [{unit: day, requests_per_unit: 25}], top: [{unlimited: true}]}
    descriptors:
      - {key: token, plans: {free: [{unit: hour, requests_per_unit: 1}], pro: [{unit: hour, requests_per_unit: 2}], top: []}}
      - {key: report, rate_limit: {unit: month, requests_per_unit: 1}}
  - {key: endpoint, plans: {free: [{unit: day, requests_per_unit: 3}], pro: [{unit: day, requests_per_unit: 6}], top: []}}
`

func TestAnUpgradeKeepsUsageOnAnotherReplica(t *testing.T) {
	tell(t, tiers, func(s story) {
		other := s.replica()
		other.passes(10, 50, "account=acme")
		s.set("account=acme", store.Terms{Plan: "pro"})
		s.wait(time.Second)
		other.passes(15, 50, "account=acme")
		s.replica().passes(2, 5, "account=acme,token=t")
		s.replica().passes(6, 9, "account=acme,unmatched=1 endpoint=/in-another-slot")
		s.set("account=acme", store.Terms{Plan: "top"})
		s.replica().passes(99, 99, "account=acme account=acme,token=t")
		until := s.clock().Add(time.Hour)
		s.set("account=acme", store.Terms{Plan: "top", Ban: &store.Ban{Until: until, Forgotten: until}})
		v := s.ask("account=acme")
		rig.Expect(s, "banned on an unlimited plan", !v.Allowed && v.Statuses[0].Over, true)
	})
}

func TestAnUpgradeIsSeenOnACounterThatOtherAccountsKeepBusy(t *testing.T) {
	tell(t, tiers, func(s story) {
		other := s.replica()
		other.passes(3, 5, "account=a,unmatched=1 endpoint=/shared")
		s.set("account=a", store.Terms{Plan: "pro"})
		s.wait(time.Second)
		other.passes(0, 1, "account=b,unmatched=1 endpoint=/shared")
		other.passes(3, 5, "account=a,unmatched=1 endpoint=/shared")
	})
}

func TestWhichPlanApplies(t *testing.T) {
	tell(t, tiers, func(s story) {
		s.passes(25, 30, "account=a plan=pro")
		s.passes(10, 30, "account=b plan=nonsense")
		s.set("account=c", store.Terms{Plan: "free"})
		s.replica().passes(10, 30, "account=c plan=pro")
		s.set("account=e", store.Terms{Plan: "gone"})
		v := s.replica().ask("account=e")
		rig.Expect(s, "plans", v.Plan+" "+v.LostPlan, "free gone")

		s.load(`descriptors: [{key: plan, rate_limit: {unit: day, requests_per_unit: 1}}]`)
		s.passes(1, 2, "plan=pro")
	})
}

func TestAnAnchorDayMovesTheMonth(t *testing.T) {
	tell(t, tiers, func(s story) {
		s.passes(1, 1, "account=a,report=1")
		s.set("account=a", store.Terms{AnchorDay: 15})
		rig.Expect(s, "reset", s.replica().ask("account=a,report=1").Binding.Reset.Duration(), (14*24+12)*time.Hour)
		s.wait(24 * time.Hour)
		s.passes(0, 1, "account=a,report=1")
	})
}

func TestOverridesTopUpsAndResets(t *testing.T) {
	tell(t, tiers, func(s story) {
		s.set("account=a", store.Terms{Overrides: []store.Override{{Limit: "day", Amount: 12, Expires: s.clock().Add(time.Hour)}}})
		s.replica().passes(12, 20, "account=a")
		rig.Check(s, s.topUp("account=a", "", 5))
		s.passes(3, 3, "account=a")
		s.wait(time.Hour)
		s.passes(0, 1, "account=a")
		rig.Check(s, s.reset("account=a", "day"))
		s.passes(15, 20, "account=a")
		s.wait(11 * time.Hour)
		s.passes(10, 20, "account=a")
	})
}

func TestChangingShardByLosesNoPlanOverrideOrBan(t *testing.T) {
	tell(t, tiers, func(s story) {
		s.set("account=a", store.Terms{Plan: "pro"})
		s.set("account=a,token=big", store.Terms{Overrides: []store.Override{{Limit: "hour", Amount: 7}}})
		until := s.clock().Add(time.Hour)
		s.set("account=a,token=bad", store.Terms{Ban: &store.Ban{Until: until, Forgotten: until}})
		for _, shardBy := range []string{"token", "absent"} {
			s.load("shard_by: " + shardBy + "\n" + tiers)
			rig.Expect(s, "the plan's limit", s.replica().ask("account=a,token=t").Binding.Capacity, 2)
			rig.Expect(s, "the override", s.replica().ask("account=a,token=big").Binding.Capacity, 7)
			rig.Expect(s, "the ban", s.replica().ask("account=a,token=bad").Outcome(), Banned)
		}
	})
}

func TestAnUnseenAccountsPlanTakesOneRoundTripAndOutlastsRedis(t *testing.T) {
	server := rig.StartRedis(t)
	s := newWorld(noon).onRedis(t, server.URL(), "rl:").start(t, tiers)
	for i := range 50 {
		s.set("account="+strconv.Itoa(i), store.Terms{Plan: "pro"})
	}
	fresh := s.replica()
	fresh.ask("account=warm-up")
	server.Do(t, "config", "resetstat")
	for i := range 100 {
		rig.Expect(t, "plan", fresh.ask("account="+strconv.Itoa(i)+" account="+strconv.Itoa(i)+",token=t").Plan == "pro", i < 50)
	}
	rig.Expect(t, "script calls", regexp.MustCompile(`evalsha:calls=\d+`).FindString(server.Do(t, "info", "commandstats")), "evalsha:calls=100")

	server.Stop(syscall.SIGKILL)
	fresh.passes(24, 30, "account=7")
}
