package redis

import (
	"flag"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/rig"
	. "github.com/ratelimitd/ratelimitd/internal/store/storetest"
)

var (
	soak = flag.Duration("soak", 0, "how long to go on mixing faults (default: a few rounds)")
	seed = flag.Uint64("seed", 1, "of the mix of faults")
)

// Each round gives two replicas a fresh counter, breaks something at random
// under load, and checks that Redis ends up with what the two admitted together.
func TestRandomFaultsLeaveRedisWithWhatWasAdmitted(t *testing.T) {
	t.Parallel()
	const limit, callers = 400, 8
	cluster := rig.StartCluster(t)
	random := rand.New(rand.NewPCG(*seed, 0))
	a, b := openReplica(t, cluster.URL(), hasty), openReplica(t, cluster.URL(), hasty)
	reader := open(t, cluster.URL())
	pause := func() { time.Sleep(time.Duration(random.IntN(900)) * time.Millisecond) }
	faults := []func(node *rig.Redis, key string){
		func(node *rig.Redis, _ string) {
			defer node.Freeze(t)()
			pause()
		},
		func(node *rig.Redis, _ string) {
			node.Do(t, "config", "set", "maxmemory", 1)
			pause()
			node.Do(t, "config", "set", "maxmemory", 0)
		},
		func(node *rig.Redis, _ string) { node.Do(t, "script", "flush") },
		func(node *rig.Redis, _ string) { node.Do(t, "client", "kill", "type", "normal") },
		func(_ *rig.Redis, key string) { cluster.MoveSlot(t, key, func() {}) },
	}

	until := time.Now().Add(*soak)
	for round := 0; round < 5 || time.Now().Before(until); round++ {
		tight := NewCounter("tight"+strconv.Itoa(round), descriptor.Tag(random.IntN(1<<18)), limit)
		wide := NewCounter("wide"+strconv.Itoa(round), descriptor.Tag(random.IntN(1<<18)), 1e9)
		stopA, stopB := load(t, a, tight.Spend(1), wide.Spend(1)), load(t, b, tight.Spend(1), wide.Spend(1))
		rig.Eventually(t, "the load has begun", func() bool { return Used(t, reader, tight) >= 20 })
		var chosen []int
		for range 1 + random.IntN(3) {
			key := tagKey([]Counter{tight, wide}[random.IntN(2)].Tag)
			node, _ := cluster.Owner(t, key)
			chosen = append(chosen, random.IntN(len(faults)))
			faults[chosen[len(chosen)-1]](node, key)
		}
		rig.Eventually(t, "the limit is reached", func() bool { return Used(t, reader, tight) >= limit-callers })
		passed := stopA() + stopB()

		// A charge that got no answer may or may not have run: one for each caller in each fault, and its undoing.
		doubt := float64(2 * callers * len(chosen))
		var low, high float64
		func() {
			defer func() {
				t.Logf("round %d, faults %v: %v passed a limit of %d; Redis holds %v to %v", round, chosen, passed, limit, low, high)
			}()
			rig.Eventually(t, "Redis holds what passed", func() bool {
				first, second := Used(t, reader, tight), Used(t, reader, wide)
				low, high = min(first, second), max(first, second)
				return a.IsIdle() && b.IsIdle() && high <= passed+doubt && low >= passed-doubt
			})
		}()
		if passed > 2*limit+doubt {
			t.Fatalf("%v passed through two replicas", passed)
		}
	}
}
