package limiter

import (
	"context"
	"slices"
	"time"
)

// Event is one finished call. An Observer must not keep any part of it.
type Event struct {
	// Call has its descriptors in canonical form.
	Call *Call
	// Verdict means nothing if Err is set.
	Verdict *Verdict
	Err     error
	Started time.Time
	Took    time.Duration
}

// inCanonicalForm returns the call as it was counted, so that one client is not shown as many. It never changes c.
func (c *Call) inCanonicalForm(v *Verdict) *Call {
	shown := c
	for i := range v.Statuses[:min(len(v.Statuses), len(c.Items))] {
		canonical := v.Statuses[i].Descriptor
		if canonical == nil || slices.Equal(canonical, c.Items[i].Descriptor) {
			continue
		}
		if shown == c {
			shown = new(*c)
			shown.Items = slices.Clone(c.Items)
		}
		shown.Items[i].Descriptor = canonical
	}
	return shown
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
