package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/ratelimitd/ratelimitd/internal/rig"
)

// asRatelimit runs the binary under the incumbent's name. Admin is its debug port.
func asRatelimit(t *testing.T, env string) (*rig.Daemon, *exec.Cmd) {
	d, link := rig.NewDaemon(t), filepath.Join(t.TempDir(), "ratelimit")
	rig.Check(t, os.Symlink(binary, link))
	command := exec.CommandContext(t.Context(), link)
	command.Env = append(strings.Fields(env), raceOptions, "HOST=127.0.0.1", "GRPC_HOST=127.0.0.1", "DEBUG_HOST=127.0.0.1",
		"PORT="+rig.Port(d.HTTP), "GRPC_PORT="+rig.Port(d.GRPC), "DEBUG_PORT="+rig.Port(d.Admin))
	return d, command
}

func dropIn(t *testing.T, env string) *rig.Daemon {
	d, command := asRatelimit(t, env)
	return startDropIn(t, d, command)
}

func startDropIn(t *testing.T, d *rig.Daemon, command *exec.Cmd) *rig.Daemon {
	d.Process = rig.Start(t, command)
	watch(t, d.Process)
	d.AwaitListening(t, d.HTTP)
	rig.Eventually(t, "it is healthy", func() bool { return fetch(t, d.HTTP+"/healthcheck", "").body == "OK" })
	return d
}

// runtimeRoot mounts the rules as Kubernetes does.
func runtimeRoot(t *testing.T, rules string) string {
	root := t.TempDir()
	config := filepath.Join(root, "ratelimit", "config")
	rig.Check(t, os.MkdirAll(filepath.Join(config, "..data"), 0o700))
	rig.Check(t, os.WriteFile(filepath.Join(config, "..data", "config.yaml"), []byte(rules), 0o600))
	rig.Check(t, os.Symlink("..data/config.yaml", filepath.Join(config, "config.yaml")))
	return " RUNTIME_ROOT=" + root + " RUNTIME_SUBDIRECTORY=ratelimit RUNTIME_WATCH_ROOT=false RUNTIME_IGNOREDOTFILES=true "
}

// plainRedis is the environment for a Redis of the test's own, and no StatsD.
func plainRedis(t *testing.T) string {
	return " USE_STATSD=false REDIS_SOCKET_TYPE=tcp REDIS_URL=" + rig.StartRedis(t).Addr + " "
}

// limitOf is the amount of the limit that applies to a call of one descriptor, or 0. The call is charged.
func limitOf(t *testing.T, d *rig.Daemon, call string) uint32 {
	t.Helper()
	return firstStatus(t, d, call).GetCurrentLimit().GetRequestsPerUnit()
}

func firstStatus(t *testing.T, d *rig.Daemon, call string) *rlsv3.RateLimitResponse_DescriptorStatus {
	t.Helper()
	response, err := ask(t.Context(), dial(t, d.GRPC), call)
	rig.Check(t, err)
	return response.GetStatuses()[0]
}

func awaitTexts(t *testing.T, log *rig.Log, texts ...string) {
	t.Helper()
	for _, text := range texts {
		rig.Eventually(t, "there is "+text, func() bool { return strings.Contains(log.String(), text) })
	}
}

var byAddress = "domain: api\ndescriptors: [{key: remote_address, rate_limit: {" + forever + ", requests_per_unit: 5, detailed_metric: true}}]"

func TestIstiosEnvironment(t *testing.T) {
	t.Parallel()
	redis := rig.StartRedis(t)
	d := dropIn(t, "LOG_LEVEL=debug REDIS_SOCKET_TYPE=tcp USE_STATSD=false REDIS_URL="+redis.Addr+runtimeRoot(t, byAddress))
	g := envoy(t, []string{d.GRPC})
	for i := range 7 {
		got := fetch(t, g.Addr, "")
		expect(t, "passed", got.code == 200, i < 5)
		lacks(t, fmt.Sprint(got.header, got.body), "Ratelimit-")
	}
	health, err := healthpb.NewHealthClient(dial(t, d.GRPC)).Check(t.Context(), &healthpb.HealthCheckRequest{Service: "ratelimit"})
	rig.Check(t, err)
	expect(t, "health", health.GetStatus(), healthpb.HealthCheckResponse_SERVING)
	holds(t, fetch(t, d.Admin+"/rlconfig", "").body, "api.remote_address: unit=DAY requests_per_unit=5, shadow_mode: false, quota_mode: false\n")
	holds(t, d.Output.String(), "detailed_metric has no effect in a rate_limit")
	expect(t, "the admin API on the debug port", fetch(t, d.Admin+"/v1/admin/usage/reset", "{}").code, 404)

	redis.Stop(syscall.SIGKILL)
	rig.Eventually(t, "failure_mode_deny decides", func() bool { return fetch(t, g.Addr, "").code == 500 })
	expect(t, "healthy without Redis", fetch(t, d.HTTP+"/healthcheck", "").code, 200)
}

func TestTheIncumbentsOtherSettings(t *testing.T) {
	t.Parallel()
	statsd, pushed := listenForStatsD(t)
	sentinel := rig.StartSentinel(t)
	d := dropIn(t, "REDIS_TYPE=SENTINEL REDIS_URL=main,"+sentinel.Sentinel.Addr+" REDIS_POOL_SIZE=4 CACHE_KEY_PREFIX=mine: LOG_FORMAT=json"+
		" SHADOW_MODE=true LIMIT_RESPONSE_HEADERS_ENABLED=true LIMIT_REMAINING_HEADER=X-Left RESPONSE_DYNAMIC_METADATA=true"+
		" STATS_FLUSH_INTERVAL=50ms EXTRA_TAGS=zone:a STATSD_HOST=127.0.0.1 STATSD_PORT="+rig.Port(statsd)+runtimeRoot(t, byAddress))
	got := fetch(t, d.HTTP+"/json", `{"domain":"api","hitsAddend":7,"descriptors":[{"entries":[{"key":"remote_address","value":"1.2.3.4"}]}]}`)
	holds(t, fmt.Sprint(got), "{200 ", "X-Left:[0]", "OVER_LIMIT", "remote_address=1.2.3.4")
	expect(t, "a large cost is recorded under the prefix", sentinel.Primary.Says(t, "mine:rl:{", "keys", "*}????????????????????*"), true)
	const rule = "ratelimit.service.rate_limit.api.remote_address."
	awaitTexts(t, pushed, "ratelimit_server.ShouldRateLimit.response_time.__zone=a:",
		rule+"total_hits.__zone=a:7|c", rule+"over_limit.__zone=a:2|c", rule+"near_limit.__zone=a:1|c", "global_shadow_mode.__zone=a:1|c")
	holds(t, d.Output.String(), `"@message":"these settings have no effect`, "REDIS_POOL_SIZE")

	for env, want := range map[string]string{
		"BACKEND_TYPE=memcache":                         "BACKEND_TYPE=memcache is not supported",
		"SHADOW_MODE=maybe":                             "SHADOW_MODE must be true or false",
		"USE_STATSD=true STATSD_PORT=tcp://127.0.0.1:1": "STATSD_PORT must be a whole number",
		"RUNTIME_ROOT=" + t.TempDir():                   "has no rules",
	} {
		_, command := asRatelimit(t, plainRedis(t)+env)
		output, err := command.CombinedOutput()
		holds(t, fmt.Sprint(err, " ", string(output)), "exit status 2", want)
	}
}

// writeDomain writes a file whose domain allows that many calls a year.
func writeDomain(t *testing.T, path, domain string, limit int) {
	rig.Check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	text := fmt.Sprintf("domain: %s\ndescriptors: [{key: a, rate_limit: {unit: year, requests_per_unit: %d}}]", domain, limit)
	rig.Check(t, os.WriteFile(path, []byte(text), 0o600))
}

func TestRulesBesideTheAppDirectory(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	folder := filepath.Join(root, "ratelimit")
	writeDomain(t, folder+"/config.yaml", "first", 1)
	writeDomain(t, folder+"/config.d/more", "nested", 2)
	writeDomain(t, folder+"/configuration.yaml", "unrelated", 3)
	rig.Check(t, os.Symlink("nowhere", folder+"/dangling"))
	env := plainRedis(t) + "RUNTIME_SUBDIRECTORY=ratelimit RUNTIME_ROOT=" + root
	d := dropIn(t, env)
	expect(t, "config.yaml", limitOf(t, d, "first a=1"), 1)
	expect(t, "config.d", limitOf(t, d, "nested a=1"), 2)
	expect(t, "another name", limitOf(t, d, "unrelated a=1"), 0)

	loaded := func() string { return fetch(t, d.Admin+"/rlconfig", "").body }
	writeDomain(t, folder+"/config.yaml", "edited", 4)
	rig.Eventually(t, "an edit is loaded", func() bool { return strings.Contains(loaded(), "edited.a") })
	writeDomain(t, folder+"/config/new.yaml", "added", 5)
	rig.Eventually(t, "a new folder is loaded", func() bool { return strings.Contains(loaded(), "added.a") })
	rig.Check(t, os.RemoveAll(folder+"/config.d"))
	rig.Eventually(t, "a removed folder is dropped", func() bool { return !strings.Contains(loaded(), "nested.a") })
	holds(t, loaded(), "edited.a", "added.a")

	d = dropIn(t, env+" RUNTIME_WATCH_ROOT=false")
	holds(t, loaded(), "added.a")
	lacks(t, loaded(), "edited.a")
}

func TestRulesFollowASwapOfTheRoot(t *testing.T) {
	t.Parallel()
	releases := t.TempDir()
	writeDomain(t, releases+"/1/ratelimit/config.yaml", "api", 1)
	writeDomain(t, releases+"/2/ratelimit/config/api.yaml", "api", 2)
	rig.Check(t, os.Symlink("1", releases+"/current"))
	d := dropIn(t, plainRedis(t)+"RUNTIME_SUBDIRECTORY=ratelimit RUNTIME_ROOT="+releases+"/current")
	expect(t, "limit", limitOf(t, d, "api a=1"), 1)

	rig.Check(t, os.Symlink("2", releases+"/next"))
	rig.Check(t, os.Rename(releases+"/next", releases+"/current"))
	rig.Eventually(t, "the next release is loaded", func() bool { return strings.Contains(fetch(t, d.Admin+"/rlconfig", "").body, "requests_per_unit=2") })
}
