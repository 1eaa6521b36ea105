package limiter

import (
	"context"
	"time"
)

// Event is one finished call. An Observer must not keep any part of it.
type Event struct {
	Call *Call
	// Verdict means nothing if Err is set.
	Verdict *Verdict
	Err     error
	Started time.Time
	Took    time.Duration
}

// Observer is told of each call before it is answered, so it must be quick.
type Observer interface {
	Observe(context.Context, Event)
}

// SettlementObserver is an Observer that is told of each settlement too.
type SettlementObserver interface {
	Observer
	ObserveSettlement(Settlement, error)
}
