package algorithms

// slidingWindow adds to this window's count the share of the last one that a
// period ending now still covers. It assumes that those hits were evenly spread.
type slidingWindow struct{ fixedWindow }

func (slidingWindow) advance(m *Meter, s State, now Micros) State {
	switch earlier, start, _ := m.Window.Bounds(now); {
	case s.At < earlier:
		return State{}
	case s.At < start:
		return State{Previous: s.Count}
	}
	return s
}

func (slidingWindow) used(m *Meter, s State) float64 {
	_, start, finish := m.Window.Bounds(s.At)
	return s.Count + s.Previous*float64(finish-s.At)/float64(finish-start)
}

func (slidingWindow) add(m *Meter, s State, amount float64, when Micros) State {
	earlier, start, finish := m.Window.Bounds(s.At)
	switch {
	case when >= start:
		s.Count += amount
	case when >= earlier:
		s.Previous = max(0, s.Previous+amount)
	}
	if s.Count < 0 {
		// The rest of a refund comes off what the last window still weighs.
		s.Previous = max(0, s.Previous+s.Count*float64(finish-start)/float64(finish-s.At))
		s.Count = 0
	}
	return s
}

func (w slidingWindow) expiry(m *Meter, s State) Micros { return w.reset(m, s) + m.Window.Span() }
