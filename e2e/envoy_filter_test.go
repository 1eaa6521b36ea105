package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/rig"
)

func TestUsageIsChargedAfterTheResponse(t *testing.T) {
	t.Parallel()
	d := serve(t, shared(rulesFile(t, "domain: api\ndescriptors: [{key: budget, rate_limit: {FOREVER, requests_per_unit: 1000}}]"))...)
	g := envoy(t, []string{d.GRPC}, "- name: anonymous\n", `- name: anonymous
                          typed_per_filter_config:
                            envoy.filters.http.ratelimit:
                              "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimitPerRoute
                              rate_limits:
                                - {actions: [{generic_key: {descriptor_key: budget, descriptor_value: b}}], hits_addend: {number: 0}}
                                - {actions: [{generic_key: {descriptor_key: budget, descriptor_value: b}}], hits_addend: {format: "%RESP(x-tokens)%"}, apply_on_stream_done: true}
`)
	for _, used := range []string{`"700"`, `"1400"`} {
		expect(t, "status", fetch(t, g.Addr, "").code, 200)
		rig.Eventually(t, "the usage is booked", func() bool {
			return strings.Contains(fetch(t, d.Admin+"/v1/admin/usage/get", `{"domain":"api","entries":[{"key":"budget","value":"b"}]}`).body, used)
		})
	}
	expect(t, "status", fetch(t, g.Addr, "").code, 429)
}

func TestARollingRestartFailsNoCall(t *testing.T) {
	t.Parallel()
	t.Run("envoy", func(t *testing.T) { restartInTurn(t, envoyBetween, demoToken) })
	t.Run("istio's patches", func(t *testing.T) { restartInTurn(t, patchedEnvoyBetween, jwtLogin) })
}

// restartInTurn restarts two daemons, one after the other, under traffic through a gateway that fails closed.
func restartInTurn(t *testing.T, start func(t *testing.T, daemons []string, service string, edits []string) *rig.Gateway, login []string) {
	t.Parallel()
	args := append(shared(rulesFile(t, "domain: api\ndescriptors: [{key: account, rate_limit: {FOREVER, requests_per_unit: 1000000}}]")), "--drain", "4s")
	daemons := []*rig.Daemon{serve(t, args...), serve(t, args...)}
	g := start(t, []string{daemons[0].GRPC, daemons[1].GRPC}, upstream(t), slices.Concat(longEnvoyTimeouts, failureModeDeny))
	var stopping atomic.Bool
	var calls atomic.Int64
	failures := make(chan int)
	go func() {
		failures <- inParallel(4, func(int) (failed bool) {
			for ; !stopping.Load() && !failed; time.Sleep(10 * time.Millisecond) {
				calls.Add(1)
				failed = fetch(t, g.Addr, "", login...).code != 200
			}
			return failed
		})
	}()
	for _, d := range daemons {
		expect(t, "exit code", d.Stop(syscall.SIGTERM), 0)
		d.Serve(t, binary, []string{raceOptions}, args...)
		rig.Eventually(t, "it has calls again", func() bool { return !strings.Contains(fetch(t, d.HTTP+"/metrics", "").body, `verdict="allowed"} 0`) })
	}
	stopping.Store(true)
	expect(t, "failures", <-failures, 0)
	cli(t, daemons[0], "usage api account=demo", 0, fmt.Sprintf("days %d ", calls.Load()))
}

func TestReplayOfEnvoysLogAgreesWithWhatWasDecided(t *testing.T) {
	t.Parallel()
	rules := example(t)
	g := envoy(t, []string{serve(t, shared(rules)...).GRPC})
	denied := count(150, 429, func(i int) answer { return fetch(t, g.Addr, "", "User-Agent", strconv.Itoa(min(i%5, 1))) })
	rig.Eventually(t, "the log is written", func() bool { return strings.Count(g.Output.String(), `"GET / `) == 150 })
	var report struct{ Rules struct{ Denied int } }
	rig.Check(t, json.Unmarshal([]byte(cli(t, nil, "replay --json --rules "+rules+" "+rig.Write(t, "log", g.Output.String()), 0)), &report))
	expect(t, "denied, live and in replay", [2]int{denied, report.Rules.Denied}, [2]int{110, 110})
}
