package fallback

import (
	"log/slog"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/rig"
	"github.com/ratelimitd/ratelimitd/internal/store"
	"github.com/ratelimitd/ratelimitd/internal/store/embedded"
	. "github.com/ratelimitd/ratelimitd/internal/store/storetest"
)

type replica struct {
	*Store
	network *Faulty
}

func newReplica(t *testing.T, shared store.Store, journalBytes int) replica {
	network := &Faulty{Store: shared}
	s := Wrap(network, Options{Logger: slog.New(slog.DiscardHandler), JournalBytes: journalBytes})
	t.Cleanup(func() { _ = s.Close(t.Context()) })
	return replica{s, network}
}

func TestTheContract(t *testing.T) {
	Run(t, func(t *testing.T, clock *Clock) (a, b store.Store) {
		shared := embedded.New(embedded.Options{Clock: clock.Now})
		return newReplica(t, shared, 0), newReplica(t, shared, 0)
	})
}

// virtually runs the test on virtual time, which starts at a midnight.
func virtually(t *testing.T, test func(t *testing.T, shared store.Store)) {
	synctest.Test(t, func(t *testing.T) { test(t, embedded.New(embedded.Options{})) })
}

// heal gives the write-back all the time that it needs.
func (r replica) heal(t *testing.T) {
	r.network.SetAll(Up)
	time.Sleep(time.Second)
	rig.Expect(t, "all is written back", r.IsIdle(), true)
}

func every(period algorithms.Micros, name string, limit float64) Counter {
	c := NewCounter(name, descriptor.Sum(name).Tag(), limit)
	c.Meter.Window = algorithms.Every(period, 0)
	return c
}

func TestALateAnswerThatDiffersFromTheLocalOneIsPutRight(t *testing.T) {
	for _, mishap := range []Mishap{RequestLate, ReplyLate} {
		for _, receipts := range [][]store.Receipt{nil, Receipts("r", 1)} {
			virtually(t, func(t *testing.T, shared store.Store) {
				r, c := newReplica(t, shared, 0), NewCounter("c", 1, 10)
				txn := store.Txn{Ops: []store.Op{c.Spend(4)}, Receipts: receipts}
				Do(t, r, c.Spend(10))
				Do(t, shared, c.Op(store.Reset, 0))
				time.Sleep(time.Second)
				r.network.Once(mishap)
				rig.Expect(t, "passed, on a counter remembered as spent", Apply(t, r, txn).Passed, false)
				r.heal(t)
				rig.Expect(t, "usage after a denial", Used(t, shared, c), 0)

				Do(t, shared, c.Spend(10))
				r.network.Once(mishap)
				rig.Expect(t, "passed, on a counter remembered as empty", Apply(t, r, txn).Passed, true)
				r.heal(t)
				rig.Expect(t, "usage after a pass", Used(t, shared, c), 14)
			})
		}
	}
}

func TestACallWithAReceiptIsExactWhateverBefallsIt(t *testing.T) {
	for mishap := range MishapCount {
		virtually(t, func(t *testing.T, shared store.Store) {
			a, b, c := newReplica(t, shared, 0), newReplica(t, shared, 0), NewCounter("c", 1, 100)
			txn := store.Txn{Ops: []store.Op{c.Spend(4)}, Receipts: Receipts("r", 1)}
			a.network.Once(mishap)
			Apply(t, a, txn)
			a.heal(t)
			rig.Expect(t, "usage", Used(t, shared, c), 4)
			b.network.SetAll(Down)
			Apply(t, b, txn)
			rig.Expect(t, "repeated on one replica", Apply(t, b, txn).Repeated, true)
			b.heal(t)
			rig.Expect(t, "usage after a retry elsewhere", Used(t, shared, c), 4)
		})
	}
}

func TestAWriteBackCountsOnceWhateverBefallsIt(t *testing.T) {
	for mishap := range MishapCount {
		virtually(t, func(t *testing.T, shared store.Store) {
			r, c := newReplica(t, shared, 0), NewCounter("c", 1, 100)
			r.network.SetAll(Down)
			Passing(t, 20, r, c.Spend(1))
			r.network.Once(mishap)
			r.heal(t)
			rig.Expect(t, "usage", Used(t, shared, c), 20)
		})
	}
}

func TestAWriteBackInDoubtIsGivenUpWhenItsReceiptWouldBeGone(t *testing.T) {
	virtually(t, func(t *testing.T, shared store.Store) {
		r, c := newReplica(t, shared, 0), NewCounter("c", 1, 100)
		r.network.SetAll(Down)
		Passing(t, 20, r, c.Spend(1))
		r.network.Once(ReplyLost)
		r.network.SetAll(Up)
		time.Sleep(writeBackInterval * 3 / 2)
		r.network.SetAll(Down)
		time.Sleep(receiptKeep.Duration() + time.Minute)
		r.heal(t)
		rig.Expect(t, "usage", Used(t, shared, c), 20)
		rig.Expect(t, "the loss is counted", r.Health().Lost.Unanswered, 1)
	})
}

func TestAFullJournalDropsTheShortestPeriodsFirst(t *testing.T) {
	for name, flood := range map[string]func(i int) store.Txn{
		"addresses": func(i int) store.Txn {
			return store.Txn{Ops: []store.Op{every(algorithms.Minute, strconv.Itoa(i), 5).Spend(1)}}
		},
		"request ids": func(i int) store.Txn {
			c := every(algorithms.Minute, strconv.Itoa(i), 5)
			return store.Txn{Ops: []store.Op{c.Spend(1)}, Receipts: Receipts(strconv.Itoa(i), c.Tag)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			virtually(t, func(t *testing.T, shared store.Store) {
				const size = 100_000
				r := newReplica(t, shared, size)
				before, after := every(30*24*algorithms.Hour, "before", 1000), every(24*algorithms.Hour, "after", 1000)
				r.network.SetAll(Down)
				Passing(t, 500, r, before.Spend(1))
				for i := range 2000 {
					Apply(t, r, flood(i))
				}
				Passing(t, 500, r, after.Spend(1))
				health := r.Health()
				rig.Expect(t, "bounded, with the loss counted", health.JournalBytes <= size && health.Lost.JournalFull > 1000, true)
				r.heal(t)
				rig.Expect(t, "usage", [2]float64{Used(t, shared, before), Used(t, shared, after)}, [2]float64{500, 500})
			})
		})
	}
}

func TestRequestIDsCannotCrowdOutTheirOwnUsage(t *testing.T) {
	virtually(t, func(t *testing.T, shared store.Store) {
		r, c := newReplica(t, shared, 100_000), NewCounter("c", 1, 1e9)
		r.network.SetAll(Down)
		for i := range 2000 {
			Apply(t, r, store.Txn{Ops: []store.Op{c.Spend(1)}, Receipts: Receipts(strconv.Itoa(i), 1)})
		}
		r.heal(t)
		rig.Expect(t, "usage", Used(t, shared, c), 2000)
	})
}

func TestAfterAnOutageEachAlgorithmHoldsWhatItWouldHave(t *testing.T) {
	for kind := range algorithms.KindCount {
		virtually(t, func(t *testing.T, shared store.Store) {
			r, undisturbed := newReplica(t, shared, 0), embedded.New(embedded.Options{})
			c := every(algorithms.Minute, "c", 200)
			c.Meter.Kind = kind
			r.network.SetAll(Down)
			// The window turns between the two bursts, and a trickle follows.
			for _, step := range []struct {
				wait   time.Duration
				amount float64
			}{{55 * time.Second, 100}, {10 * time.Second, 50}, {5 * time.Second, 3}, {5 * time.Second, 3}} {
				time.Sleep(step.wait)
				Do(t, r, c.Spend(step.amount))
				Do(t, undisturbed, c.Spend(step.amount))
			}
			r.heal(t)
			if got, want := Used(t, shared, c), Used(t, undisturbed, c); got < want-1 || got > want+1 {
				t.Errorf("algorithm %d holds %v, not %v", kind, got, want)
			}
		})
	}
}

func TestACallAfterTheOutageSeesWhatWasAdmittedInIt(t *testing.T) {
	virtually(t, func(t *testing.T, shared store.Store) {
		r, c := newReplica(t, shared, 0), NewCounter("c", 1, 10)
		r.network.SetAll(Down)
		Passing(t, 8, r, c.Spend(1))
		r.network.SetAll(Up)
		Do(t, r, c.Op(store.Refund, 3))
		rig.Expect(t, "passed", Passing(t, 20, r, c.Spend(1)), 5)
	})
}

func TestOnOneReplicaTheOrderOfAnswersDoesNotShrinkItsShare(t *testing.T) {
	virtually(t, func(t *testing.T, shared store.Store) {
		r, c := newReplica(t, shared, 0), NewCounter("c", 1, 100)
		txn := &store.Txn{Ops: []store.Op{c.Spend(1)}}
		var results []*store.Result
		for range 50 {
			results = append(results, Apply(t, shared, *txn))
		}
		for i := range results {
			r.memory.remember(txn, results[i*7%50])
		}
		r.network.SetAll(Down)
		rig.Expect(t, "passed", Passing(t, 100, r, c.Spend(1)), 50)
	})
}

func TestASlotThatMayHaveBeenTakenForADeniedCallIsFreed(t *testing.T) {
	for mishap := Refused; mishap < MishapCount; mishap++ {
		virtually(t, func(t *testing.T, shared store.Store) {
			r, c := newReplica(t, shared, 0), Hourly(algorithms.SlidingLog, 1)
			Do(t, r, c.Hold(1))
			Do(t, shared, c.Release(1))
			time.Sleep(time.Second)
			r.network.Once(mishap)
			rig.Expect(t, "passed, with the slot remembered as taken", Do(t, r, c.Hold(2)).Passed, false)
			r.heal(t)
			rig.Expect(t, "slots taken", Used(t, shared, c), 0)
		})
	}
}

func TestReplicasThatAreCutOffTogetherAdmitWhatWasLeft(t *testing.T) {
	for _, gap := range []time.Duration{time.Millisecond, 20 * time.Second} {
		virtually(t, func(t *testing.T, shared store.Store) {
			c := every(24*algorithms.Hour, "c", 1000)
			big, small := newReplica(t, shared, 0), newReplica(t, shared, 0)
			round := func() (passed int) {
				for _, r := range []replica{big, big, big, small} {
					time.Sleep(gap)
					passed += Passing(t, 1, r, c.Spend(1))
				}
				return passed
			}
			for range 100 {
				round()
			}
			big.network.SetAll(Down)
			small.network.SetAll(Down)
			passed := 0
			for range 200 {
				passed += round()
			}
			if passed < 540 || passed > 660 {
				t.Errorf("with %v between calls, %d passed of the 600 that were left", gap, passed)
			}
			big.heal(t)
			small.heal(t)
			rig.Expect(t, "usage", Used(t, shared, c), float64(400+passed))
		})
	}
}
