package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/ratelimitd/ratelimitd/internal/rig"
)

// A second call's turn is a minute away, which is far longer than a daemon takes to stop.
const oneAMinute = `domain: d
descriptors:
  - {key: account, rate_limit: {unit: minute, requests_per_unit: 1, algorithm: token_bucket, on_exceed: delay, max_delay: 60s}}
`

func TestCallsThatAreHeldForTheirTurnAreAnsweredAtShutdown(t *testing.T) {
	t.Parallel()
	d := serve(t, "--rules", rulesFile(t, oneAMinute), "--drain", "0s")
	conn := dial(t, d.GRPC)
	hold := func(account string, call func() string) <-chan string {
		cli(t, d, "check d account="+account, 0)
		answered := make(chan string, 1)
		go func() { answered <- call() }()
		// A call is charged before it is held.
		rig.Eventually(t, "the call is held", func() bool {
			return strings.Contains(cli(t, d, "usage d --json account="+account, 0), `"used":"2"`)
		})
		return answered
	}
	overGRPC := hold("grpc", func() string {
		response, err := ask(t.Context(), conn, "d account=grpc")
		return fmt.Sprint(response.GetOverallCode(), " ", err)
	})
	overHTTP := hold("http", func() string {
		return fetch(t, d.HTTP+"/v1/consume", `{"domain":"d","descriptors":[{"entries":[{"key":"account","value":"http"}]}]}`).body
	})
	expect(t, "answers before the shutdown", len(overGRPC)+len(overHTTP), 0)

	expect(t, "exit code", d.Stop(syscall.SIGTERM), 0)
	expect(t, "the answer over gRPC", <-overGRPC, "OK <nil>")
	holds(t, strings.ReplaceAll(<-overHTTP, " ", ""), `"allowed":true`)
}
