package lease

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/rig"
	"github.com/ratelimitd/ratelimitd/internal/store"
	"github.com/ratelimitd/ratelimitd/internal/store/embedded"
	"github.com/ratelimitd/ratelimitd/internal/store/fallback"
	. "github.com/ratelimitd/ratelimitd/internal/store/storetest"
)

func wrap(t *testing.T, inner store.Store) *Store {
	s := Wrap(inner)
	t.Cleanup(func() { _ = s.Close(t.Context()) })
	return s
}

func TestTheContract(t *testing.T) {
	Run(t, func(t *testing.T, clock *Clock) (a, b store.Store) {
		shared := embedded.New(embedded.Options{Clock: clock.Now})
		return wrap(t, shared), wrap(t, shared)
	})
}

// counted counts the trips to a store.
type counted struct {
	store.Store
	trips atomic.Int64
}

func (c *counted) Apply(ctx context.Context, txn *store.Txn, result *store.Result) error {
	c.trips.Add(1)
	return c.Store.Apply(ctx, txn, result)
}

func synced(c Counter) store.Txn {
	op := c.Spend(1)
	op.Sync = 30 * algorithms.Second
	return store.Txn{Ops: []store.Op{op}}
}

func TestLeasesSpareTheStoreAndAdmitExactlyTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared, c := &counted{Store: embedded.New(embedded.Options{})}, NewCounter("c", 1, 25_000)
		both := []store.Store{wrap(t, shared), wrap(t, shared)}
		passed := 0
		call := func(times int) {
			for i := range times {
				time.Sleep(100 * time.Microsecond)
				if Apply(t, both[i%2], synced(c)).Passed {
					passed++
				}
			}
		}
		call(20_000)
		if passed != 20_000 || shared.trips.Load() > 500 {
			t.Errorf("%d passed, with %d trips", passed, shared.trips.Load())
		}
		time.Sleep(ReturnedWithin)
		rig.Expect(t, "usage once the leases are back", Used(t, shared, c), 20_000)
		passed += Crowd(t, 8000, both, synced(c))
		rig.Expect(t, "within the limit", passed <= 25_000, true)
		time.Sleep(ReturnedWithin)
		call(2000)
		rig.Expect(t, "passed in the end", passed, 25_000)
	})
}

func TestClosingReturnsLeases(t *testing.T) {
	shared, c := embedded.New(embedded.Options{Clock: new(Clock).Now}), NewCounter("c", 1, 1e6)
	s := wrap(t, shared)
	for range 100 {
		Apply(t, s, synced(c))
	}
	rig.Expect(t, "a slice is leased", Used(t, shared, c) > 100, true)
	rig.Check(t, s.Close(t.Context()))
	rig.Expect(t, "used", Used(t, shared, c), 100)
}

func TestASliceThatComesLateIsGivenBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared, c := embedded.New(embedded.Options{}), NewCounter("c", 1, 1e6)
		network := &Faulty{Store: shared}
		network.SetMishaps(func(txn *store.Txn) Mishap {
			if isRenewal := len(txn.Ops) > 0 && txn.Ops[0].IfOver == store.Skip; isRenewal {
				return ReplyLate
			}
			return NoMishap
		})
		s := wrap(t, fallback.Wrap(network, fallback.Options{Logger: slog.New(slog.DiscardHandler)}))
		rig.Expect(t, "passed", Crowd(t, 100, []store.Store{s}, synced(c)), 100)
		time.Sleep(2 * time.Second)
		rig.Expect(t, "used", Used(t, shared, c), 100)
	})
}
