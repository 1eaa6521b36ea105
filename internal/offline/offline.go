// Package offline runs the real limiter with no daemon, on a clock of the caller's choosing.
package offline

import (
	"log/slog"
	"math"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/accounts"
	"github.com/ratelimitd/ratelimitd/internal/limiter"
	"github.com/ratelimitd/ratelimitd/internal/rules"
	"github.com/ratelimitd/ratelimitd/internal/store/embedded"
)

// Limiter starts with fresh counters, and evicts none: a test or a log has no flood to guard against.
func Limiter(set *rules.Set, clock func() time.Time) *limiter.Limiter {
	store := embedded.New(embedded.Options{Clock: clock, MaxCounters: math.MaxInt32, MaxLogBytes: math.MaxInt})
	a := accounts.New(store, accounts.NewCache(), slog.New(slog.DiscardHandler))
	a.SetRules(set)
	return limiter.New(a, limiter.Options{})
}
