package store

import (
	"context"
	"crypto/rand"
	"flag"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/rig"
)

// Shared by the tests that break nothing; each store has a prefix of its own.
var (
	standalone *rig.Redis
	cluster    *rig.Cluster
)

func TestMain(m *testing.M) {
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")
	rig.TestMain(m, func(t rig.T) { standalone, cluster = rig.StartRedis(t), rig.StartCluster(t) })
}

const (
	hour = 3600 * algorithms.Second
	// decade is a window that no test on the real clock sees the end of.
	decade = 10 * 365 * 24 * hour
)

type clock struct{ atomic.Int64 }

func newClock() *clock {
	c := &clock{}
	c.Store(int64(500_000 * hour))
	return c
}

func (c *clock) now() time.Time              { return algorithms.Micros(c.Load()).Time() }
func (c *clock) pass(span algorithms.Micros) { c.Add(int64(span)) }

// open waits long for Redis unless told otherwise, so that a slow machine degrades nothing.
func open(t rig.T, url string, configure ...func(*RedisOptions)) *Redis {
	t.Helper()
	options := RedisOptions{URL: url, Prefix: DefaultRedisPrefix, Timeout: 30 * time.Second, Logger: slog.New(slog.DiscardHandler)}
	for _, apply := range configure {
		apply(&options)
	}
	r, err := OpenRedis(t.Context(), options)
	rig.Check(t, err)
	t.Cleanup(func() { _ = r.Close(t.Context()) })
	return r
}

func apart(c *clock) func(*RedisOptions) {
	prefix := rand.Text()[:8]
	return func(o *RedisOptions) { o.Prefix, o.Clock = prefix, c.now }
}

func hasty(o *RedisOptions) { o.Timeout = DefaultRedisTimeout }

func logTo(log *rig.Log) func(*RedisOptions) {
	return func(o *RedisOptions) { o.Logger = slog.New(slog.NewTextHandler(log, nil)) }
}

func charge(name string, tag descriptor.Tag, limit, cost float64) Charge {
	return Charge{
		Address: descriptor.Address{ID: descriptor.Sum(name), Tag: tag}, Mode: Gate, Need: cost, Cost: cost,
		Meter: algorithms.Meter{Limit: limit, Burst: limit, MinPercent: 50, MaxPercent: 200, Window: algorithms.Every(decade, algorithms.At(began))},
	}
}

var began = time.Now().Add(-time.Hour)

func (c Charge) with(change func(*Charge)) Charge {
	change(&c)
	return c
}

func (c Charge) spending(amount float64) Charge {
	c.Mode, c.Need, c.Cost, c.Spent = 0, 0, 0, amount
	return c
}

func take(t rig.T, s Store, charges ...Charge) *Batch {
	t.Helper()
	b := &Batch{Charges: append([]Charge{}, charges...)}
	rig.Check(t, s.Take(t.Context(), b))
	return b
}

// used is -1 unless Redis itself answers.
func used(t rig.T, s Store, c Charge) float64 {
	t.Helper()
	if read := take(t, s, c.spending(0)).Charges[0]; !read.Degraded {
		return read.Used
	}
	return -1
}

// crowd makes calls from 32 goroutines, over the stores in turn, and counts those that pass.
func crowd(t *testing.T, calls int, stores []Store, charges ...Charge) int {
	var passed, next atomic.Int64
	var callers sync.WaitGroup
	for range 32 {
		callers.Go(func() {
			for i := next.Add(1); i <= int64(calls); i = next.Add(1) {
				b := &Batch{Charges: append([]Charge{}, charges...)}
				if err := stores[int(i)%len(stores)].Take(context.Background(), b); err != nil {
					t.Error(err)
				} else if b.Passed {
					passed.Add(1)
				}
			}
		})
	}
	callers.Wait()
	return int(passed.Load())
}

func expect[V comparable](t rig.T, what string, got, want V) {
	if t.Helper(); got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func tagKey(tag descriptor.Tag) string { return string(appendTag(nil, tag)) }

// tagOn finds a tag that the primary holds.
func tagOn(t rig.T, c *rig.Cluster, primary *rig.Redis) (tag descriptor.Tag) {
	for ; ; tag++ {
		if owner, _ := c.Owner(t, tagKey(tag)); owner == primary {
			return tag
		}
	}
}

func account(n int) descriptor.Subject {
	return descriptor.Subject{Domain: "api", Entries: []descriptor.StoredEntry{{Key: "account", Value: strconv.Itoa(n)}}}
}
