package limiter

import (
	"math"
	"testing"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/invalid"
	"github.com/ratelimitd/ratelimitd/internal/rig"
	"github.com/ratelimitd/ratelimitd/internal/rules"
)

func TestRejectionsDoNotDrainAnotherLimit(t *testing.T) {
	tell(t, `descriptors: [{key: group, rate_limit: {unit: hour, requests_per_unit: 10}}, {key: route, rate_limit: {unit: hour, requests_per_unit: 3}}]`, func(s story) {
		s.passes(3, 5, "group=bar route=special")
		s.passes(7, 20, "group=bar")
	})
}

func TestAReloadOrAnOverrideKeepsUsage(t *testing.T) {
	tell(t, `descriptors: [{key: a, rate_limit: {unit: hour, requests_per_unit: 10}}]`, func(s story) {
		s.passes(10, 50, "a=1")
		s.load(`descriptors: [{key: a, rate_limit: {unit: minute, unit_multiplier: 60, requests_per_unit: 20}}]`)
		s.passes(10, 50, "a=1")
		override := func(unit rules.Unit) func(*Call) {
			return func(c *Call) { c.Items[0].Override = &Override{25, rules.Period{Unit: unit, Multiplier: 1}} }
		}
		s.passes(5, 50, "a=1", override(rules.Hour))
		s.passes(25, 50, "a=1", override(rules.Day))
		s.left(0, "a=1")
	})
}

func TestLimitsOfOneDescriptor(t *testing.T) {
	tell(t, `descriptors:
  - {key: a, rate_limits: [{unit: hour, requests_per_unit: 1000}, {unit: hour, requests_per_unit: 10}]}
  - {key: b, rate_limits: [{unit: hour, requests_per_unit: 8, on_exceed: warn}, {unit: hour, requests_per_unit: 10}]}
  - {key: c, rate_limits: [{unit: minute, requests_per_unit: 60}, {unit: hour, requests_per_unit: 4}]}
  - {key: e, rate_limits: [{unit: hour, requests_per_unit: 2, algorithm: token_bucket, on_exceed: warn}, {unit: hour, requests_per_unit: 4, algorithm: token_bucket}]}`, func(s story) {
		s.passes(10, 20, "a=1")
		s.passes(5, 20, "a=2 a=2")
		s.passes(8, 8, "b=1")
		rig.Expect(s, "the ninth", s.ask("b=1").Outcome(), Warned)
		s.passes(1, 5, "b=1")

		s.passes(4, 4, "c=1")
		binding := s.ask("c=1").Binding
		rig.Expect(s, "the denial describes", binding.Limit.ID+" "+binding.Reset.Duration().String(), "hour 1h0m0s")

		s.passes(2, 2, "e=1")
		s.wait(20 * time.Minute)
		rig.Expect(s, "a soft bucket refills at its own rate", s.ask("e=1").Outcome(), Warned)
	})
}

func TestSeparateDescriptorsAreNotMerged(t *testing.T) {
	tell(t, `descriptors: [{key: a, descriptors: [{key: b, descriptors: [{key: c, rate_limit: {unit: hour, requests_per_unit: 0}}]}]}]`, func(s story) {
		s.passes(1, 1, "c=1 a=1,b=1")
		rig.Expect(s, "it can never pass", s.ask("a=1,b=1,c=1").Binding.Never, true)
	})
}

func TestUsageThatAlreadyHappened(t *testing.T) {
	tell(t, `descriptors:
  - {key: a, rate_limit: {unit: hour, requests_per_unit: 1000}}
  - {key: allowed, rate_limit: {unit: hour, requests_per_unit: 10, charge: allowed}}
  - {key: always, rate_limit: {unit: hour, requests_per_unit: 10, charge: always}}`, func(s story) {
		s.passes(3, 3, "a=1", reported(0))
		s.passes(1, 1, "a=1", reported(1000))
		s.passes(0, 1, "a=1", reported(0))
		s.passes(0, 2, "a=1", reported(500))
		s.passes(1, 1, "a=1", reported(1001), refund)
		s.left(1, "a=1")
		s.passes(0, 3, "a=3", reported(math.MaxUint64))
		s.passes(0, 1, "a=2", cost(math.MaxUint64))
		s.passes(1, 1, "a=2", cost(math.MaxUint64), refund)
		s.left(1000, "a=2")

		s.passes(0, 1, "allowed=1", reported(11))
		s.left(10, "allowed=1")
		s.passes(0, 1, "always=1", cost(11))
		s.left(0, "always=1")
	})
}

func TestAMonthEndsWithTheCalendarAndIsSpentUntilThen(t *testing.T) {
	tell(t, `descriptors: [{key: a, rate_limit: {unit: month, requests_per_unit: 1}}]`, func(s story) {
		s.passes(1, 3, "a=1")
		rig.Expect(s, "reset", s.ask("a=1").Binding.Reset.Duration(), 12*time.Hour)
		s.wait(12*time.Hour - time.Microsecond)
		s.passes(0, 1, "a=1")
		s.wait(time.Microsecond)
		s.passes(1, 3, "a=1")
	})
}

func TestShadowAndReplacedLimits(t *testing.T) {
	tell(t, `descriptors:
  - {key: shadow, shadow_mode: true, rate_limit: {unit: hour, requests_per_unit: 10}}
  - {key: hard, rate_limit: {name: hard, unit: hour, requests_per_unit: 100}}
  - {key: vip, rate_limit: {unlimited: true, replaces: [{name: hard}]}}`, func(s story) {
		outcomes := map[Outcome]int{}
		for range 100 {
			v := s.ask("shadow=1 hard=1")
			outcomes[v.Outcome()]++
			rig.Expect(s, "the headers' limit", v.Binding.Limit.Name, "hard")
		}
		rig.Expect(s, "allowed and shadowed", [2]int{outcomes[Allowed], outcomes[Shadowed]}, [2]int{10, 90})
		s.passes(0, 1, "shadow=1 hard=1")
		s.passes(5, 5, "hard=1 vip=1")
	})
}

func TestQuotaModeDeniesOnlyWhenAllAreOverAndThenChargesNothing(t *testing.T) {
	tell(t, `descriptors:
  - {key: small, quota_mode: true, rate_limit: {unit: minute, unit_multiplier: 30, requests_per_unit: 2}}
  - {key: large, quota_mode: true, rate_limit: {unit: hour, requests_per_unit: 5}}
  - {key: a, rate_limit: {unit: hour, requests_per_unit: 100}}`, func(s story) {
		s.passes(5, 9, "small=1 large=1 a=1 unmatched=1")
		s.left(95, "a=1")
		rig.Expect(s, "the wait is for the first quota to return", s.ask("small=1 large=1").Binding.Reset.Duration(), 30*time.Minute)
		s.passes(2, 9, "small=2 a=2")
		s.left(98, "a=2")
	})
}

func TestExemptCallsAndCosts(t *testing.T) {
	tell(t, `exempt: [{key: account, value: internal}]
costs: [{key: endpoint, value: /search*, cost: 5}, {key: endpoint, value: /health, cost: 0}]
descriptors: [{key: a, rate_limit: {unit: hour, requests_per_unit: 12}}]`, func(s story) {
		s.passes(20, 20, "a=1 account=internal")
		s.passes(2, 3, "a=1 endpoint=/search")
		s.passes(2, 3, "a=1 endpoint=/search", cost(1))
		s.passes(3, 3, "a=1 endpoint=/health")
	})
}

func TestMalformedCallsAreInvalid(t *testing.T) {
	s := newWorld(noon).embedded().start(t, "")
	for want, change := range map[invalid.Error]func(*Call){
		"the domain must not be empty":                                                         func(c *Call) { c.Domain = "" },
		"the list of descriptors must not be empty":                                            func(c *Call) { c.Items = nil },
		"a call has at most 1000 descriptors":                                                  func(c *Call) { c.Items = make([]Item, 1001) },
		"descriptor 1 has an entry with an empty key":                                          func(c *Call) { c.Items[0].Descriptor[0].Key = "" },
		"the limit of descriptor 1: its unit must be SECOND, MINUTE, HOUR, DAY, MONTH or YEAR": func(c *Call) { c.Items[0].Override = &Override{} },
	} {
		rig.Expect(t, "error", s.Decide(t.Context(), s.call("a=1", change), new(Verdict)), error(want))
	}
}

func TestAFixedWindowRecordsAllThatPassedOrWasReported(t *testing.T) {
	tell(t, `descriptors:
  - {key: soft, rate_limit: {unit: hour, requests_per_unit: 10, on_exceed: warn}}
  - {key: shadow, shadow_mode: true, rate_limit: {unit: hour, requests_per_unit: 10}}
  - {key: challenge, rate_limit: {unit: hour, requests_per_unit: 10, penalty: {action: challenge}}}
  - {key: spend, rate_limit: {unit: month, requests_per_unit: 5}}`, func(s story) {
		for _, text := range []string{"soft=1", "shadow=1", "challenge=1"} {
			s.passes(50, 50, text)
			s.uses(50, text)
		}
		s.ask("spend=1", reported(20))
		s.uses(20, "spend=1")
	})
}
