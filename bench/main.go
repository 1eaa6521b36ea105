// Command bench measures ratelimitd on a Redis Cluster, the floor, and any other
// RLS server, in alternating runs. docs/performance.md has the method.
package main

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/rig"
	"github.com/ratelimitd/ratelimitd/internal/store"
)

var (
	runs      = flag.Int("runs", 5, "runs of each server on each workload")
	length    = flag.Duration("for", 3*time.Second, "length of a run")
	accounts  = flag.Int("accounts", 10_000, "distinct accounts")
	rate      = flag.Int("rate", 2000, "calls a second in the steady workload")
	only      = flag.String("workloads", "three,one,hot,flood,serial,steady", "which to run")
	variants  = flag.Bool("variants", false, "also measure each other algorithm, sync, and the embedded store")
	redisPort = flag.Int("redis-port", 0, "first of the cluster's three ports, for other servers to use (default: any)")
	chart     = flag.String("chart", "", "write a chart to this SVG file")
	floorAddr = flag.String("floor", "", "only serve the floor, at this address")
	others    []*server
)

// server is one contestant. daemon is set for ratelimitd, and counts if its counters can be checked in Redis.
type server struct {
	name, addr string
	daemon     *rig.Daemon
	counts     bool
}

func main() {
	flag.Func("other", "NAME=ADDRESS of another server that serves bench/rules.yaml; may be repeated", func(text string) error {
		name, addr, _ := strings.Cut(text, "=")
		others = append(others, &server{name: name, addr: addr})
		return nil
	})
	flag.Parse()
	debug.SetGCPercent(800)
	rig.Main(func(t rig.T) {
		if *floorAddr != "" {
			serveFloor(t, *floorAddr)
		} else {
			compare(t)
		}
	})
}

func compare(t rig.T) {
	var addrs []string
	for i := 0; *redisPort != 0 && i < 3; i++ {
		addrs = append(addrs, "127.0.0.1:"+strconv.Itoa(*redisPort+i))
	}
	cluster := rig.StartCluster(t, addrs...)
	servers := startServers(t, cluster)
	three := []string{"account=a%[1]d", "account=a%[1]d,token=t%[1]d", "account=a%[1]d,endpoint=/things"}
	workloads := slices.DeleteFunc([]workload{
		{"three", three, *accounts, 128, 0}, {"one", three[:1], *accounts, 128, 0}, {"hot", three[:1], 1, 128, 0},
		{"flood", []string{"remote_address=192.0.2.%d"}, 100, 128, 0}, {"serial", three, *accounts, 1, 0}, {"steady", three, *accounts, 128, *rate},
	}, func(w workload) bool { return !slices.Contains(strings.Split(*only, ","), w.name) })

	for _, s := range servers {
		fmt.Fprintf(os.Stderr, "waiting for %s at %s\n", s.name, s.addr)
		rig.Eventually(t, s.name+" answers", func() bool { return workloads[0].run(t, s.addr, *length/5).failed == 0 })
	}
	fmt.Println(tableHeading)
	var rows []row
	for _, w := range workloads {
		samples := make([][]sample, len(servers))
		for range *runs {
			for i, s := range servers {
				samples[i] = append(samples[i], measure(t, cluster, s, w))
			}
		}
		for i, s := range servers {
			rows = append(rows, row{w, s.name, samples[i]})
			fmt.Println(rows[len(rows)-1])
		}
	}
	if *chart != "" {
		rig.Check(t, os.WriteFile(*chart, drawChart(rows), 0o644))
	}
}

func startServers(t rig.T, cluster *rig.Cluster) (servers []*server) {
	binary, rules := rig.Build(t, t.TempDir()), rig.Read(t, "bench/rules.yaml")
	add := func(name, rules string, counts bool, args ...string) {
		d := rig.NewDaemon(t).Serve(t, binary, nil, append(args, "--rules", rig.Write(t, "rules.yaml", rules))...)
		servers = append(servers, &server{name, d.GRPC, d, counts})
	}
	add("ratelimitd", rules, true, "--redis", cluster.URL())
	if *variants {
		const size = "requests_per_unit: 1000000000"
		for _, algorithm := range []string{"sliding_window", "sliding_log", "token_bucket", "decaying_window"} {
			// Only windows and logs still hold every call when they are counted.
			add(algorithm, rig.Edit(t, rules, size, "requests_per_unit: 10000, algorithm: "+algorithm), strings.HasPrefix(algorithm, "sliding"), "--redis", cluster.URL())
		}
		add("sync", rig.Edit(t, rules, size, size+", sync: 100ms"), true, "--redis", cluster.URL())
		add("memory", rules, false)
	}
	self, err := os.Executable()
	rig.Check(t, err)
	floor := &server{name: "floor", addr: rig.Addr(t)}
	rig.Start(t, exec.Command(self, "-floor", floor.addr)).AwaitListening(t, floor.addr)
	return append(append(servers, others...), floor)
}

// measure warms a server up on empty counters, and then makes one run.
func measure(t rig.T, cluster *rig.Cluster, s *server, w workload) sample {
	redisCPU := func() (seconds float64) {
		for _, node := range cluster.Primaries {
			cpu := node.Client.InfoMap(t.Context(), "cpu").Val()["CPU"]
			user, _ := strconv.ParseFloat(cpu["used_cpu_user"], 64)
			system, _ := strconv.ParseFloat(cpu["used_cpu_sys"], 64)
			seconds += user + system
		}
		return seconds
	}
	for _, node := range cluster.Primaries {
		node.Do(t, "flushall")
	}
	time.Sleep(300 * time.Millisecond) // for servers to forget the counters too
	warmUp := w
	warmUp.callers, warmUp.perSecond = 128, 0
	allowed := warmUp.run(t, s.addr, *length/3).allowed

	before := redisCPU()
	o := w.run(t, s.addr, *length)
	result := newSample(o, redisCPU()-before)
	if s.daemon != nil && o.failed > 0 {
		t.Fatalf("%d calls to %s failed", o.failed, s.name)
	}
	if want := float64(allowed+o.allowed) * float64(len(w.descriptors)); s.counts {
		rig.Eventually(t, fmt.Sprintf("Redis holds the %.0f charges that %s allowed", want, s.name), func() bool { return charges(t, cluster) == want })
	}
	return result
}

// charges adds up every counter in Redis.
func charges(t rig.T, cluster *rig.Cluster) (total float64) {
	for _, node := range cluster.Primaries {
		values, err := node.Client.Eval(t.Context(), `local all = redis.call('KEYS', 'rl:{???}' .. string.rep('?', 22))
			for i, key in ipairs(all) do all[i] = redis.call('GET', key) end
			return all`, nil).StringSlice()
		rig.Check(t, err)
		for _, value := range values {
			state, err := store.ParseCounter(value)
			rig.Check(t, err)
			total += state.Count
		}
	}
	return total
}
