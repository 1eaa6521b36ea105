package store

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/rig"
)

// load calls without a break until stop, which returns how many passed. No call may fail.
func load(t *testing.T, s Store, charges ...Charge) (stop func() float64) {
	ctx, cancel := context.WithCancel(t.Context())
	var passed atomic.Int64
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
				b := &Batch{Charges: slices.Clone(charges)}
				if err := s.Take(context.Background(), b); err != nil {
					t.Error(err)
				} else if b.Passed {
					passed.Add(1)
				}
			}
		})
	}
	stop = func() float64 {
		cancel()
		callers.Wait()
		return float64(passed.Load())
	}
	t.Cleanup(func() { stop() })
	return stop
}

func awaitUsage(t *testing.T, s Store, c Charge, want float64) {
	t.Helper()
	var got float64
	defer func() { expect(t, "usage in Redis", got, want) }()
	rig.Eventually(t, "Redis holds the usage", func() bool { got = used(t, s, c); return got == want })
}

// awaitOutage uses a counter of its own, so that the call that finds the fault is not in the test's sums.
func awaitOutage(t *testing.T, r *Redis, tag descriptor.Tag) {
	rig.Eventually(t, "the breaker opens", func() bool { return used(t, r, charge("scout", tag, 1, 0)) < 0 && !r.reachable(tag) })
}

// patient is long enough that no healthy call is degraded, and short enough to wait out.
func patient(o *RedisOptions) { o.Timeout = 3 * time.Second }

func TestReplicasShareWhatIsLeftWhileRedisIsFrozenAndWriteItBack(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t)
	var log rig.Log
	a, b := open(t, server.URL(), patient, logTo(&log)), open(t, server.URL(), patient)
	alone, shared, unseen := charge("alone", 1, 100, 1), charge("shared", 1, 100, 1), charge("unseen", 1, 100, 1)
	for i := range 70 {
		take(t, a, alone)
		take(t, []Store{a, b}[i%2], shared)
	}
	thaw := server.Freeze(t)
	stopB := load(t, b, charge("scout", 1, 1, 0))
	awaitOutage(t, a, 1)
	awaitOutage(t, b, 1)
	stopB()
	rig.Eventually(t, "the outage is logged", func() bool { return strings.Contains(log.String(), "is down") })

	expect(t, "passed through one replica", crowd(t, 200, []Store{a}, alone), 30)
	expect(t, "passed on a counter never seen", crowd(t, 200, []Store{a}, unseen), 100)
	together := crowd(t, 200, []Store{a, b}, shared)
	if together < 27 || together > 36 {
		t.Errorf("%d passed through two replicas with 30 left", together)
	}
	thaw()
	reader := open(t, server.URL())
	awaitUsage(t, reader, alone, 100)
	awaitUsage(t, reader, shared, float64(70+together))
	rig.Eventually(t, "the return is logged", func() bool { return strings.Contains(log.String(), "is back") })
	expect(t, "lines logged", [2]int{strings.Count(log.String(), "is down"), strings.Count(log.String(), "is back")}, [2]int{1, 1})
}

func TestALateAnswerIsReconciledWithTheLocalOne(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t)
	r, c := open(t, server.URL()), charge("c", 1, 5, 1)
	take(t, r, c)
	thaw := server.Freeze(t)
	passed := 1
	for range 10 {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		b := &Batch{Charges: []Charge{c}}
		if r.Take(ctx, b) == nil && b.Passed {
			passed++
		}
		cancel()
	}
	thaw()
	rig.Eventually(t, "the ledger is settled", func() bool { return used(t, r, c) >= 0 && r.ledger.unsettled() == 0 })
	awaitUsage(t, r, c, float64(passed))
	expect(t, "within the limit", passed <= 5, true)
}

func TestFailurePoliciesAndARedisThatStartsLate(t *testing.T) {
	t.Parallel()
	addrs := []string{rig.Addr(t), rig.Addr(t), rig.Addr(t)}
	r := open(t, "redis://"+addrs[0])
	under := func(policy FailurePolicy) Charge {
		return charge(string(rune('a'+policy)), descriptor.Tag(policy), 3, 1).with(func(c *Charge) { c.OnFailure = policy })
	}
	for policy, want := range map[FailurePolicy]int{FailLocal: 3, FailAllow: 5, FailDeny: 0} {
		expect(t, "passed", crowd(t, 5, []Store{r}, under(policy)), want)
	}
	expect(t, "unavailable", errors.Is(r.Take(t.Context(), &Batch{Charges: []Charge{under(FailError)}}), ErrUnavailable), true)

	rig.StartCluster(t, addrs...)
	for policy, want := range map[FailurePolicy]float64{FailLocal: 3, FailAllow: 5, FailDeny: 0, FailError: 0} {
		awaitUsage(t, r, under(policy), want)
	}
	expect(t, "shards found", len(r.Health()) > 1, true)
}

func TestALostReplyIsChargedOnce(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t)
	proxy := rig.StartProxy(t, server.Addr)
	r, c := open(t, "redis://"+proxy.Addr), charge("c", 1, 100, 1)
	take(t, r, c)
	proxy.LoseReplyTo("evalsha")
	b := take(t, r, c)
	expect(t, "passed, degraded", b.Passed && b.Charges[0].Degraded, true)
	rig.Eventually(t, "Redis answers again", func() bool { return used(t, r, c) >= 0 })
	rig.Check(t, r.Close(t.Context()))
	expect(t, "used", used(t, open(t, server.URL()), c), 2)
}

func TestAWriteBackThatGetsNoAnswerCountsOnce(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t)
	proxy := rig.StartProxy(t, server.Addr)
	r, c := open(t, "redis://"+proxy.Addr), charge("c", 1, 100, 1)
	for i, loseRequest := range []bool{false, false, true} {
		server.Do(t, "config", "set", "maxmemory", 1)
		crowd(t, 20, []Store{r}, c)
		if proxy.LoseRequest.Store(loseRequest); i > 0 { // the first round loads the script
			proxy.LoseReplyTo("evalsha")
		}
		server.Do(t, "config", "set", "maxmemory", 0)
		rig.Eventually(t, "the ledger is settled", func() bool { return r.ledger.unsettled() == 0 })
		awaitUsage(t, r, c, float64(20*(i+1)))
	}
}

func TestRecoveryFromFaultsOfOneServer(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t)
	r, c := open(t, server.URL()), charge("c", 1, 100, 1)
	take(t, r, c)
	server.Do(t, "script", "flush")
	expect(t, "degraded by SCRIPT FLUSH", take(t, r, c).Charges[0].Degraded, false)

	for i, fault := range [][2][]any{
		{{"config", "set", "maxmemory", 1}, {"config", "set", "maxmemory", 0}},
		{{"replicaof", "127.0.0.1", rig.Port(rig.Addr(t))}, {"replicaof", "no", "one"}},
	} {
		server.Do(t, fault[0]...)
		expect(t, "degraded", take(t, r, c).Charges[0].Degraded, true)
		server.Do(t, fault[1]...)
		awaitUsage(t, r, c, float64(3+i))
	}
	server.Restart(t)
	awaitUsage(t, r, c, 0)
}

func TestAReshardUnderLoadLosesAndDoublesNothing(t *testing.T) {
	t.Parallel()
	cluster := rig.StartCluster(t)
	r, home := open(t, cluster.URL()), account(1).Home()
	open, tight := charge("open", home.Tag, 1e9, 1), charge("tight", home.Tag, 150, 1)
	a, b := charge("a", home.Tag, 1e9, 1), charge("b", home.Tag, 1e9, 1)
	stopFree, stopTight := load(t, r, a, b), load(t, r, open, tight)
	setTerms(t, r, account(1), Terms{Plan: "pro"})
	steps := 0.0
	for range 3 {
		cluster.MoveSlot(t, tagKey(home.Tag), func() {
			steps++
			receipt := charge(string(rune(steps)), home.Tag, 1, 1).with(func(c *Charge) { c.Mode = Receipt })
			for range 2 {
				record, _ := r.Recall(home.ID)
				batch := &Batch{Charges: []Charge{charge("once", home.Tag, 1e9, 1), receipt}, Guards: []Guard{{Address: home, Record: record}}}
				rig.Check(t, r.Take(t.Context(), batch))
				expect(t, "decided by Redis in mid-migration", batch.Passed && !batch.Stale && !batch.Charges[0].Degraded, true)
			}
		})
	}
	free, limited := stopFree(), stopTight()
	for _, want := range []struct {
		Charge
		usage float64
	}{{a, free}, {b, free}, {open, limited}, {tight, limited}, {charge("once", home.Tag, 1e9, 1), steps}} {
		awaitUsage(t, r, want.Charge, want.usage)
	}
}

func TestNoCallFailsInAFailoverAndSharedCountingResumes(t *testing.T) {
	for name, signal := range map[string]syscall.Signal{"killed": syscall.SIGKILL, "frozen": syscall.SIGSTOP} {
		failOver := func(t *testing.T, url string, primary, replica *rig.Redis, tag descriptor.Tag) {
			r, c := open(t, url, hasty), charge("c", tag, 1e9, 1)
			stop := load(t, r, c)
			rig.Eventually(t, "the replica has the counter", func() bool { return replica.Says(t, "db0", "info", "keyspace") && used(t, r, c) > 0 })
			rig.Check(t, primary.Signal(signal))
			rig.Eventually(t, "the replica is promoted", func() bool { return replica.Says(t, "role:master", "info", "replication") })
			promoted := time.Now()
			rig.Eventually(t, "shared counting resumes", func() bool { return used(t, r, c) > 0 })
			if resumed := time.Since(promoted); *soak > 0 {
				t.Logf("resumed %v after the promotion", resumed)
			}
			passed := stop()
			rig.Eventually(t, "the outage's usage is written back", func() bool { return r.ledger.unsettled() == 0 && used(t, r, c) > passed/2 })
			expect(t, "counted more than passed", used(t, r, c) > passed, false)
		}
		t.Run("cluster/"+name, func(t *testing.T) {
			t.Parallel()
			cluster := rig.StartCluster(t)
			victim := cluster.Primaries[2]
			failOver(t, cluster.URL(), victim, cluster.AddReplica(t, victim), tagOn(t, cluster, victim))
		})
		t.Run("sentinel/"+name, func(t *testing.T) {
			t.Parallel()
			s := rig.StartSentinel(t)
			failOver(t, s.URL(), s.Primary, s.Replica, 1)
		})
	}
}

func TestOneDeadShardLeavesTheOthersExactAndItsGiveBacksWork(t *testing.T) {
	t.Parallel()
	cluster := rig.StartCluster(t)
	r := open(t, cluster.URL())
	healthy, dead := charge("healthy", tagOn(t, cluster, cluster.Primaries[0]), 100, 1), charge("dead", tagOn(t, cluster, cluster.Primaries[1]), 10, 1)
	setTerms(t, r, account(1), Terms{Plan: "pro"})
	cluster.Primaries[1].Stop(syscall.SIGKILL)
	awaitOutage(t, r, dead.Tag)
	expect(t, "passed", crowd(t, 50, []Store{r}, healthy, dead), 10)
	expect(t, "used on the healthy shard", used(t, r, healthy), 10)
}

func TestAFullQueueIsDecidedByThePolicy(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t)
	r := open(t, server.URL())
	defer server.Freeze(t)()
	shard, err := r.route(0)
	rig.Check(t, err)
	rig.Eventually(t, "the queue is full", func() bool {
		for range maxQueued {
			j := newJob(t.Context(), 0)
			if r.encode(j); errors.Is(shard.enqueue(j), errQueueFull) {
				return true
			}
		}
		return false
	})
	b := take(t, r, charge("c", 0, 1, 1))
	expect(t, "passed, degraded", b.Passed && b.Charges[0].Degraded, true)
}
