package e2e

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	cachev3 "github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	resourcev3 "github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	serverv3 "github.com/envoyproxy/go-control-plane/pkg/server/v3"
	configv3 "github.com/envoyproxy/go-control-plane/ratelimit/config/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/ratelimitd/ratelimitd/internal/certs"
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
	d.Process = rig.Start(t, command)
	watch(t, d.Process)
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
	statsd, err := net.Listen("tcp", rig.Addr(t))
	rig.Check(t, err)
	defer statsd.Close()
	var pushed rig.Log
	go func() {
		for conn, err := statsd.Accept(); err == nil; conn, err = statsd.Accept() {
			_, _ = io.Copy(&pushed, conn)
		}
	}()
	sentinel := rig.StartSentinel(t)
	d := dropIn(t, "REDIS_TYPE=SENTINEL REDIS_URL=main,"+sentinel.Sentinel.Addr+" REDIS_POOL_SIZE=4 CACHE_KEY_PREFIX=mine: LOG_FORMAT=json"+
		" SHADOW_MODE=true LIMIT_RESPONSE_HEADERS_ENABLED=true LIMIT_REMAINING_HEADER=X-Left RESPONSE_DYNAMIC_METADATA=true"+
		" STATS_FLUSH_INTERVAL=50ms EXTRA_TAGS=zone:a STATSD_HOST=127.0.0.1 STATSD_PORT="+rig.Port(statsd.Addr().String())+runtimeRoot(t, byAddress))
	got := fetch(t, d.HTTP+"/json", `{"domain":"api","hitsAddend":7,"descriptors":[{"entries":[{"key":"remote_address","value":"1.2.3.4"}]}]}`)
	holds(t, fmt.Sprint(got), "{200 ", "X-Left:[0]", "OVER_LIMIT", "remote_address=1.2.3.4")
	expect(t, "a large cost is recorded under the prefix", sentinel.Primary.Says(t, "mine:rl:{", "keys", "*}????????????????????*"), true)
	rig.Eventually(t, "StatsD has the counts", func() bool { return strings.Contains(pushed.String(), "response_time") })
	const rule = "ratelimit.service.rate_limit.api.remote_address."
	holds(t, pushed.String(), rule+"total_hits.__zone=a:7|c", rule+"over_limit.__zone=a:2|c", rule+"near_limit.__zone=a:1|c", "global_shadow_mode.__zone=a:1|c")
	holds(t, d.Output.String(), `"@message":"these settings have no effect`, "REDIS_POOL_SIZE")

	for env, want := range map[string]string{"BACKEND_TYPE=memcache": "BACKEND_TYPE=memcache is not supported", "SHADOW_MODE=maybe": "SHADOW_MODE must be true or false"} {
		_, command := asRatelimit(t, env)
		output, err := command.CombinedOutput()
		holds(t, fmt.Sprint(err, " ", string(output)), "exit status 2", want)
	}
}

// controller is an ADS server, as Envoy Gateway runs one.
type controller struct {
	*grpc.Server
	cache cachev3.SnapshotCache
	last  atomic.Pointer[discoveryv3.DiscoveryRequest]
}

func startController(t *testing.T, addr string, files certs.Files) *controller {
	config, err := files.Server(tls.RequireAndVerifyClientCert)
	rig.Check(t, err)
	c := &controller{Server: grpc.NewServer(grpc.Creds(credentials.NewTLS(config))), cache: cachev3.NewSnapshotCache(false, cachev3.IDHash{}, nil)}
	discoveryv3.RegisterAggregatedDiscoveryServiceServer(c, serverv3.NewServer(context.Background(), c.cache, serverv3.CallbackFuncs{
		StreamRequestFunc: func(_ int64, request *discoveryv3.DiscoveryRequest) error {
			c.last.Store(&discoveryv3.DiscoveryRequest{VersionInfo: request.GetVersionInfo(), ErrorDetail: request.GetErrorDetail()})
			return nil
		},
	}))
	listener, err := net.Listen("tcp", addr)
	rig.Check(t, err)
	go func() { _ = c.Serve(listener) }()
	t.Cleanup(c.Stop)
	return c
}

// send waits for the ACK or the NACK, and returns the latter's message.
func (c *controller) send(t *testing.T, version string, limit int, unit string) string {
	var config configv3.RateLimitConfig
	rig.Check(t, protojson.Unmarshal(fmt.Appendf(nil, `{"name":"default/eg/http","domain":"api","descriptors":[
		{"key":"httproute/default/r/rule/0/match/0/*","value":"httproute/default/r/rule/0/match/0/*","descriptors":[
			{"key":"remote_address","quota_mode":true,"metadata":{"backend":"a"},"rate_limit":{"unit":%q,"requests_per_unit":%d}}]}]}`, unit, limit), &config))
	snapshot, err := cachev3.NewSnapshot(version, map[resourcev3.Type][]types.Resource{resourcev3.RateLimitConfigType: {&config}})
	rig.Check(t, err)
	rig.Check(t, c.cache.SetSnapshot(t.Context(), "envoy-ratelimit", snapshot))
	rig.Eventually(t, "the rules are answered", func() bool { return c.last.Load().GetVersionInfo() == version || c.last.Load().GetErrorDetail() != nil })
	return c.last.Load().GetErrorDetail().GetMessage()
}

func TestEnvoyGatewaysEnvironment(t *testing.T) {
	t.Parallel()
	ca, xds, metrics := rig.NewAuthority(t), rig.Addr(t), rig.Addr(t)
	own, proxy := ca.Issue(t, "envoy-ratelimit"), ca.Issue(t, "envoy")
	d := dropIn(t, `RUNTIME_ROOT=/data RUNTIME_SUBDIRECTORY=ratelimit RUNTIME_IGNOREDOTFILES=true RUNTIME_WATCH_ROOT=false LOG_LEVEL=info USE_STATSD=false
		CONFIG_TYPE=GRPC_XDS_SOTW CONFIG_GRPC_XDS_SERVER_URL=`+xds+` CONFIG_GRPC_XDS_NODE_ID=envoy-ratelimit FORCE_START_WITHOUT_INITIAL_CONFIG=true
		CONFIG_GRPC_XDS_SERVER_USE_TLS=true CONFIG_GRPC_XDS_CLIENT_TLS_CERT=`+own.Cert+` CONFIG_GRPC_XDS_CLIENT_TLS_KEY=`+own.Key+` CONFIG_GRPC_XDS_SERVER_TLS_CACERT=`+ca.File+`
		GRPC_SERVER_USE_TLS=true GRPC_SERVER_TLS_CERT=`+own.Cert+` GRPC_SERVER_TLS_KEY=`+own.Key+` GRPC_SERVER_TLS_CA_CERT=`+ca.File+`
		REDIS_SOCKET_TYPE=tcp REDIS_URL=`+rig.StartRedis(t).Addr+` USE_PROMETHEUS=true PROMETHEUS_ADDR=`+metrics+` PROMETHEUS_MAPPER_YAML=/etc/statsd-exporter/conf.yaml`)
	c := startController(t, xds, ca.Issue(t, "envoy-gateway"))
	expect(t, "NACK", c.send(t, "1", 2, "YEAR"), "")

	const route = "httproute/default/r/rule/0/match/0/*"
	g := envoy(t, []string{d.GRPC},
		"      type: STATIC", `      transport_socket:
        name: tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
          common_tls_context:
            tls_certificates: [{certificate_chain: {filename: `+proxy.Cert+`}, private_key: {filename: `+proxy.Key+`}}]
            validation_context: {trusted_ca: {filename: `+ca.File+`}}
      type: STATIC`,
		"domain: api\n", "domain: api\n                      enable_x_ratelimit_headers: DRAFT_VERSION_03\n",
		"- remote_address: {}", `- generic_key: {descriptor_key: "`+route+`", descriptor_value: "`+route+`"}`+"\n                                  - remote_address: {}")
	next := func(want string) {
		t.Helper()
		got := fetch(t, g.Addr, "")
		expect(t, "answer", fmt.Sprint(got.code, got.header["X-Ratelimit-Remaining"]), want)
	}
	next("200 [1]")
	holds(t, c.send(t, "2", 9, "UNKNOWN"), "unit is missing")
	expect(t, "the version that a NACK carries", c.last.Load().GetVersionInfo(), "1")
	next("200 [0]")
	next("429 [0]")

	c.Stop() // a new controller counts its versions from the start
	expect(t, "NACK", startController(t, xds, ca.Issue(t, "envoy-gateway")).send(t, "1", 4, "YEAR"), "")
	next("200 [1]")
	labels := `{domain="api",key1="` + route + "_" + route + `",key2="remote_address"} `
	holds(t, fetch(t, metrics+"/metrics", "").body, "ratelimit_service_rate_limit_total_hits"+labels+"4", "ratelimit_service_rate_limit_over_limit"+labels+"1",
		`ratelimit_service_response_time_seconds_count{grpc_method="ShouldRateLimit"} 4`, "ratelimit_service_config_load_error 1")

	native := serve(t, "--xds", xds, "--xds-node-id", "envoy-ratelimit", "--xds-ca", ca.File, "--xds-cert", own.Cert, "--xds-key", own.Key)
	rig.Eventually(t, "serve has the rules too", func() bool { return fetch(t, native.HTTP+"/readyz", "").code == 200 })
	cli(t, native, "rules", 0, "4 per year")
}
