package e2e

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	cachev3 "github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	resourcev3 "github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	serverv3 "github.com/envoyproxy/go-control-plane/pkg/server/v3"
	configv3 "github.com/envoyproxy/go-control-plane/ratelimit/config/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/ratelimitd/ratelimitd/internal/certs"
	"github.com/ratelimitd/ratelimitd/internal/rig"
)

// controller is an ADS server, as Envoy Gateway runs one.
type controller struct {
	*grpc.Server
	cache cachev3.SnapshotCache
	sent  atomic.Pointer[string] // the version of the latest response
	last  atomic.Pointer[feedAnswer]
}

// feedAnswer is an ACK or a NACK.
type feedAnswer struct {
	answers, accepted string // versions
	refusal           string
}

func startController(t *testing.T, addr string, files certs.Files) *controller {
	config, err := files.Server(tls.RequireAndVerifyClientCert)
	rig.Check(t, err)
	c := &controller{Server: grpc.NewServer(grpc.Creds(credentials.NewTLS(config))), cache: cachev3.NewSnapshotCache(false, cachev3.IDHash{}, nil)}
	discoveryv3.RegisterAggregatedDiscoveryServiceServer(c, serverv3.NewServer(context.Background(), c.cache, serverv3.CallbackFuncs{
		StreamRequestFunc: func(_ int64, request *discoveryv3.DiscoveryRequest) error {
			if request.GetResponseNonce() != "" {
				c.last.Store(&feedAnswer{answers: *c.sent.Load(), accepted: request.GetVersionInfo(), refusal: request.GetErrorDetail().GetMessage()})
			}
			return nil
		},
		StreamResponseFunc: func(_ context.Context, _ int64, _ *discoveryv3.DiscoveryRequest, response *discoveryv3.DiscoveryResponse) {
			c.sent.Store(new(response.GetVersionInfo()))
		},
	}))
	listener, err := net.Listen("tcp", addr)
	rig.Check(t, err)
	go func() { _ = c.Serve(listener) }()
	t.Cleanup(c.Stop)
	return c
}

// send is sendResources for one route with one limit.
func (c *controller) send(t *testing.T, version string, limit int, unit string) string {
	return c.sendResources(t, version, fmt.Sprintf(`{"name":"default/eg/http","domain":"api","descriptors":[
		{"key":"httproute/default/r/rule/0/match/0/*","value":"httproute/default/r/rule/0/match/0/*","descriptors":[
			{"key":"remote_address","quota_mode":true,"metadata":{"backend":"a"},"rate_limit":{"unit":%q,"requests_per_unit":%d}}]}]}`, unit, limit))
}

func (c *controller) offer(t *testing.T, version string, resources ...types.Resource) {
	snapshot, err := cachev3.NewSnapshot(version, map[resourcev3.Type][]types.Resource{resourcev3.RateLimitConfigType: resources})
	rig.Check(t, err)
	rig.Check(t, c.cache.SetSnapshot(t.Context(), "envoy-ratelimit", snapshot))
}

// sendResources waits for the ACK or the NACK, and returns the latter's message.
func (c *controller) sendResources(t *testing.T, version string, texts ...string) string {
	var resources []types.Resource
	for _, text := range texts {
		var config configv3.RateLimitConfig
		rig.Check(t, protojson.Unmarshal([]byte(text), &config))
		resources = append(resources, &config)
	}
	c.offer(t, version, resources...)
	var last *feedAnswer
	rig.Eventually(t, "the rules are answered", func() bool {
		last = c.last.Load()
		return last != nil && last.answers == version
	})
	return last.refusal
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
	expect(t, "the version that a NACK carries", c.last.Load().accepted, "1")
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

// fedPod is a daemon in drop-in mode, its controller, and the address of its metrics.
type fedPod struct {
	*rig.Daemon
	controller *controller
	metrics    string
}

// startFedPod trusts the controller by its CA file, unless env names another.
func startFedPod(t *testing.T, ca *rig.Authority, env string) fedPod {
	xds, metrics, own := rig.Addr(t), rig.Addr(t), ca.Issue(t, "envoy-ratelimit")
	c := startController(t, xds, ca.Issue(t, "envoy-gateway"))
	d := dropIn(t, plainRedis(t)+`CONFIG_TYPE=GRPC_XDS_SOTW CONFIG_GRPC_XDS_SERVER_URL=`+xds+` CONFIG_GRPC_XDS_NODE_ID=envoy-ratelimit
		FORCE_START_WITHOUT_INITIAL_CONFIG=true USE_PROMETHEUS=true PROMETHEUS_ADDR=`+metrics+` CONFIG_GRPC_XDS_SERVER_USE_TLS=true
		CONFIG_GRPC_XDS_CLIENT_TLS_CERT=`+own.Cert+` CONFIG_GRPC_XDS_CLIENT_TLS_KEY=`+own.Key+` CONFIG_GRPC_XDS_SERVER_TLS_CACERT=`+ca.File+" "+env)
	return fedPod{d, c, metrics + "/metrics"}
}

// These build a feed in the shape of Envoy Gateway's: a resource for a listener,
// a descriptor for each of its routes, and below that a chain for each rule.

func feedListener(routes ...string) string {
	return `{"name":"default/eg/http","domain":"default/eg/http","descriptors":[` + strings.Join(routes, ",") + `]}`
}

func feedRouteName(route string) string { return "httproute/default/" + route + "/rule/0/match/0/*" }

func feedRoute(route string, rules ...string) string {
	return fmt.Sprintf(`{"key":%q,"value":%[1]q,"descriptors":[%s]}`, feedRouteName(route), strings.Join(rules, ","))
}

func feedRuleForAll(limit int, unit string) string {
	return fmt.Sprintf(`{"key":"rule-0-match--1","value":"rule-0-match--1","rate_limit":{"unit":%q,"requests_per_unit":%d}}`, unit, limit)
}

func feedExactRule(cidr string, limit int) string {
	return fmt.Sprintf(`{"key":"masked_remote_address","value":%q,"rate_limit":{"unit":"YEAR","requests_per_unit":%d}}`, cidr, limit)
}

func feedDistinctRule(cidr string, limit int, isShadow bool) string {
	return fmt.Sprintf(`{"key":"masked_remote_address","value":%q,"shadow_mode":%t,"descriptors":[
		{"key":"remote_address","shadow_mode":%[2]t,"rate_limit":{"unit":"YEAR","requests_per_unit":%d}}]}`, cidr, isShadow, limit)
}

// routeCall is a call of the route with a descriptor for each of the rules' entries.
func routeCall(route string, entries ...string) string {
	call := "default/eg/http"
	for _, entry := range entries {
		call += " " + feedRouteName(route) + "=" + feedRouteName(route) + "," + entry
	}
	return call
}

const entryForAll = "rule-0-match--1=rule-0-match--1"

func TestADistinctAndAnExactRuleOnOneNetworkBothHold(t *testing.T) {
	t.Parallel()
	const cidr = "10.0.0.0/8"
	pod := startFedPod(t, rig.NewAuthority(t), "")
	expect(t, "NACK", pod.controller.sendResources(t, "1", feedListener(
		feedRoute("both", feedDistinctRule(cidr, 2, false), feedExactRule(cidr, 3)),
		feedRoute("trial", feedDistinctRule(cidr, 1, true), feedExactRule(cidr, 3)),
	)), "")
	conn := dial(t, pod.GRPC)
	passes := func(route string, clients ...string) (passed []bool) {
		for _, client := range clients {
			response, err := ask(t.Context(), conn, routeCall(route, "masked_remote_address="+cidr+",remote_address="+client, "masked_remote_address="+cidr))
			rig.Check(t, err)
			passed = append(passed, response.GetOverallCode() == rlsv3.RateLimitResponse_OK)
		}
		return passed
	}
	const a, b = "10.0.0.1", "10.0.0.2"
	expect(t, "each client's limit, then the network's", fmt.Sprint(passes("both", a, a, a, b, b)), "[true true false true false]")
	expect(t, "a shadow rule beside a live one", fmt.Sprint(passes("trial", a, a, a, a)), "[true true true false]")
}

func TestABadRuleInAFeedCostsOnlyItself(t *testing.T) {
	t.Parallel()
	pod := startFedPod(t, rig.NewAuthority(t), "")
	bad := feedRoute("bad", feedRuleForAll(1, "UNKNOWN"))
	health := func() int { return fetch(t, pod.HTTP+"/healthcheck", "").code }

	holds(t, pod.controller.sendResources(t, "1", feedListener(bad)), feedRouteName("bad"), "unit is missing")
	expect(t, "health while nothing is limited", health(), 500)

	holds(t, pod.controller.sendResources(t, "2", feedListener(bad, feedRoute("good", feedRuleForAll(7, "YEAR")))), feedRouteName("bad"))
	expect(t, "health", health(), 200)
	expect(t, "the other route's limit", limitOf(t, pod.Daemon, routeCall("good", entryForAll)), 7)
	awaitTexts(t, &pod.Output, feedRouteName("bad"))
	holds(t, fetch(t, pod.metrics, "").body, "ratelimitd_rules_current 0", `outcome="allowed",rule="`+feedRouteName("good")+`,rule-0-match--1"} 1`)

	expect(t, "NACK", pod.controller.sendResources(t, "3"), "")
	expect(t, "health with an empty feed", health(), 200)
	holds(t, pod.controller.sendResources(t, "4", feedListener(bad)), feedRouteName("bad"))
	expect(t, "health when the first rule to come is bad", health(), 500)
}

func TestAFeedThatIsTooLargeMakesANewPodUnhealthy(t *testing.T) {
	t.Parallel()
	pod := startFedPod(t, rig.NewAuthority(t), "")
	pod.controller.offer(t, "1", &configv3.RateLimitConfig{Name: "large", Domain: strings.Repeat("x", 17<<20)})
	rig.Eventually(t, "it is unhealthy", func() bool { return fetch(t, pod.HTTP+"/healthcheck", "").code == 500 })
	awaitTexts(t, &pod.Output, "too large")
}

func TestARoutesSeriesOutlastChangesToOtherRules(t *testing.T) {
	t.Parallel()
	pod := startFedPod(t, rig.NewAuthority(t), "")
	call := routeCall("r", "masked_remote_address=10.0.0.0/8")
	pod.controller.sendResources(t, "1", feedListener(feedRoute("r", feedExactRule("10.0.0.0/8", 9))))
	firstStatus(t, pod.Daemon, call)
	pod.controller.sendResources(t, "2", feedListener(
		feedRoute("added", feedRuleForAll(1, "DAY")),
		feedRoute("r", feedExactRule("192.168.0.0/16", 5), feedExactRule("10.0.0.0/8", 9)),
	))
	firstStatus(t, pod.Daemon, call)
	holds(t, fetch(t, pod.metrics, "").body, `outcome="allowed",rule="`+feedRouteName("r")+`,masked_remote_address=10.0.0.0/8"} 2`)
}

func TestTheFeedsSettingsAreTakenAsTheIncumbentTakesThem(t *testing.T) {
	t.Parallel()
	ca := rig.NewAuthority(t)
	pod := startFedPod(t, ca, "SSL_CERT_FILE="+ca.File+" CONFIG_GRPC_XDS_SERVER_TLS_CACERT="+rig.NewAuthority(t).File+" CONFIG_GRPC_XDS_NODE_METADATA=zone:a,tier=1")
	expect(t, "NACK from a pod that trusts its controller by the system's roots", pod.controller.send(t, "1", 2, "YEAR"), "")
	awaitTexts(t, &pod.Output, "CONFIG_GRPC_XDS_NODE_METADATA")
}
