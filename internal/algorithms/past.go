package algorithms

// This file is for usage that is booked some time after it happened.

// stepsPerMemory says how finely past usage is timed.
const stepsPerMemory = 64

// Memory is the longest that usage can go on counting.
func (m *Meter) Memory() Micros {
	span := m.Window.Span()
	switch m.Kind {
	case SlidingWindow:
		return 2 * span
	case DecayingWindow:
		return 8 * span // By then, less than a thousandth is left.
	case TokenBucket:
		return tokenBucket{}.reset(m, State{Count: m.Ceiling()}) + span
	}
	return span
}

// Together reports whether usage at the two times may be booked as one amount, at the earlier time.
func (m *Meter) Together(earlier, later Micros) bool {
	if !m.HasWindows() {
		return later-earlier <= m.Memory()/stepsPerMemory
	}
	// An anchor day that is not yet known can move a month's start to any midnight
	// of any time zone, and those all fall on a quarter of an hour.
	const quarter = 15 * Minute
	if m.Window.Span() >= 28*24*Hour && earlier/quarter != later/quarter {
		return false
	}
	_, start, _ := m.Window.Bounds(later)
	return earlier >= start
}

// Restate gives past usage and refunds (the negative amounts) in the form that
// Add needs. A bucket has refilled since, so only what it still lacks is booked.
func (m *Meter) Restate(past []Event, now Micros) []Event {
	if m.Kind != TokenBucket {
		return past
	}
	var restated []Event
	var bucket State
	for _, event := range past {
		bucket = m.Advance(bucket, event.At)
		if rest := bucket.Count + event.Amount; rest < 0 {
			// The rest of this refund is for usage that was booked before.
			restated = append(restated, Event{At: event.At, Amount: rest})
		}
		bucket = m.Add(bucket, event.Amount, event.At)
	}
	return append(restated, Event{At: now, Amount: m.Advance(bucket, now).Count})
}
