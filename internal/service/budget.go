package service

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// largestMediumCost divides the requests that a proxy's default header limits
	// allow from the largest ones, so that they never wait behind those.
	largestMediumCost = 2 << 20
	mediumCapacity    = 8 << 20
	largeCapacity     = 64 << 20

	// itemCost is about the size of our largest message as a Go struct.
	itemCost = 200

	// maxWaiting bounds the requests that wait in a lane. Each holds up to SmallRequestSize of unread input.
	maxWaiting  = 512
	longestWait = 20 * time.Second
)

// errBusy is not ResourceExhausted, which HTTP would show as 429, a denial.
var errBusy = status.Error(codes.Unavailable, "too many large requests are in progress; try again")

// budget bounds the memory of the requests in progress that are not small. A request takes
// from medium or large before it is read, and then from items before it is decoded.
// That fixed order is why requests cannot deadlock.
type budget struct {
	medium, large, items *lane
}

// processBudget is shared by every port, as the memory is.
var processBudget = newBudget()

func newBudget() *budget {
	b := &budget{
		medium: newLane(mediumCapacity),
		large:  newLane(largeCapacity),
		items:  newLane(MaxRequestItems * itemCost),
	}
	b.large.collectAfter = largeCapacity / 2
	return b
}

// lane hands out bytes in the order in which they are asked for.
type lane struct {
	free    *semaphore.Weighted
	waiting atomic.Int32

	// collectAfter is how much garbage finished requests may leave. If it is zero, Go's own pace is enough.
	collectAfter int64
	garbage      atomic.Int64
}

func newLane(capacity int64) *lane { return &lane{free: semaphore.NewWeighted(capacity)} }

func (l *lane) take(ctx context.Context, bytes int64) error {
	if l.free.TryAcquire(bytes) {
		return nil
	}
	waiting := l.waiting.Add(1)
	defer l.waiting.Add(-1)
	if waiting > maxWaiting {
		return errBusy
	}

	limited, cancel := context.WithTimeout(ctx, longestWait)
	defer cancel()
	err := l.free.Acquire(limited, bytes)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return status.FromContextError(ctx.Err()).Err()
	}
	return errBusy
}

// giveBackUsed returns bytes that are now garbage. Go would let garbage grow as large as the live
// heap, so once there is much of it, the bytes are free again only when it has been collected.
func (l *lane) giveBackUsed(bytes int64) {
	garbage := l.garbage.Add(bytes)
	if l.collectAfter == 0 || garbage < l.collectAfter {
		l.free.Release(bytes)
		return
	}
	l.garbage.Store(0)
	go func() {
		runtime.GC()
		l.free.Release(bytes)
	}()
}

// share is what one request holds of one lane. The zero share is nothing.
type share struct {
	lane  *lane
	bytes int64
}

func (s *share) take(ctx context.Context, from *lane, bytes int64) error {
	if err := from.take(ctx, bytes); err != nil {
		return err
	}
	*s = share{lane: from, bytes: bytes}
	return nil
}

// shrinkTo gives back bytes that were never used.
func (s *share) shrinkTo(bytes int64) {
	s.lane.free.Release(s.bytes - bytes)
	s.bytes = bytes
}

func (s *share) release() {
	if s.lane != nil {
		s.lane.giveBackUsed(s.bytes)
	}
	*s = share{}
}
