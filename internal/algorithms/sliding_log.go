package algorithms

import "slices"

// slidingLog remembers each charge for one period, so it is exact over any
// span of that length. A concurrency limit is a log whose period is the hold.
type slidingLog struct{}

func (slidingLog) advance(m *Meter, s State, now Micros) State {
	for len(s.Log) > 0 && s.Log[0].At <= now-m.Window.Length {
		s.Count -= s.Log[0].Amount
		s.Log = s.Log[1:]
	}
	if len(s.Log) == 0 {
		return State{}
	}
	return s
}

func (slidingLog) used(_ *Meter, s State) float64 { return s.Count }

func (slidingLog) add(m *Meter, s State, amount float64, when Micros) State {
	if when <= s.At-m.Window.Length {
		return s
	}
	cut := len(s.Log)
	for cut > 0 && s.Log[cut-1].At > when {
		cut--
	}
	if amount > 0 && cut == len(s.Log) {
		s.Count, s.Log = s.Count+amount, append(s.Log, Event{when, amount})
		return s
	}
	later := s.Log[cut:]
	var middle []Event
	if amount > 0 {
		s.Count, middle = s.Count+amount, []Event{{when, amount}}
	}
	for ; amount < 0 && cut > 0; cut-- {
		event := s.Log[cut-1]
		taken := min(event.Amount, -amount)
		s.Count, amount = s.Count-taken, amount+taken
		if taken < event.Amount {
			middle = []Event{{event.At, event.Amount - taken}}
		}
	}
	s.Log = slices.Concat(s.Log[:cut], middle, later)
	return s
}

func (slidingLog) reset(m *Meter, s State) Micros {
	if len(s.Log) == 0 {
		return s.At
	}
	return s.Log[len(s.Log)-1].At + m.Window.Length
}

func (slidingLog) expiry(m *Meter, s State) Micros { return s.At + m.Window.Length }
