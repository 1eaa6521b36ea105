package store

import (
	"flag"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/rig"
)

var (
	soak = flag.Duration("soak", 0, "how long to go on mixing faults (default: a few rounds)")
	seed = flag.Uint64("seed", 1, "of the mix of faults")
)

// Each round gives two replicas a fresh counter, breaks something at random
// under load, and checks the bounds that docs/failures.md states.
func TestRandomFaultsStayWithinTheDocumentedBounds(t *testing.T) {
	t.Parallel()
	const limit, callers = 400, 8 // two loads of four
	cluster, random := rig.StartCluster(t), rand.New(rand.NewPCG(*seed, 0))
	a, b, reader := open(t, cluster.URL(), hasty), open(t, cluster.URL(), hasty), open(t, cluster.URL())
	outage := func(begin, end func()) {
		begin()
		time.Sleep(time.Duration(random.IntN(900)) * time.Millisecond)
		end()
	}
	setMemory := func(node *rig.Redis, bytes int) func() {
		return func() { node.Do(t, "config", "set", "maxmemory", bytes) }
	}

	for round, until := 0, time.Now().Add(*soak); round < 5 || time.Now().Before(until); round++ {
		tag := descriptor.Tag(random.IntN(1 << 18))
		tight, wide := charge("tight"+strconv.Itoa(round), tag, limit, 1), charge("wide"+strconv.Itoa(round), descriptor.Tag(random.IntN(1<<18)), 1e9, 1)
		stopA, stopB := load(t, a, tight, wide), load(t, b, tight, wide)
		rig.Eventually(t, "the load has begun", func() bool { return used(t, reader, tight) >= 20 })
		var faults []int
		for range 1 + random.IntN(3) {
			node, _ := cluster.Owner(t, tagKey([]descriptor.Tag{tight.Tag, wide.Tag}[random.IntN(2)]))
			switch faults = append(faults, random.IntN(5)); faults[len(faults)-1] {
			case 0:
				outage(func() {}, node.Freeze(t))
			case 1:
				outage(setMemory(node, 1), setMemory(node, 0))
			case 2:
				node.Do(t, "script", "flush")
			case 3:
				node.Do(t, "client", "kill", "type", "normal")
			case 4:
				cluster.MoveSlot(t, tagKey(tag), func() {})
			}
		}
		rig.Eventually(t, "the limit is reached", func() bool { return used(t, reader, tight) >= limit-callers })
		passed := stopA() + stopB()

		// A charge that got no answer may or may not have run: one for each caller in each fault, and its give-back.
		doubt := float64(2 * callers * len(faults))
		var stored [2]float64
		settled := func() bool {
			stored = [2]float64{used(t, reader, tight), used(t, reader, wide)}
			return a.ledger.unsettled()+b.ledger.unsettled() == 0 && max(stored[0], stored[1]) <= passed+doubt && min(stored[0], stored[1]) >= passed-doubt
		}
		func() {
			defer func() {
				t.Logf("round %d, faults %v: %v passed a limit of %d; Redis holds %v", round, faults, passed, limit, stored)
			}()
			rig.Eventually(t, "Redis holds what passed", settled)
		}()
		if passed > 2*limit+doubt {
			t.Fatalf("%v passed through two replicas", passed)
		}
	}
}
