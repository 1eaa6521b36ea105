package store

import (
	"sync"
	"testing"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/rig"
)

// fleet is two replicas of one store, on a clock that stands still.
type fleet struct {
	a, b  Store
	clock *clock
}

func TestConformance(t *testing.T) {
	onRedis := func(url string) func(*testing.T, *clock) fleet {
		return func(t *testing.T, c *clock) fleet {
			options := apart(c)
			return fleet{open(t, url, options), open(t, url, options), c}
		}
	}
	for kind, start := range map[string]func(*testing.T, *clock) fleet{
		"memory": func(_ *testing.T, c *clock) fleet {
			m := NewMemory(DefaultMemoryCounters, c.now)
			return fleet{m, m, c}
		},
		"standalone": onRedis(standalone.URL()), "cluster": onRedis(cluster.URL()),
	} {
		for name, check := range conformance {
			t.Run(kind+"/"+name, func(t *testing.T) { check(t, start(t, newClock())) })
		}
	}
}

func hourly(kind algorithms.Kind, limit, cost float64) Charge {
	return charge(string(rune('a'+kind)), 1, limit, cost).with(func(c *Charge) { c.Meter.Kind, c.Meter.Window = kind, algorithms.Every(hour, 0) })
}

func setTerms(t *testing.T, s Store, subject descriptor.Subject, terms Terms) *Record {
	record, err := s.Update(t.Context(), subject, func(old *Terms) { *old = terms })
	rig.Check(t, err)
	return record
}

var conformance = map[string]func(*testing.T, fleet){
	"a crowd gets exactly the limit": func(t *testing.T, f fleet) {
		for kind := range algorithms.KindCount {
			expect(t, "passed", crowd(t, 300, []Store{f.a, f.b}, hourly(kind, 100, 1)), 100)
			expect(t, "used", int(used(t, f.a, hourly(kind, 100, 1))+0.5), 100)
		}
	},
	"a denied call costs nothing, in one slot or across shards": func(t *testing.T, f fleet) {
		first, second := tagOn(t, cluster, cluster.Primaries[0]), tagOn(t, cluster, cluster.Primaries[1])
		for name, tokenTag := range map[string]descriptor.Tag{"together": first, "apart": second} {
			account, token := charge("account"+name, first, 100, 1), charge("token"+name, tokenTag, 10, 1)
			expect(t, "passed", crowd(t, 1000, []Store{f.a, f.b}, account, token), 10)
			expect(t, "the account's usage", used(t, f.b, account), 10)
		}
	},
	"recorded usage goes into debt by at most one limit, even in a denied call": func(t *testing.T, f fleet) {
		tokens, blocked := charge("tokens", 1, 1000, 0), charge("blocked", 2, 0, 1)
		expect(t, "passed", take(t, f.a, tokens.spending(1200), blocked).Passed, false)
		expect(t, "used", used(t, f.b, tokens), 1200)
		take(t, f.a, tokens.spending(2*algorithms.MaxAmount))
		expect(t, "used", used(t, f.b, tokens), 2000)
	},
	"a refund works on a spent counter, at once, and stops at zero": func(t *testing.T, f fleet) {
		for kind := range algorithms.KindCount {
			take(t, f.a, hourly(kind, 10, 10))
			expect(t, "passed when spent", take(t, f.a, hourly(kind, 10, 1)).Passed, false)
			take(t, f.a, hourly(kind, 10, 0).spending(-1))
			expect(t, "passed after a refund", crowd(t, 5, []Store{f.a}, hourly(kind, 10, 1)), 1)
			take(t, f.a, hourly(kind, 10, 0).spending(-99))
			expect(t, "passed after a huge refund", crowd(t, 20, []Store{f.a}, hourly(kind, 10, 1)), 10)
		}
	},
	"a change of limit keeps usage, and a denial is not held against a cheaper call": func(t *testing.T, f fleet) {
		take(t, f.a, charge("c", 1, 10, 8))
		expect(t, "a cost of 5 passed", take(t, f.a, charge("c", 1, 10, 5)).Passed, false)
		expect(t, "passed at the old limit", crowd(t, 50, []Store{f.a}, charge("c", 1, 10, 1)), 2)
		expect(t, "passed at the new limit", crowd(t, 50, []Store{f.a}, charge("c", 1, 20, 1)), 10)
	},
	"another replica's refund is seen within 250 ms": func(t *testing.T, f fleet) {
		c := charge("c", 1, 1, 1)
		take(t, f.a, c)
		take(t, f.b, c.spending(-1))
		f.clock.pass(freshFor)
		expect(t, "passed", take(t, f.a, c).Passed, true)
	},
	"a late adjustment is dropped with its window": func(t *testing.T, f fleet) {
		c := hourly(algorithms.FixedWindow, 10, 4)
		first := take(t, f.a, c).Charges[0]
		f.clock.pass(hour)
		take(t, f.a, c)
		take(t, f.b, first.Adjustment(-4))
		expect(t, "used", used(t, f.a, c), 4)
	},
	"the largest amounts stay exact": func(t *testing.T, f fleet) {
		take(t, f.a, charge("c", 1, algorithms.MaxAmount, algorithms.MaxAmount-3))
		expect(t, "passed", crowd(t, 9, []Store{f.a, f.b}, charge("c", 1, algorithms.MaxAmount, 1)), 3)
	},
	"a receipt makes a retry free": func(t *testing.T, f fleet) {
		receipt := charge("receipt", 1, 1, 1).with(func(c *Charge) { c.Mode = Receipt })
		expect(t, "passed", crowd(t, 40, []Store{f.a, f.b}, charge("c", 1, 5, 5), receipt), 40)
		expect(t, "used", used(t, f.a, charge("c", 1, 5, 0)), 5)
	},
	"a wrong guard charges nothing in any slot, and is put right": func(t *testing.T, f fleet) {
		setTerms(t, f.a, account(1), Terms{Plan: "pro"})
		home := account(1).Home()
		near, far := charge("near", home.Tag, 5, 1), charge("far", home.Tag+1, 5, 1)
		b := &Batch{Charges: []Charge{near, far, charge("spent", 7, 5, 0).spending(2)}, Guards: []Guard{{Address: home}}}
		rig.Check(t, f.b.Take(t.Context(), b))
		expect(t, "stale", b.Stale && b.Guards[0].Record.Plan == "pro", true)
		b.Result = Result{}
		rig.Check(t, f.b.Take(t.Context(), b))
		expect(t, "usage", [3]float64{used(t, f.a, near), used(t, f.a, far), used(t, f.a, charge("spent", 7, 5, 0))}, [3]float64{1, 1, 2})
	},
	"the store picks the plan of an unknown account": func(t *testing.T, f fleet) {
		setTerms(t, f.a, account(1), Terms{Plan: "pro"})
		setTerms(t, f.a, account(2), Terms{Plan: "pro", AnchorDay: 9})
		for n, want := range []Result{{Plan: NoRecord}, {Plan: FirstPlan + 1, Passed: true}, {Stale: true}} {
			home := account(n).Home()
			b := &Batch{Plans: []string{"free", "pro"}, Guards: []Guard{{Address: home}}}
			for plan, limit := range []float64{0, 0, 5} {
				b.Charges = append(b.Charges, charge(home.ID.String(), home.Tag, limit, 1).with(func(c *Charge) { c.Plan = uint8(NoRecord + plan) }))
			}
			if rig.Check(t, f.b.Take(t.Context(), b)); b.Stale {
				b.Result = Result{Stale: true}
			}
			expect(t, "result", b.Result, want)
			expect(t, "charged", used(t, f.a, charge(home.ID.String(), home.Tag, 5, 0)) == 1, want.Passed)
		}
	},
	"racing updates lose nothing, and reach every shard_by's copy": func(t *testing.T, f fleet) {
		subject := account(1)
		subject.Entries = append(subject.Entries, descriptor.StoredEntry{Key: "token", Digest: descriptor.Sum("t")})
		var writers sync.WaitGroup
		for i := range 20 {
			writers.Go(func() {
				if _, err := []Store{f.a, f.b}[i%2].Update(t.Context(), subject, func(terms *Terms) { terms.AnchorDay++ }); err != nil {
					t.Error(err)
				}
			})
		}
		writers.Wait()
		for _, address := range subject.Addresses() {
			b := &Batch{Guards: []Guard{{Address: address}}}
			rig.Check(t, f.a.Take(t.Context(), b))
			expect(t, "updates", b.Guards[0].Record.AnchorDay, 20)
		}
	},
	"records are listed once each, in pages, until they are cleared or lapse": func(t *testing.T, f fleet) {
		for n := range 60 {
			subject := account(n)
			subject.Entries = append(subject.Entries, descriptor.StoredEntry{Key: "method", Value: "GET"})[:1+n%2]
			setTerms(t, f.a, subject, Terms{Overrides: []Override{{Limit: "day"}}})
		}
		expect(t, "cleared", setTerms(t, f.a, account(0), Terms{}), nil)
		expect(t, "lapsed", setTerms(t, f.a, account(2), Terms{Overrides: []Override{{Expires: f.clock.now().Add(-time.Second)}}}), nil)
		listed := 0
		for cursor, more := "", true; more; more = cursor != "" {
			page, next, err := f.b.Records(t.Context(), cursor, 7)
			rig.Check(t, err)
			listed, cursor = listed+len(page), next
		}
		expect(t, "listed", listed, 58)
		_, _, err := f.b.Records(t.Context(), "nonsense", 7)
		expect(t, "error", err, ErrBadCursor)
	},
}
