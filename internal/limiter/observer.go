package limiter

import (
	"context"
	"time"
)

// Event is one finished call. An Observer must not keep any part of it.
type Event struct {
	Call    *Call
	Verdict *Verdict // meaningless if Err is set
	Err     error
	Started time.Time
	Took    time.Duration
}

// Observer is told of each call before it is answered, so it must be quick.
type Observer interface {
	Observe(context.Context, Event)
}
