package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ratelimitd/ratelimitd/internal/rig"
)

// shippedGateway says how to run one gateway's files in deploy/, and where it differs from the others.
type shippedGateway struct {
	name string
	// start runs it between a service and a daemon, after the edits.
	start func(t *testing.T, d *rig.Daemon, service string, edits []string) *rig.Gateway

	// These are edits that its comments tell of, as old and new texts in turn.
	waitLong, failClosed, trustBalancer []string

	// login is the header that makes a request account demo's, with token demo-1.
	login []string

	asksOverHTTP bool
	// quotaGoesToService is set if a request that passes takes the quota headers to the service, not the client.
	quotaGoesToService bool
	// ownDenialBody is set if the gateway cannot pass ratelimitd's body on.
	ownDenialBody bool
}

const balancerAddress = "127.0.0.3"

var (
	demoToken = []string{"Authorization", "Bearer demo-1"}
	jwtLogin  = []string{"Authorization", "Bearer " + demoJWT()}

	longEnvoyTimeouts = []string{"timeout: 0.02s", "timeout: 30s", "timeout: 1s", "timeout: 30s"}
	longCheckTimeouts = []string{"250ms", "30s"}
	failureModeDeny   = []string{"failure_mode_deny: false", "failure_mode_deny: true"}
	oneTrustedHop     = []string{"xff_num_trusted_hops: 0", "xff_num_trusted_hops: 1"}
)

var shippedGateways = []shippedGateway{
	{
		name: "envoy", start: startShippedEnvoy, login: demoToken,
		waitLong: longEnvoyTimeouts, failClosed: failureModeDeny, trustBalancer: oneTrustedHop,
	},
	{
		name: "istio's patches", start: startPatchedEnvoy, login: jwtLogin,
		waitLong: longEnvoyTimeouts, failClosed: failureModeDeny, trustBalancer: oneTrustedHop,
	},
	{
		name: "nginx", start: startShippedNginx, login: demoToken, asksOverHTTP: true, ownDenialBody: true,
		waitLong: longCheckTimeouts, failClosed: []string{"error_page 500 502 503 504 = @pass;", ""},
	},
	{
		name: "caddy", start: startShippedCaddy, login: demoToken, asksOverHTTP: true,
		waitLong: longCheckTimeouts, failClosed: []string{"respond 204", "respond 503"},
	},
	{
		name: "haproxy", start: startShippedHAProxy, login: demoToken, asksOverHTTP: true,
		waitLong: longCheckTimeouts, failClosed: []string{"# To fail closed, add: ", ""},
	},
	{
		name: "traefik", start: startShippedTraefik, login: demoToken, asksOverHTTP: true, quotaGoesToService: true,
		waitLong: longCheckTimeouts, failClosed: []string{"service: ratelimitd-or-pass", "service: ratelimitd"},
		trustBalancer: []string{"trustedIPs: []", "trustedIPs: [" + balancerAddress + "]"},
	},
}

// forEachGateway runs a test on every gateway, in parallel.
func forEachGateway(t *testing.T, test func(t *testing.T, g shippedGateway)) {
	t.Parallel()
	for _, g := range shippedGateways {
		t.Run(g.name, func(t *testing.T) {
			t.Parallel()
			test(t, g)
		})
	}
}

// before runs the gateway before a daemon, and returns its address. It waits
// long for a decision, so that a slow machine lets nothing through.
func (g shippedGateway) before(t *testing.T, d *rig.Daemon, edits ...string) string {
	return g.start(t, d, upstream(t), slices.Concat(g.waitLong, edits)).Addr
}

// loggedIn adds the login to more headers.
func (g shippedGateway) loggedIn(headers ...string) []string { return slices.Concat(g.login, headers) }

// quotaHeaders returns the headers among which a request that passed has its quota.
func (g shippedGateway) quotaHeaders(t *testing.T, got answer) http.Header {
	if g.quotaGoesToService {
		return arrived(t, got).Header
	}
	return got.header
}

// arrival is a request as it reached the service.
type arrival struct {
	URI, Body string
	Header    http.Header
}

// upstream is a service that reports each arrival in a header. Its body is the
// challenge that reached it, and it says that it used 700 tokens.
func upstream(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // a short body fails the test's own checks
		report, _ := json.Marshal(arrival{r.RequestURI, string(body), r.Header})
		// nginx takes only so much of a response's headers.
		w.Header().Set("X-Arrival", string(report[:min(len(report), 3000)]))
		w.Header().Set("X-Tokens", "700")
		fmt.Fprint(w, "challenge:", r.Header.Get("X-RateLimit-Challenge"))
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func arrived(t *testing.T, got answer) (request arrival) {
	t.Helper()
	expect(t, "status", got.code, http.StatusOK)
	rig.Check(t, json.Unmarshal([]byte(got.header.Get("X-Arrival")), &request))
	return request
}

// envoy runs the shipped config, but waits long for a decision and never lets an error through.
func envoy(t *testing.T, daemons []string, edits ...string) *rig.Gateway {
	return envoyBetween(t, daemons, upstream(t), slices.Concat(edits, longEnvoyTimeouts, failureModeDeny))
}

func envoyBetween(t *testing.T, daemons []string, service string, edits []string) *rig.Gateway {
	toService := []string{"port_value: 10001}}} # your", "port_value: " + rig.Port(service) + "}}} # your"}
	g := rig.StartEnvoy(t, daemons, slices.Concat(edits, toService)...)
	watch(t, g.Process)
	return g
}

func startShippedEnvoy(t *testing.T, d *rig.Daemon, service string, edits []string) *rig.Gateway {
	return envoyBetween(t, []string{d.GRPC}, service, edits)
}

func startShippedNginx(t *testing.T, d *rig.Daemon, service string, edits []string) *rig.Gateway {
	toService := []string{"127.0.0.1:10001; } # your", service + "; } # your"}
	g := rig.StartNginx(t, d.HTTP, slices.Concat(edits, toService)...)
	watch(t, g.Process)
	return g
}

func startShippedCaddy(t *testing.T, d *rig.Daemon, service string, edits []string) *rig.Gateway {
	toService := []string{"127.0.0.1:10001 # your", service + " # your"}
	files := copyGatewayFiles(t, "caddy", d, slices.Concat(edits, toService))
	return files.run(t, "caddy", "run", "--config", "Caddyfile")
}

func startShippedHAProxy(t *testing.T, d *rig.Daemon, service string, edits []string) *rig.Gateway {
	toService := []string{"127.0.0.1:10001 # your", service + " # your"}
	files := copyGatewayFiles(t, "haproxy", d, slices.Concat(edits, toService))
	return files.run(t, "haproxy", "-f", "haproxy.cfg")
}

func startShippedTraefik(t *testing.T, d *rig.Daemon, service string, edits []string) *rig.Gateway {
	toService := []string{`127.0.0.1:10001"}] # your`, service + `"}] # your`}
	files := copyGatewayFiles(t, "traefik", d, slices.Concat(edits, toService))
	g := files.run(t, "traefik", "--configFile", "traefik.yaml")
	// Traefik listens before it has routes, and gives its entry points theirs one by one.
	rig.Eventually(t, "Traefik has its routes", func() bool {
		const unrouted = "404 page not found\n"
		relayed := fetch(t, files.relay+"/check/no-such-domain", "")
		// The relay refuses headers of this size, so the request is not counted.
		refused := fetch(t, files.front, "", "X-Padding", strings.Repeat("x", 80<<10))
		return relayed.body != unrouted && refused.body != unrouted
	})
	return g
}

// gatewayFiles is a copy of a folder of deploy/, moved to free ports.
type gatewayFiles struct {
	dir, front, standIn, relay string
}

func copyGatewayFiles(t *testing.T, folder string, d *rig.Daemon, edits []string) gatewayFiles {
	files := gatewayFiles{dir: t.TempDir(), front: rig.Addr(t), standIn: rig.Addr(t), relay: rig.Addr(t)}
	entries, err := os.ReadDir(filepath.Join(rig.Root(), "deploy", folder))
	rig.Check(t, err)
	var texts []string
	for _, entry := range entries {
		texts = append(texts, rig.Read(t, filepath.Join("deploy", folder, entry.Name())))
	}
	texts = editTogether(t, texts, edits...)
	texts = editTogether(t, texts, "127.0.0.1:8080", d.HTTP,
		":10000", ":"+rig.Port(files.front), ":10001", ":"+rig.Port(files.standIn), ":10002", ":"+rig.Port(files.relay))
	for i, entry := range entries {
		rig.Check(t, os.WriteFile(filepath.Join(files.dir, entry.Name()), []byte(texts[i]), 0o600))
	}
	return files
}

// editTogether is rig.Edit for several files, of which any may hold an old text.
func editTogether(t *testing.T, texts []string, edits ...string) []string {
	const separator = "\x00"
	return strings.Split(rig.Edit(t, strings.Join(texts, separator), edits...), separator)
}

func (f gatewayFiles) run(t *testing.T, program string, args ...string) *rig.Gateway {
	command := exec.Command(rig.Tool(t, program), args...)
	command.Dir = f.dir
	// Caddy keeps state under the home folder.
	command.Env = []string{"HOME=" + t.TempDir()}
	g := &rig.Gateway{Process: rig.Start(t, command), Addr: f.front}
	watch(t, g.Process)
	g.AwaitListening(t, f.relay)
	g.AwaitListening(t, f.front)
	return g
}
