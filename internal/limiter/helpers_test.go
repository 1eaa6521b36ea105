package limiter

import (
	"crypto/rand"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	store "github.com/ratelimitd/ratelimitd/internal/oldstore"
	"github.com/ratelimitd/ratelimitd/internal/rig"
	"github.com/ratelimitd/ratelimitd/internal/rules"
)

var (
	cluster *rig.Cluster
	secrets = descriptor.NewSecrets(descriptor.DefaultShownKeys, "")
)

func TestMain(m *testing.M) { rig.TestMain(m, func(t rig.T) { cluster = rig.StartCluster(t) }) }

// story is a limiter on a virtual clock that starts at noon on 2026-12-31.
type story struct {
	*testing.T
	*Limiter
	elapsed *atomic.Int64
	open    func() store.Store
}

func newStory(t *testing.T, redisURL, text string) story {
	s, prefix := story{T: t, elapsed: new(atomic.Int64)}, rand.Text()
	clock := func() time.Time { return time.Date(2026, 12, 31, 12, 0, 0, int(s.elapsed.Load()), time.UTC) }
	memory := store.NewMemory(1000, clock)
	s.open = func() store.Store {
		if redisURL == "" {
			return memory
		}
		r, err := store.OpenRedis(t.Context(), store.RedisOptions{URL: redisURL, Prefix: prefix, Timeout: time.Minute, Clock: clock, Logger: slog.New(slog.DiscardHandler)})
		rig.Check(t, err)
		t.Cleanup(func() { _ = r.Close(t.Context()) })
		return r
	}
	s.Limiter = New(s.open(), Options{Secrets: secrets})
	s.load(text)
	return s
}

// tell runs the story on memory and on a Redis Cluster. text is the rules after their domain.
func tell(t *testing.T, text string, steps func(story)) {
	t.Run("memory", func(t *testing.T) { steps(newStory(t, "", text)) })
	t.Run("cluster", func(t *testing.T) { steps(newStory(t, cluster.URL(), text)) })
}

func (s story) load(text string) {
	set, err := rules.Parse(rules.Options{Secrets: secrets}, "f", []byte("domain: d\n"+text))
	rig.Check(s, err)
	s.SetRules(set)
}

func (s story) replica() story {
	set := s.Rules()
	s.Limiter = New(s.open(), s.options)
	s.SetRules(set)
	return s
}

func (s story) wait(d time.Duration) { s.elapsed.Add(int64(d)) }

// call reads descriptors that are set apart by spaces.
func (s story) call(text string, changes ...func(*Call)) *Call {
	descriptors, err := descriptor.ParseAll(strings.Fields(text))
	rig.Check(s, err)
	call := NewCall("d", descriptors...)
	call.ReturnDelay = true
	for _, change := range changes {
		change(call)
	}
	return call
}

func (s story) ask(text string, changes ...func(*Call)) *Verdict {
	s.Helper()
	v := new(Verdict)
	rig.Check(s, s.Decide(s.Context(), s.call(text, changes...), v))
	return v
}

func (s story) passes(want, calls int, text string, changes ...func(*Call)) {
	s.Helper()
	passed := 0
	for range calls {
		if s.ask(text, changes...).Allowed {
			passed++
		}
	}
	expect(s, "calls of "+text+" that passed", passed, want)
}

func (s story) left(want float64, text string) {
	s.Helper()
	expect(s, "left of "+text, s.ask(text, func(c *Call) { c.Intent = Inspect }).Checks[0].Remaining, want)
}

func (s story) target(text string) *Target {
	target, err := s.Target("d", s.call(text).Items[0].Descriptor)
	rig.Check(s, err)
	return target
}

func (s story) set(text string, terms store.Terms) {
	_, err := s.store.Update(s.Context(), secrets.Subject("d", s.call(text).Items[0].Descriptor), func(old *store.Terms) { *old = terms })
	rig.Check(s, err)
}

func cost(n uint64) func(*Call)  { return func(c *Call) { c.Cost = n } }
func id(text string) func(*Call) { return func(c *Call) { c.RequestID = text } }
func refund(c *Call)             { c.Items[0].Refund = true }

func reported(n uint64) func(*Call) {
	return func(c *Call) { c.Items[0].Cost, c.Items[0].HasCost = n, true }
}

func expect[V comparable](t rig.T, what string, got, want V) {
	if t.Helper(); got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
