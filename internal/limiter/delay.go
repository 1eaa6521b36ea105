package limiter

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/rules"
)

// A call past these bounds is denied instead of being held for its turn.
const (
	maxWaiting = 10_000
	// maxWaitingBytes keeps held calls from taking the memory that large requests share, which would make others late.
	maxWaitingBytes = 8 << 10
)

// delays holds the calls that wait for their turn under on_exceed: delay.
type delays struct {
	waiting atomic.Int64
	// released is closed when the daemon is about to stop.
	released    chan struct{}
	releaseOnce sync.Once
}

// ReleaseDelayed answers the calls that are waiting for their turn, and any that
// come later, at once. They have been charged, so they pass rather than be cut off.
func (l *Limiter) ReleaseDelayed() {
	l.delays.releaseOnce.Do(func() { close(l.delays.released) })
}

// longest is how long the call could be held and still be answered in time.
func (d *delays) longest(ctx context.Context, call *Call, domain *rules.Domain) algorithms.Micros {
	const unbounded = algorithms.Hour
	if !domain.Delays || call.ReturnDelay || !call.Intent.charges() {
		return unbounded
	}
	if d.waiting.Load() >= maxWaiting || call.size() > maxWaitingBytes {
		return 0
	}
	deadline, hasOne := ctx.Deadline()
	if !hasOne {
		return unbounded
	}
	// The margin is for the trip to the store and for the answer's way back.
	left := time.Until(deadline)
	return algorithms.For(max(0, left-max(left/10, 50*time.Millisecond)))
}

func (d *delays) wait(ctx context.Context, delay time.Duration) error {
	d.waiting.Add(1)
	defer d.waiting.Add(-1)
	if deadline, hasOne := ctx.Deadline(); hasOne {
		// A slow store must not make the answer late.
		delay = min(delay, time.Until(deadline)-10*time.Millisecond)
	}
	select {
	case <-time.After(delay):
		return nil
	case <-d.released:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
