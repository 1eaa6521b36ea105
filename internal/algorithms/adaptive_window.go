package algorithms

import "math"

// adaptiveWindow is a fixed window whose limit is scaled by a factor, kept in
// State.Previous. The one event in its log counts this window's denials.
type adaptiveWindow struct{ fixedWindow }

const (
	percentUp       = 10
	percentDown     = 25
	periodsToForget = 10
)

func (adaptiveWindow) advance(m *Meter, s State, now Micros) State {
	_, start, _ := m.Window.Bounds(now)
	switch {
	case s.Previous == 0 || s.At < start-periodsToForget*m.Window.Span():
		s = State{At: s.At, Count: s.Count, Previous: 100}
	case s.At < start && denials(s) > m.Limit/10:
		s.Previous -= percentDown
	case s.At < start && denials(s) == 0 && s.Count > 0:
		s.Previous += percentUp
	}
	if s.At < start {
		s.Count, s.Log = 0, nil
	}
	s.Previous = min(max(s.Previous, m.MinPercent), m.MaxPercent)
	return s
}

func (w adaptiveWindow) expiry(m *Meter, s State) Micros {
	return w.reset(m, s) + periodsToForget*m.Window.Span()
}

func adaptiveCapacity(m *Meter, s State) float64 {
	return min(math.Ceil(m.Limit*s.Previous/100), MaxAmount)
}

func denials(s State) float64 {
	if len(s.Log) == 0 {
		return 0
	}
	return s.Log[0].Amount
}

// Factor is what the limit is multiplied by at present.
func (m *Meter) Factor(s State) float64 {
	if m.Kind != AdaptiveWindow {
		return 1
	}
	return s.Previous / 100
}

// Denied notes a call that did not fit, which only an adaptive limit remembers.
func (m *Meter) Denied(s State) State {
	if m.Kind == AdaptiveWindow {
		s.Log = []Event{{At: s.At, Amount: denials(s) + 1}}
	}
	return s
}
