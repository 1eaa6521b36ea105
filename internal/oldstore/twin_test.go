package store

import (
	"math"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/rig"
)

// foldedTake puts the batch to Redis as one script call that stands for several.
func foldedTake(t rig.T, r *Redis, charges []Charge, calls int) (results []*job) {
	shard, err := r.route(0)
	rig.Check(t, err)
	for range calls {
		j := newJob(t.Context(), 0)
		j.Charges = append(j.Charges, charges...)
		r.encode(j)
		results = append(results, j)
	}
	shard.mutex.Lock()
	shard.queue = append(shard.queue, results...)
	shard.mutex.Unlock()
	shard.wake <- struct{}{}
	for _, j := range results {
		<-j.done
		rig.Check(t, j.err)
	}
	return results
}

func drawCharge(t *rapid.T, name string, meter algorithms.Meter, now algorithms.Micros, plain bool) Charge {
	c := charge(name, 0, 0, float64(rapid.IntRange(1, 4).Draw(t, "cost")))
	if c.Meter = meter; plain {
		return c
	}
	switch rapid.IntRange(0, 9).Draw(t, "kind of charge") {
	case 0:
		c.Mode = 0
	case 1:
		c.Mode = Overdraw
	case 2:
		c.Cost, c.Spent = 0, c.Cost*3
	case 3:
		c = c.spending(float64(rapid.IntRange(-9, 9).Draw(t, "adjustment")))
		c.When = now - meter.Window.Length*algorithms.Micros(rapid.IntRange(0, 5).Draw(t, "age"))/4
	case 4:
		c.Need -= 2.5
	}
	return c
}

// The model test in package algorithms holds the Go side to a plain model; this holds Lua to Go.
func TestScriptsStoreWhatTheirGoTwinsDo(t *testing.T) {
	test, clock := t, newClock()
	redis := open(t, standalone.URL(), apart(clock))
	trial := 0
	rapid.Check(t, func(t *rapid.T) {
		trial++
		memory, plain := NewMemory(1000, clock.now), rapid.IntRange(0, 3).Draw(t, "plain") == 0
		meters := make([]algorithms.Meter, rapid.IntRange(1, 3).Draw(t, "counters"))
		for i := range meters {
			m := &meters[i]
			m.Limit, m.MinPercent, m.MaxPercent = float64(rapid.IntRange(0, 20).Draw(t, "limit")), 50, 200
			if m.Burst, m.Window = m.Limit, algorithms.Every(hour, -hour/3); !plain {
				m.Kind = algorithms.Kind(rapid.IntRange(0, int(algorithms.KindCount)-1).Draw(t, "algorithm"))
			}
			if m.Kind == algorithms.TokenBucket {
				m.Burst *= 2
			} else if m.Kind <= algorithms.SlidingWindow && !plain && rapid.Bool().Draw(t, "uneven") {
				m.Window = algorithms.Window{Start: redis.Now() + 2*hour, Before: hour - 7, Length: hour + 9, After: hour + 3}
			}
		}
		for range 25 {
			clock.pass(rapid.SampledFrom([]algorithms.Micros{0, 0, 1, hour / 10, hour / 3, hour - 1, hour}).Draw(t, "wait"))
			var charges []Charge
			for i, meter := range meters {
				charges = append(charges, drawCharge(t, strconv.Itoa(trial*10+i), meter, redis.Now(), plain))
			}
			started := time.Now()
			jobs := foldedTake(test, redis, charges, rapid.IntRange(1, 5).Draw(t, "calls"))
			var want *Batch
			for _, j := range jobs {
				if want = take(test, memory, charges...); j.Passed != want.Passed {
					t.Fatalf("Redis passed: %v; memory passed: %v", j.Passed, want.Passed)
				}
			}
			for _, c := range want.Charges {
				// The keys' TTLs run on the real clock, and may be as short as a second.
				key := string(redis.appendKey(nil, "", c.Address))
				if standalone.Client.Persist(t.Context(), key); time.Since(started) > time.Second/2 {
					t.Skip("the machine stalled")
				}
				stored, err := algorithms.ParseState(standalone.Client.Get(t.Context(), key).Val())
				stored, c.State = c.Meter.Advance(stored, redis.Now()), c.Meter.Advance(c.State, redis.Now())
				if err != nil || math.Abs(stored.Count-c.State.Count)+math.Abs(stored.Previous-c.State.Previous) > 1e-9 || !slices.Equal(byTime(stored, c), byTime(c.State, c)) {
					t.Fatalf("Lua stored %+v (%v); Go has %+v", stored, err, c)
				}
			}
		}
	})
}

// byTime merges a log's events of one instant, which Lua writes as one.
func byTime(s algorithms.State, c Charge) (merged []algorithms.Event) {
	for _, event := range s.Log {
		if c.Meter.Kind == algorithms.AdaptiveWindow {
			event.At = 0
		}
		if last := len(merged) - 1; last >= 0 && merged[last].At == event.At {
			merged[last].Amount += event.Amount
		} else {
			merged = append(merged, event)
		}
	}
	return merged
}
