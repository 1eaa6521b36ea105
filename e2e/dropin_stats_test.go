package e2e

import (
	"io"
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/ratelimitd/ratelimitd/internal/rig"
)

// listenForStatsD collects what is sent to a new TCP address.
func listenForStatsD(t *testing.T) (addr string, received *rig.Log) {
	listener, err := net.Listen("tcp", rig.Addr(t))
	rig.Check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	received = new(rig.Log)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = io.Copy(received, conn)
		}
	}()
	return listener.Addr().String(), received
}

// listenForDatagrams is listenForStatsD over UDP.
func listenForDatagrams(t *testing.T) (addr string, received *rig.Log) {
	conn, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	rig.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	received = new(rig.Log)
	go func() { _, _ = io.Copy(received, conn) }()
	return conn.LocalAddr().String(), received
}

const rulesWithDots = `domain: api
descriptors:
  - {key: remote_address, value: 10.0.0.1, rate_limit: &limit {unit: year, requests_per_unit: 5}}
  - {key: request.host, value: "a.example:80", rate_limit: *limit}
  - {key: user, detailed_metric: true, rate_limit: *limit}
`

func TestStatisticsHaveTheIncumbentsNamesAndLabels(t *testing.T) {
	t.Parallel()
	metrics := rig.Addr(t)
	d := dropIn(t, plainRedis(t)+"USE_PROMETHEUS=true PROMETHEUS_ADDR="+metrics+runtimeRoot(t, rulesWithDots))
	for _, call := range []string{
		"api remote_address=10.0.0.1", "api request.host=a.example:80", "api user=", "api user=ann.lee", "api user=ann.roe.x", "api user=ann.roe.y",
		"api user=" + strings.Repeat("x", 2000), "api user=a\x01b", "other a=b",
	} {
		firstStatus(t, d, call)
	}
	const statistic = "ratelimit.service.rate_limit."
	holds(t, fetch(t, d.Admin+"/stats", "").body, statistic+"api.remote_address_10_0_0_1.total_hits: 1", statistic+"api.request.host_a.example_80.total_hits: 1",
		statistic+"api.user_.total_hits: 1", statistic+"api.user.total_hits: 1", statistic+"api.user_a\uFFFDb.total_hits: 1", statistic+"other.domain_not_found: 1")
	const hits = "ratelimit_service_rate_limit_total_hits"
	holds(t, fetch(t, metrics+"/metrics", "").body, hits+`{domain="api",key1="remote_address_10_0_0_1"} 1`, hits+`{domain="api",key1="request",key2="host_a"} 1`,
		hits+`{domain="api",key1="user_ann",key2="lee"} 1`, hits+`{domain="api",key1="user_ann",key2="roe"} 2`,
		`ratelimit_service_total_requests{grpc_method="ShouldRateLimit"} 9`, `ratelimit_service_should_rate_limit_error{err_type="redis_error"} 0`)
}

func TestAMapperFileNamesTheSeries(t *testing.T) {
	t.Parallel()
	// Envoy Gateway's file has timer_type, which the mapper's later releases refuse.
	mapping := rig.Write(t, "conf.yaml", `mappings:
  - {match: "ratelimit.service.rate_limit.*.*.total_hits", name: hits, labels: {api: $1, rule: $2}}
  - {match: "ratelimit.service.rate_limit.*.*.near_limit", name: unwanted, action: drop}
  - {match: "ratelimit_server.*.response_time", name: latency, timer_type: histogram, buckets: [123456]}
`)
	metrics := rig.Addr(t)
	d := dropIn(t, plainRedis(t)+"USE_PROMETHEUS=true PROMETHEUS_ADDR="+metrics+" PROMETHEUS_MAPPER_YAML="+mapping+runtimeRoot(t, rulesWithDots))
	firstStatus(t, d, "api remote_address=10.0.0.1")
	page := fetch(t, metrics+"/metrics", "").body
	holds(t, page, `hits{api="api",rule="remote_address_10_0_0_1"} 1`, `latency_bucket{le="123456"} 1`, "ratelimit_service_rate_limit_api_remote_address_10_0_0_1_within_limit 1")
	lacks(t, page, "unwanted")
}

func TestDogStatsDGetsTagsAndMogrifiedNames(t *testing.T) {
	t.Parallel()
	agent, received := listenForDatagrams(t)
	d := dropIn(t, plainRedis(t)+"USE_DOG_STATSD=true STATSD_HOST=127.0.0.1 STATSD_PORT="+rig.Port(agent)+` STATS_FLUSH_INTERVAL=50ms EXTRA_TAGS=release:1.2,empty:
		USE_DOG_STATSD_MOGRIFIERS=hits DOG_STATSD_MOGRIFIER_HITS_PATTERN=^ratelimit\.service\.rate_limit\.(\w+)\.(\w+)\.(total_hits)$
		DOG_STATSD_MOGRIFIER_HITS_NAME=limits.$3 DOG_STATSD_MOGRIFIER_HITS_TAGS=domain:$1,rule:$2_$7`+runtimeRoot(t, rulesWithDots))
	firstStatus(t, d, "api user=ann")
	awaitTexts(t, received, "limits.total_hits:1|c|#release:1_2,domain:api,rule:user_ann_$7",
		"ratelimit.service.rate_limit.api.user_ann.within_limit:1|c|#release:1_2", "ratelimit_server.ShouldRateLimit.response_time:")
	lacks(t, d.Output.String(), "MOGRIFIER")
}

func TestStatsDGetsTheLastCountsAtShutdown(t *testing.T) {
	t.Parallel()
	server, received := listenForDatagrams(t)
	d := dropIn(t, plainRedis(t)+"USE_STATSD=true STATSD_PROTOCOL=udp STATSD_HOST=127.0.0.1 STATS_FLUSH_INTERVAL=1h STATSD_PORT="+rig.Port(server)+runtimeRoot(t, rulesWithDots))
	firstStatus(t, d, "api user=ann")
	expect(t, "exit code", d.Stop(syscall.SIGINT), 0)
	awaitTexts(t, received, "ratelimit.service.rate_limit.api.user_ann.total_hits:1|c\n")
}

func TestAnAbsentStatsDIsOneWarning(t *testing.T) {
	t.Parallel()
	d := dropIn(t, plainRedis(t)+"USE_STATSD=true STATSD_HOST=127.0.0.1 STATS_FLUSH_INTERVAL=10ms STATSD_PORT="+rig.Port(rig.Addr(t))+runtimeRoot(t, rulesWithDots))
	expect(t, "limit", limitOf(t, d, "api user=ann"), 5)
	awaitTexts(t, &d.Output, "set USE_STATSD=false")
	expect(t, "exit code", d.Stop(syscall.SIGINT), 0)
	expect(t, "warnings", strings.Count(d.Output.String(), "set USE_STATSD=false"), 1)
}
