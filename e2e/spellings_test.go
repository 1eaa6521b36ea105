package e2e

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/ratelimitd/ratelimitd/internal/rig"
)

// send writes a request with the target exactly as given, which net/http would tidy or refuse.
func send(t *testing.T, addr, target string, headers ...string) net.Conn {
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", addr)
	rig.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	lines := append([]string{"GET " + target + " HTTP/1.1", "Host: api.test"}, headers...)
	_, err = fmt.Fprint(conn, strings.Join(lines, "\r\n")+"\r\n\r\n")
	rig.Check(t, err)
	return conn
}

func statusOf(t *testing.T, conn net.Conn) int {
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	rig.Check(t, err)
	defer response.Body.Close()
	return response.StatusCode
}

const demoAuthorization = "Authorization: Bearer demo-1"

func TestNoSpellingOfAPathEscapesTheShippedConfigs(t *testing.T) {
	forEachGateway(t, func(t *testing.T, g shippedGateway) {
		front := g.before(t, serve(t, shared(example(t))...))
		status := func(target string) int { return statusOf(t, send(t, front, target, strings.Join(g.login, ": "))) }
		for _, target := range []string{"/V1/Exports", "/v1%2Fexports", "/v1;a/exports", "/v1/%65xports?x=1", "/v1/exports/..%2Fx"} {
			expect(t, target, status(target), http.StatusOK)
		}
		for _, target := range []string{
			"/v1/exports", "/V1/EXPORTS/", "//v1//exports", `/v1\exports`, "/v1%5cexports", "/x/%2e%2e/v1/exports",
			"/x/..;/v1/exports", "/x%2F..%2Fv1/exports", "/v1/exports/..%2F..%2Fx", "http://api.test/V1/exports",
		} {
			expect(t, target, status(target), http.StatusTooManyRequests)
		}
		expect(t, "another path", status("/v1/things?/v1/exports"), http.StatusOK)
	})
}

func TestTheLoginRecipeKnowsAGuesserInAnySpelling(t *testing.T) {
	t.Parallel()
	d := serve(t, shared(rulesFile(t, rig.Edit(t, rig.Read(t, "config/login.yaml"), "unit: minute", "unit: day")))...)
	g := envoy(t, []string{d.GRPC}, "domain: api", "domain: login", "xff_num_trusted_hops: 0", "xff_num_trusted_hops: 1",
		"{header_name: user-agent, descriptor_key: user_agent}", `{header_name: ":path", descriptor_key: endpoint}`)
	guesses := func(times int, address string) (passed int) {
		spellings := []string{"/login?x=%d", "/login/?%d", "/Login?%d", "/%%6cogin;%d"}
		for i := range times {
			from := strings.ReplaceAll(address, "N", fmt.Sprint(i+1))
			if statusOf(t, send(t, g.Addr, fmt.Sprintf(spellings[i%len(spellings)], i), "X-Forwarded-For: "+from)) == http.StatusOK {
				passed++
			}
		}
		return passed
	}
	expect(t, "guesses from one prefix", guesses(40, "2001:db8::N"), 20)
	cli(t, d, "ban list", 0, "remote_address=2001:db8::/64,endpoint=/login banned until")
	cli(t, d, "ban clear login remote_address=2001:DB8::FFFF,endpoint=/Login/", 0)
	expect(t, "after the ban is cleared", guesses(1, "2001:db8::N"), 1)

	expect(t, "guesses from strangers behind NAT64", guesses(40, "64:ff9b::198.51.100.N"), 40)
	cli(t, d, "ban add login remote_address=198.51.100.7,endpoint=/login", 0)
	expect(t, "after one of them is banned", guesses(10, "64:ff9b::198.51.100.N"), 9)
	cli(t, d, "ban add login remote_address=198.51.100.0/24,endpoint=/login", 2, "is a network of many clients")
}

const longQueues = `domain: api
x-delay: &delay {unit: minute, burst: 1, algorithm: token_bucket, on_exceed: delay, max_delay: 60s}
descriptors:
  - {key: account, rate_limit: {<<: *delay, requests_per_unit: 1500}}
  - key: remote_address
    descriptors:
      - {key: user_agent, value: denied, rate_limit: {unit: day, requests_per_unit: 0}}
      - {key: user_agent, rate_limit: {<<: *delay, requests_per_unit: 60}}
`

// Envoy keeps its defaults here: it has 1,024 calls open at most, and lets any further request through.
func TestDelayedCallsCannotFillEnvoysCircuitBreaker(t *testing.T) {
	for name, header := range map[string]func(wave int) string{
		"one account":  func(int) string { return demoAuthorization },
		"many clients": func(wave int) string { return fmt.Sprint("User-Agent: ", wave) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			args := shared(rulesFile(t, longQueues))
			g := rig.StartEnvoy(t, []string{serve(t, args...).GRPC, serve(t, args...).GRPC}, "timeout: 0.02s", "timeout: 90s", "timeout: 1s", "timeout: 30s")
			for wave := range 30 {
				for range 50 {
					send(t, g.Addr, "/", header(wave))
				}
				expect(t, fmt.Sprint("another limit, after wave ", wave), statusOf(t, send(t, g.Addr, "/", "User-Agent: denied")), http.StatusTooManyRequests)
			}
		})
	}
}
