// Command demo starts Envoy, two daemons and a Redis Cluster on loopback, shows
// requests turning into 429s, and stops them all.
package main

import (
	"fmt"
	"io"
	"net/http"

	"github.com/ratelimitd/ratelimitd/internal/rig"
)

func main() { rig.Main(demo) }

func demo(t rig.T) {
	fmt.Println("Starting a Redis Cluster of three primaries, two daemons and Envoy...")
	binary, cluster := rig.Build(t, t.TempDir()), rig.StartCluster(t)
	var daemons []string
	for range 2 {
		daemons = append(daemons, rig.NewDaemon(t).Serve(t, binary, nil, "--redis", cluster.URL()).GRPC)
	}
	envoy := rig.StartEnvoy(t, daemons)
	get := func(path string) (*http.Response, string) {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+envoy.Addr+path, nil)
		rig.Check(t, err)
		request.Header.Set("Authorization", "Bearer demo-1")
		response, err := http.DefaultClient.Do(request)
		rig.Check(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		rig.Check(t, err)
		return response, string(body)
	}
	for range 4 { // Envoy connects to each daemon, and each loads its script, on first use
		get("/v1/things")
	}

	fmt.Println("\nAn account may start 5 exports a minute. Envoy asks the two daemons in turn.")
	var response *http.Response
	var body string
	for i := 1; i <= 7; i++ {
		response, body = get("/v1/exports")
		fmt.Printf("\nGET /v1/exports  %s", response.Status)
		for _, name := range []string{"X-RateLimit-Limit", "X-RateLimit-Remaining", "Retry-After"} {
			if value := response.Header.Get(name); value != "" {
				fmt.Printf("  %s: %s", name, value)
			}
		}
	}
	fmt.Printf("\n\n%s\n", body)
	if response.StatusCode != http.StatusTooManyRequests {
		t.Fatalf("the last request was not limited")
	}
	fmt.Println("Stopping everything.")
}
