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
	get := func(path string) (status string, header http.Header, body []byte) {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+envoy.Addr+path, nil)
		rig.Check(t, err)
		request.Header.Set("Authorization", "Bearer demo-1")
		response, err := http.DefaultClient.Do(request)
		rig.Check(t, err)
		defer response.Body.Close()
		body, err = io.ReadAll(response.Body)
		rig.Check(t, err)
		return response.Status, response.Header, body
	}
	for range 4 { // Envoy connects to each daemon, and each loads its script, on first use
		get("/v1/things")
	}

	fmt.Print("\nAn account may start 5 exports a minute. Envoy asks the two daemons in turn.\n\n")
	for i := 1; i <= 7; i++ {
		status, header, body := get("/v1/exports")
		fmt.Printf("GET /v1/exports  %s", status)
		for _, name := range []string{"X-RateLimit-Limit", "X-RateLimit-Remaining", "Retry-After"} {
			if value := header.Get(name); value != "" {
				fmt.Printf("  %s: %s", name, value)
			}
		}
		if fmt.Println(); i == 7 && header.Get("Retry-After") == "" {
			t.Fatalf("the last request was not limited")
		} else if i == 7 {
			fmt.Printf("\n%s\n", body)
		}
	}
	fmt.Println("Stopping everything.")
}
