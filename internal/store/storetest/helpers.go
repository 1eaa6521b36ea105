// Package storetest has the suite that every store and wrapper passes, a store
// that injects faults, and the helpers that tests of stores share.
package storetest

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/rig"
	"github.com/ratelimitd/ratelimitd/internal/store"
)

// Clock stands still until it is moved. It starts on the hour.
type Clock struct{ elapsed atomic.Int64 }

// Now is for a store's options.
func (c *Clock) Now() time.Time {
	return (500_000*algorithms.Hour + algorithms.Micros(c.elapsed.Load())).Time()
}

// Pass moves the clock.
func (c *Clock) Pass(length algorithms.Micros) { c.elapsed.Add(int64(length)) }

// decade is a window that no test on the real clock sees the end of.
var decade = algorithms.Every(10*365*24*algorithms.Hour, algorithms.At(time.Now().Add(-time.Hour)))

// Counter is a counter with a limit. Its methods make operations on it.
type Counter struct {
	descriptor.Address
	Meter algorithms.Meter
}

// NewCounter makes a fixed window that does not turn.
func NewCounter(name string, tag descriptor.Tag, limit float64) Counter {
	return Counter{
		Address: descriptor.Address{ID: descriptor.Sum(name), Tag: tag},
		Meter:   algorithms.Meter{Limit: limit, Burst: limit, MinPercent: 50, MaxPercent: 200, Window: decade},
	}
}

// Hourly makes a counter of that algorithm with a period of an hour.
func Hourly(kind algorithms.Kind, limit float64) Counter {
	c := NewCounter("hourly"+strconv.Itoa(int(kind)), 1, limit)
	c.Meter.Kind = kind
	c.Meter.Window = algorithms.Every(algorithms.Hour, 0)
	return c
}

// Op makes an operation that cannot stop its transaction.
func (c Counter) Op(kind store.OpKind, amount float64) store.Op {
	return store.Op{Kind: kind, Counter: c.Address, Meter: c.Meter, Amount: amount}
}

// Spend stops its transaction unless the amount fits.
func (c Counter) Spend(amount float64) store.Op {
	op := c.Op(store.Spend, amount)
	op.Need = amount
	op.IfOver = store.Stop
	return op
}

// Hold is Spend for a concurrency slot.
func (c Counter) Hold(slot algorithms.SlotID) store.Op {
	op := c.Spend(1)
	op.Kind = store.Hold
	op.Slot = slot
	return op
}

// Release frees the slot.
func (c Counter) Release(slot algorithms.SlotID) store.Op {
	op := c.Op(store.Release, 0)
	op.Slot = slot
	return op
}

// Receipts makes a receipt for each of the tags.
func Receipts(name string, tags ...descriptor.Tag) (all []store.Receipt) {
	for _, tag := range tags {
		key := descriptor.Address{ID: descriptor.Sum("receipt", name, strconv.Itoa(int(tag))), Tag: tag}
		all = append(all, store.Receipt{Key: key, Serial: 1, Within: 10 * algorithms.Minute, Keep: 10 * algorithms.Minute})
	}
	return all
}

// Apply fails the test on an error.
func Apply(t rig.T, s store.Store, txn store.Txn) *store.Result {
	t.Helper()
	result := new(store.Result)
	rig.Check(t, s.Apply(t.Context(), &txn, result))
	return result
}

// Do applies the operations as one transaction.
func Do(t rig.T, s store.Store, ops ...store.Op) *store.Result {
	t.Helper()
	return Apply(t, s, store.Txn{Ops: ops})
}

// Used is how much of the counter is in use, or -1 unless Redis itself answers.
func Used(t rig.T, s store.Store, c Counter) float64 {
	var result store.Result
	if s.Apply(t.Context(), &store.Txn{Ops: []store.Op{c.Op(store.Peek, 0)}}, &result) != nil || result.Degraded {
		return -1
	}
	return c.Meter.Used(result.Ops[0].Before)
}

// Crowd applies the transaction that many times from 32 goroutines, over the stores in turn, and counts those that pass.
func Crowd(t *testing.T, calls int, stores []store.Store, txn store.Txn) int {
	var passed, next atomic.Int64
	var callers sync.WaitGroup
	for range 32 {
		callers.Go(func() {
			for i := next.Add(1); i <= int64(calls); i = next.Add(1) {
				var result store.Result
				if err := stores[int(i)%len(stores)].Apply(context.Background(), &txn, &result); err != nil {
					t.Error(err)
				} else if result.Passed {
					passed.Add(1)
				}
			}
		})
	}
	callers.Wait()
	return int(passed.Load())
}

// Passing is Crowd for one store and a transaction of just these operations.
func Passing(t *testing.T, calls int, s store.Store, ops ...store.Op) int {
	return Crowd(t, calls, []store.Store{s}, store.Txn{Ops: ops})
}

// Account is a subject for tests of records.
func Account(number int) descriptor.Subject {
	return descriptor.Subject{Domain: "api", Entries: []descriptor.StoredEntry{{Key: "account", Value: strconv.Itoa(number)}}}
}

// SetTerms replaces the subject's terms.
func SetTerms(t rig.T, s store.Store, subject descriptor.Subject, terms store.Terms) *store.Terms {
	t.Helper()
	results, err := s.UpdateRecords(t.Context(), store.Edit{Subject: subject, Change: func(old *store.Terms) { *old = terms }})
	rig.Check(t, err)
	return results[0]
}

// ListAll pages through the records.
func ListAll(ctx context.Context, s store.Store, size int, betweenPages func()) (all store.Page, err error) {
	for {
		page, err := s.ListRecords(ctx, all.Next, size)
		if err != nil {
			return all, err
		}
		all.Records = append(all.Records, page.Records...)
		all.Unreadable = append(all.Unreadable, page.Unreadable...)
		all.Next = page.Next
		if all.Next == "" {
			return all, nil
		}
		betweenPages()
	}
}
