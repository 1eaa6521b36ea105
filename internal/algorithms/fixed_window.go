package algorithms

// fixedWindow counts from the start of each window. It is the cheapest, and
// lets twice the limit through in a short span across a boundary.
type fixedWindow struct{}

func (fixedWindow) advance(m *Meter, s State, now Micros) State {
	if _, start, _ := m.Window.Bounds(now); s.At < start {
		return State{}
	}
	return State{Count: s.Count}
}

func (fixedWindow) used(_ *Meter, s State) float64 { return s.Count }

func (fixedWindow) add(m *Meter, s State, amount float64, when Micros) State {
	if _, start, _ := m.Window.Bounds(s.At); when >= start {
		s.Count = max(0, s.Count+amount)
	}
	return s
}

func (fixedWindow) reset(m *Meter, s State) Micros {
	_, _, finish := m.Window.Bounds(s.At)
	return finish
}

// expiry keeps a month's count for a month more, in case a new anchor day moves the window's end.
func (f fixedWindow) expiry(m *Meter, s State) Micros {
	if span := m.Window.Span(); span >= 28*24*3600*Second {
		return f.reset(m, s) + span
	}
	return f.reset(m, s)
}
