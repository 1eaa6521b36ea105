package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/rig"
)

// upstream answers with the challenge header that reached it, and says that it used 700 tokens.
func upstream(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Tokens", "700")
		fmt.Fprint(w, "challenge:", r.Header.Get("X-RateLimit-Challenge"))
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// envoy runs the shipped config, but waits long for a decision and never lets an error through.
func envoy(t *testing.T, daemons []string, edits ...string) *rig.Gateway {
	g := rig.StartEnvoy(t, daemons, append(edits,
		"timeout: 0.02s", "timeout: 30s\n                      failure_mode_deny: true", "timeout: 1s", "timeout: 30s",
		"port_value: 10001}}} # your", "port_value: "+rig.Port(upstream(t))+"}}} # your")...)
	watch(t, g.Process)
	return g
}

func nginx(t *testing.T, d *rig.Daemon) *rig.Gateway {
	return rig.StartNginx(t, d.HTTP, "127.0.0.1:10001; } # your", upstream(t)+"; } # your", "error_page 502 504 = @pass;", "")
}

var demoToken = []string{"Authorization", "Bearer demo-1"}

// example is config/example.yaml with windows that outlast a test.
func example(t *testing.T) string {
	return rulesFile(t, strings.NewReplacer("unit: minute", forever, "unit: day", forever).Replace(rig.Read(t, "config/example.yaml")))
}

func count(calls int, code int, call func(i int) answer) int {
	return inParallel(calls, func(i int) bool { return call(i).code == code })
}

func TestTheShippedConfigsLimitThroughEnvoyAndNginx(t *testing.T) {
	for name, start := range map[string]func(t *testing.T, a, b *rig.Daemon) *rig.Gateway{
		"envoy": func(t *testing.T, a, b *rig.Daemon) *rig.Gateway { return envoy(t, []string{a.GRPC, b.GRPC}) },
		"nginx": func(t *testing.T, a, _ *rig.Daemon) *rig.Gateway { return nginx(t, a) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			args := shared(example(t))
			a := serve(t, args...)
			g := start(t, a, serve(t, args...))
			for left := 4; left >= 0; left-- {
				got := fetch(t, g.Addr+"//v1/exports/"+strconv.Itoa(left)+"?a=b", "", demoToken...)
				expect(t, "answer", fmt.Sprint(got.code, got.header["X-Ratelimit-Limit"], got.header["X-Ratelimit-Remaining"]), fmt.Sprintf("200 [5] [%d]", left))
			}
			denial := fetch(t, g.Addr+"/v1/exports", "", demoToken...)
			expect(t, "denial", fmt.Sprint(denial.code, denial.header["X-Ratelimit-Remaining"], denial.header["Content-Type"]), "429 [0] [application/problem+json]")
			retry, _ := strconv.ParseInt(denial.header.Get("Retry-After"), 10, 64)
			reset, _ := strconv.ParseInt(denial.header.Get("X-RateLimit-Reset"), 10, 64)
			expect(t, "the reset is the retry", retry > 3649*86400 && time.Since(time.Unix(reset-retry, 0)).Abs() < time.Minute, true)
			if name == "envoy" {
				holds(t, denial.body, `"limit":"exports"`, "https://example.com/docs/limits")
			}
			fetch(t, g.Addr+"/v1/search", "body", demoToken...)
			cli(t, a, "usage api account=demo", 0, "days 10 990")
			cli(t, a, "usage api account=demo,access=write", 0, "days 5 9995")

			// No header of the client's gains it anything, or causes an error.
			for _, agent := range []string{"", "\xff\xfe" + strings.Repeat("x", 4000)} {
				expect(t, "passed with one User-Agent", count(30, 200, func(i int) answer {
					return fetch(t, g.Addr, "", "User-Agent", agent, "X-Account-Id", strconv.Itoa(i), "X-Forwarded-For", "10.0.0."+strconv.Itoa(i))
				}), 20)
			}
			expect(t, "passed with a new one each time", count(50, 200, func(i int) answer { return fetch(t, g.Addr, "", "User-Agent", strconv.Itoa(i)) }), 20)
		})
	}
}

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

const firmAndGentle = `domain: api
exempt: [{key: remote_address, cidr: 10.0.0.0/8}]
descriptors:
  - key: remote_address
    rate_limit: {unit: second, unit_multiplier: 2, requests_per_unit: 3, algorithm: sliding_log, penalty: {for: 1h}}
  - key: account
    descriptors:
      - {key: endpoint, value: /login, rate_limit: {name: guessed-at, FOREVER, requests_per_unit: 1, penalty: {action: challenge}}}
      - {key: endpoint, value: /hook, rate_limit: {unit: second, requests_per_unit: 10, burst: 1, algorithm: token_bucket, on_exceed: delay, max_delay: 10s}}
http:
  trusted_proxies: [127.0.0.1]
  descriptors:
    - entries: [{key: account, header: x-account-id}, {key: endpoint, from: path}]
    - {entries: [{key: remote_address, from: address}], unless: account}
`

func TestBansChallengesAndDelaysThroughEnvoyAndNginx(t *testing.T) {
	for name, start := range map[string]func(*testing.T, *rig.Daemon) *rig.Gateway{
		"envoy": func(t *testing.T, d *rig.Daemon) *rig.Gateway { return envoy(t, []string{d.GRPC}) }, "nginx": nginx,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			args := shared(rulesFile(t, firmAndGentle))
			d := serve(t, args...)
			g := start(t, d)
			for _, want := range []string{"challenge:", "challenge:guessed-at"} {
				expect(t, "what the upstream saw", fetch(t, g.Addr+"/login", "", demoToken...).body, want)
			}

			started := time.Now()
			expect(t, "webhooks delivered", count(16, 200, func(int) answer { return fetch(t, g.Addr+"/hook", "", demoToken...) }), 16)
			expect(t, "smoothed to ten a second", time.Since(started) >= 1400*time.Millisecond, true)

			spoofed := func() int { return fetch(t, g.Addr, "", "X-Forwarded-For", "10.1.2.3").code }
			rig.Eventually(t, "a spoofer is banned", func() bool { return spoofed() == 429 })
			d.Stop(syscall.SIGINT)
			d.Serve(t, binary, []string{raceOptions}, args...)
			rig.Eventually(t, "the window has passed", func() bool { return strings.Contains(cli(t, d, "usage api remote_address=127.0.0.2", 0), " 0     3") })
			expect(t, "after a restart", spoofed(), 429)
			cli(t, d, "ban list", 0, "remote_address=127.0.0.2 banned until")
			cli(t, d, "ban clear api remote_address=127.0.0.2", 0)
			expect(t, "after the ban is cleared", spoofed(), 200)
			cli(t, d, "ban add api remote_address=127.0.0.2 --for 5m", 0)
			expect(t, "after one is added", spoofed(), 429)
		})
	}
}

func TestACallIsDeniedRatherThanHeldPastEnvoysTimeout(t *testing.T) {
	t.Parallel()
	d := serve(t, "--rules", rulesFile(t, strings.Replace(firmAndGentle, "unit: second, requests_per_unit: 10, burst: 1, algorithm: token_bucket, on_exceed: delay, max_delay: 10s",
		"unit: minute, requests_per_unit: 1, algorithm: token_bucket, on_exceed: delay, max_delay: 60s", 1)))
	g := rig.StartEnvoy(t, []string{d.GRPC}, "timeout: 0.02s", "timeout: 15s")
	expect(t, "denied", count(3, 429, func(int) answer { return fetch(t, g.Addr+"/hook", "", demoToken...) }), 2)
}

func TestARollingRestartFailsNoCall(t *testing.T) {
	t.Parallel()
	args := append(shared(rulesFile(t, "domain: api\ndescriptors: [{key: account, rate_limit: {FOREVER, requests_per_unit: 1000000}}]")), "--drain", "4s")
	daemons := []*rig.Daemon{serve(t, args...), serve(t, args...)}
	g := envoy(t, []string{daemons[0].GRPC, daemons[1].GRPC})
	var stopping atomic.Bool
	var calls atomic.Int64
	failures := make(chan int)
	go func() {
		failures <- inParallel(4, func(int) (failed bool) {
			for ; !stopping.Load() && !failed; time.Sleep(10 * time.Millisecond) {
				calls.Add(1)
				failed = fetch(t, g.Addr, "", demoToken...).code != 200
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
