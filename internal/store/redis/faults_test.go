package redis

import (
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/rig"
	"github.com/ratelimitd/ratelimitd/internal/store"
	. "github.com/ratelimitd/ratelimitd/internal/store/storetest"
)

// These tests run package fallback on real servers. Its own tests, and the
// simulation, cover its logic on virtual time.

func TestReplicasShareWhatIsLeftWhileRedisIsFrozenAndWriteItBack(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t)
	var log rig.Log
	a, b := openReplica(t, server.URL(), patient, logTo(&log)), openReplica(t, server.URL(), patient)
	both := []store.Store{a, b}
	alone, shared, unseen := NewCounter("alone", 1, 100), NewCounter("shared", 1, 100), NewCounter("unseen", 1, 100)
	for i := range 70 {
		Do(t, a, alone.Spend(1))
		Do(t, both[i%2], shared.Spend(1))
	}
	thaw := server.Freeze(t)
	awaitOutage(t, a)
	awaitOutage(t, b)
	awaitLog(t, &log, "is down")

	rig.Expect(t, "passed through one replica", Passing(t, 200, a, alone.Spend(1)), 30)
	rig.Expect(t, "passed on a counter never seen", Passing(t, 200, a, unseen.Spend(1)), 100)
	together := Crowd(t, 200, both, store.Txn{Ops: []store.Op{shared.Spend(1)}})
	if together < 27 || together > 36 {
		t.Errorf("%d passed through two replicas with 30 left", together)
	}
	thaw()
	reader := open(t, server.URL())
	awaitUsage(t, reader, alone, 100)
	awaitUsage(t, reader, shared, float64(70+together))
	awaitLog(t, &log, "is back")
	rig.Expect(t, "lines logged", [2]int{strings.Count(log.String(), "is down"), strings.Count(log.String(), "is back")}, [2]int{1, 1})
}

func TestALateAnswerIsSquaredWithWhatTheCallerWasTold(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		// others is what another replica spends, unseen, before the pause.
		others    float64
		op        func(Counter) store.Op
		onFailure store.OnFailure
		want      float64
	}{
		"passed here and there":     {0, func(c Counter) store.Op { return c.Spend(5) }, store.DecideLocally, 15},
		"passed here, denied there": {990, func(c Counter) store.Op { return c.Spend(5) }, store.DecideLocally, 1005},
		"denied here, passed there": {0, func(c Counter) store.Op { return c.Spend(5) }, store.Deny, 10},
		"a reset that failed":       {0, func(c Counter) store.Op { return c.Op(store.Reset, 0) }, store.ReturnError, 0},
		"a refund that failed":      {0, func(c Counter) store.Op { return c.Op(store.Refund, 500) }, store.ReturnError, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := rig.StartRedis(t)
			proxy := rig.StartProxy(t, server.Addr)
			s, counter := openReplica(t, "redis://"+proxy.Addr), NewCounter("c", 1, 1000)
			Do(t, s, counter.Spend(10))
			Do(t, s, counter.Op(store.Refund, 0))
			Do(t, open(t, server.URL()), counter.Spend(c.others))

			op := c.op(counter)
			op.OnFailure = c.onFailure
			resume := proxy.HoldReplyTo("evalsha")
			var result store.Result
			err := s.Apply(t.Context(), &store.Txn{Ops: []store.Op{op}, Deadline: time.Now().Add(2 * time.Second)}, &result)
			rig.Expect(t, "it was late", result.Degraded || err != nil, true)
			resume()
			rig.Eventually(t, "the answer is followed up", s.IsIdle)
			rig.Expect(t, "usage", Used(t, s, counter), c.want)
		})
	}
}

func TestARedisThatIsTooFarAwayIsReported(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t)
	proxy := rig.StartProxy(t, server.Addr)
	var log rig.Log
	s, c := openReplica(t, "redis://"+proxy.Addr, logTo(&log)), NewCounter("c", 1, 1e9)
	proxy.Delay.Store(int64(15 * time.Millisecond))
	calls := 0.0
	rig.Eventually(t, "the shard is slow", func() bool {
		for range 5 {
			Apply(t, s, store.Txn{Ops: []store.Op{c.Spend(1)}, Deadline: time.Now().Add(5 * time.Millisecond)})
			calls++
		}
		return s.Health().Shards[0].Slow
	})
	awaitLog(t, &log, "too late")
	awaitUsage(t, s, c, calls)
	rig.Expect(t, "the counter and one receipt", len(server.Client.Keys(t.Context(), "rl:{???}"+strings.Repeat("?", 22)).Val()) <= 2, true)
}

func TestFailurePoliciesAndARedisThatStartsLate(t *testing.T) {
	t.Parallel()
	addrs := []string{rig.Addr(t), rig.Addr(t), rig.Addr(t)}
	s := openReplica(t, "redis://"+addrs[0])
	counter := func(policy store.OnFailure) Counter {
		return NewCounter(string(rune('a'+policy)), descriptor.Tag(policy), 3)
	}
	under := func(policy store.OnFailure) store.Op {
		op := counter(policy).Spend(1)
		op.OnFailure = policy
		return op
	}
	admitted := map[store.OnFailure]int{store.DecideLocally: 3, store.Allow: 5, store.Deny: 0}
	for policy, want := range admitted {
		rig.Expect(t, "passed", Passing(t, 5, s, under(policy)), want)
	}
	err := s.Apply(t.Context(), &store.Txn{Ops: []store.Op{under(store.ReturnError)}}, new(store.Result))
	rig.Expect(t, "unavailable", errors.Is(err, store.ErrUnavailable), true)

	rig.StartCluster(t, addrs...)
	admitted[store.ReturnError] = 0
	for policy, want := range admitted {
		awaitUsage(t, s, counter(policy), float64(want))
	}
	rig.Eventually(t, "the shards are found", func() bool { return len(s.Health().Shards) == 3 })
}

func TestALostReplyIsChargedOnce(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t)
	proxy := rig.StartProxy(t, server.Addr)
	s, c := openReplica(t, "redis://"+proxy.Addr), NewCounter("c", 1, 100)
	Do(t, s, c.Spend(1))
	proxy.LoseReplyTo("evalsha")
	result := Do(t, s, c.Spend(1))
	rig.Expect(t, "passed, degraded", result.Passed && result.Degraded, true)
	rig.Eventually(t, "Redis answers again", func() bool { return Used(t, s, c) >= 0 && s.IsIdle() })
	rig.Expect(t, "used", Used(t, s, c), 2)
}

func TestAWriteBackThatGetsNoAnswerCountsOnce(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t)
	proxy := rig.StartProxy(t, server.Addr)
	s, c := openReplica(t, "redis://"+proxy.Addr), NewCounter("c", 1, 100)
	for i, loseRequest := range []bool{false, false, true} {
		server.Do(t, "config", "set", "maxmemory", 1)
		awaitOutage(t, s)
		Passing(t, 20, s, c.Spend(1))
		proxy.LoseRequest.Store(loseRequest)
		if i > 0 { // The first round loads the script.
			proxy.LoseReplyTo("evalsha")
		}
		server.Do(t, "config", "set", "maxmemory", 0)
		rig.Eventually(t, "the journal is empty", s.IsIdle)
		awaitUsage(t, s, c, float64(20*(i+1)))
	}
}

func TestAServerThatTakesNoWritesIsStillRead(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string][2][]any{
		"full":    {{"config", "set", "maxmemory", 1}, {"config", "set", "maxmemory", 0}},
		"demoted": {{"replicaof", "127.0.0.1", rig.Port(rig.Addr(t))}, {"replicaof", "no", "one"}},
	} {
		t.Run(name, func(t *testing.T) {
			server := rig.StartRedis(t)
			before, c := open(t, server.URL()), NewCounter("c", 1, 100)
			Do(t, before, c.Spend(90))
			SetTerms(t, before, Account(1), store.Terms{Plan: "pro"})
			server.Do(t, fault[0]...)

			s := openReplica(t, server.URL())
			result := Apply(t, s, store.Txn{Ops: []store.Op{c.Spend(1)}, Expect: []store.Version{{Record: Account(1).Home()}}})
			rig.Expect(t, "the record is seen", result.Stale, true)
			rig.Expect(t, "passed", Passing(t, 50, s, c.Spend(1)), 10)
			rig.Expect(t, "a peek has the local usage", Do(t, s, c.Op(store.Peek, 0)).Ops[0].Before.Count, 100)
			server.Do(t, fault[1]...)
			awaitUsage(t, before, c, 100)
		})
	}
}

func TestAFlushOfScriptsAndARestartNeedNoHelp(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t)
	s, c := openReplica(t, server.URL()), NewCounter("c", 1, 100)
	Do(t, s, c.Spend(1))
	server.Do(t, "script", "flush")
	rig.Expect(t, "degraded by SCRIPT FLUSH", Do(t, s, c.Spend(1)).Degraded, false)
	server.Restart(t)
	awaitUsage(t, s, c, 0)
}

func TestAReshardUnderLoadLosesAndDoublesNothing(t *testing.T) {
	t.Parallel()
	cluster := rig.StartCluster(t)
	s, home := openReplica(t, cluster.URL()), Account(1).Home()
	counter := func(name string, limit float64) Counter { return NewCounter(name, home.Tag, limit) }
	wide, tight, a, b := counter("wide", 1e9), counter("tight", 150), counter("a", 1e9), counter("b", 1e9)
	plain, once := counter("plain", 1e9), counter("once", 1e9)
	terms := SetTerms(t, s, Account(1), store.Terms{Plan: "pro"})
	stopFree, stopTight := load(t, s, a.Spend(1), b.Spend(1)), load(t, s, wide.Spend(1), tight.Spend(1))
	steps := 0.0
	for move := range 3 {
		cluster.MoveSlot(t, tagKey(home.Tag), func() {
			steps++
			result := Apply(t, s, store.Txn{Ops: []store.Op{plain.Spend(1)}, Expect: []store.Version{{Record: home, Terms: terms}}})
			rig.Expect(t, "decided by Redis in mid-migration", result.Passed && !result.Degraded, true)
			Apply(t, s, store.Txn{Ops: []store.Op{once.Spend(1)}, Receipts: Receipts(string(rune(move)), home.Tag)})
		})
	}
	free, limited := stopFree(), stopTight()
	for c, want := range map[Counter]float64{a: free, b: free, wide: limited, tight: limited, plain: steps, once: 3} {
		awaitUsage(t, s, c, want)
	}
}

func TestAListingDuringAReshardIsWholeOrFails(t *testing.T) {
	t.Parallel()
	cluster := rig.StartCluster(t)
	s := open(t, cluster.URL())
	const records = 300
	for number := range records {
		SetTerms(t, s, Account(number), store.Terms{Plan: "pro"})
	}
	// The last primary is scanned last, and its hash slot moves to the first.
	var moved string
	for number := 0; moved == ""; number++ {
		key := tagKey(Account(number).Home().Tag)
		if owner, _ := cluster.Owner(t, key); owner == cluster.Primaries[2] {
			moved = key
		}
	}
	isWholeOrFails := func(betweenPages func()) {
		all, err := ListAll(t.Context(), s, 20, betweenPages)
		if err == nil && len(all.Records) < records {
			t.Errorf("%d of %d records were listed, with no error", len(all.Records), records)
		}
	}
	pages := 0
	isWholeOrFails(func() {
		pages++
		if pages == 8 {
			cluster.MoveSlot(t, moved, func() { isWholeOrFails(func() {}) })
		}
	})
	rig.Eventually(t, "a listing is whole", func() bool {
		all, err := ListAll(t.Context(), s, 20, func() {})
		return err == nil && len(all.Records) == records
	})
}

func TestNoCallFailsInAFailoverAndSharedCountingResumes(t *testing.T) {
	for name, signal := range map[string]syscall.Signal{"killed": syscall.SIGKILL, "frozen": syscall.SIGSTOP} {
		failOver := func(t *testing.T, url string, primary, replica *rig.Redis, tag descriptor.Tag) {
			s, c := openReplica(t, url, hasty), NewCounter("c", tag, 1e9)
			stop := load(t, s, c.Spend(1))
			rig.Eventually(t, "the replica has the counter", func() bool { return replica.Says(t, "db0", "info", "keyspace") && Used(t, s, c) > 0 })
			rig.Check(t, primary.Signal(signal))
			rig.Eventually(t, "the replica is promoted", func() bool { return replica.Says(t, "role:master", "info", "replication") })
			promoted := time.Now()
			rig.Eventually(t, "shared counting resumes", func() bool { return Used(t, s, c) > 0 })
			if *soak > 0 {
				t.Logf("resumed %v after the promotion", time.Since(promoted))
			}
			passed := stop()
			rig.Eventually(t, "the outage's usage is written back", func() bool { return s.IsIdle() && Used(t, s, c) > passed/2 })
			rig.Expect(t, "counted more than passed", Used(t, s, c) > passed, false)
			rig.Eventually(t, "records are listed, and the old primary is gone", func() bool {
				_, err := ListAll(t.Context(), s, 100, func() {})
				for _, shard := range s.Health().Shards {
					if !shard.Up || shard.Name == primary.Addr {
						return false
					}
				}
				return err == nil
			})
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

func TestOneDeadShardLeavesTheOthersExact(t *testing.T) {
	t.Parallel()
	cluster := rig.StartCluster(t)
	s := openReplica(t, cluster.URL())
	healthy := NewCounter("healthy", tagOn(t, cluster, cluster.Primaries[0]), 100)
	dead := NewCounter("dead", tagOn(t, cluster, cluster.Primaries[1]), 10)
	cluster.Primaries[1].Stop(syscall.SIGKILL)
	awaitOutage(t, s)
	rig.Expect(t, "passed", Passing(t, 50, s, healthy.Spend(1), dead.Spend(1)), 10)
	rig.Expect(t, "used on the healthy shard", Used(t, s, healthy), 10)
}
