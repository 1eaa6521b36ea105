package limiter

import (
	"encoding/json"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/rig"
	"github.com/ratelimitd/ratelimitd/internal/rules"
)

// testdata/v1 is what the release with version 1 of the formats wrote. Users have
// the like of it in their Redis servers, so these files must never be changed.
func golden(t rig.T, name string) string {
	return strings.TrimSpace(rig.Read(t, "internal/limiter/testdata/v1/"+name))
}

func TestVersion1OfCountersRecordsReceiptsAndReservationsIsRead(t *testing.T) {
	var dump struct {
		Written time.Time
		Strings map[string][]byte
		Sets    map[string][]string
	}
	rig.Check(t, json.Unmarshal([]byte(golden(t, "redis.json")), &dump))
	server := rig.StartRedis(t)
	for key, value := range dump.Strings {
		server.Do(t, "set", key, value)
	}
	for key, members := range dump.Sets {
		rig.Check(t, server.Client.SAdd(t.Context(), key, members).Err())
	}
	s := newWorld(dump.Written).onRedis(t, server.URL(), "rl:").start(t, "")
	s.domain = "golden"
	set, err := rules.Parse(rules.Options{Secrets: secrets}, "rules.yaml", []byte(golden(t, "rules.yaml")))
	rig.Check(t, err)
	s.Accounts.SetRules(set)

	for _, key := range []string{"sliding_window", "sliding_log", "token_bucket", "decaying_window", "adaptive"} {
		rig.Expect(t, key, math.Round(s.ask(key + "=a").Checks[0].Used), 7)
	}
	rig.Expect(t, "a plan", s.capacities("account=acme"), "7/1000")
	rig.Expect(t, "its anchor day", (s.usage("account=acme").Checks[0].Reset + s.Accounts.Store.Now()).Time().Day(), 15)
	rig.Expect(t, "a top-up", s.capacities("account=globex"), "7/1500")
	rig.Expect(t, "an override by id, which holds for both limits", s.capacities("account=acme,token=s3cret"), "7/70 7/70")
	rig.Expect(t, "a ban", s.ask("remote_address=203.0.113.9").Outcome(), Banned)
	rig.Expect(t, "a request id", s.ask("account=initech", cost(5), id("r-1")).Repeated, true)

	rig.Expect(t, "before settling", s.capacities("job=a"), "400/1000 1/2")
	rig.Expect(t, "a settled reservation", s.settle(golden(t, "settled.reservation"), 0).Repeated, true)
	rig.Expect(t, "an open one", s.settle(golden(t, "open.reservation"), 50), Settlement{})
	rig.Expect(t, "the same again", s.settle(golden(t, "open.reservation"), 50).Repeated, true)
	rig.Expect(t, "after settling", s.capacities("job=a"), "150/1000 0/2")
}
