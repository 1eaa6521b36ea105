package algorithms

import "math"

// decayingWindow lets past hits fade exponentially, with one period as the time constant.
type decayingWindow struct{}

// faded is the count below which a counter is as good as unused.
const faded = 0.001

func fade(m *Meter, amount float64, age Micros) float64 {
	return float64(amount * math.Exp(-float64(age)/float64(m.Window.Length)))
}

func fadesTo(m *Meter, s State, count float64) Micros {
	return s.At + Micros(math.Ceil(float64(m.Window.Length)*math.Log(max(1, s.Count/count))))
}

func (decayingWindow) advance(m *Meter, s State, now Micros) State {
	if count := fade(m, s.Count, now-s.At); count >= faded {
		return State{Count: count}
	}
	return State{}
}

// used rounds, because a count never fades to zero and a limit of 1 must recover.
func (decayingWindow) used(_ *Meter, s State) float64 { return math.Floor(s.Count + 0.5) }

func (decayingWindow) add(m *Meter, s State, amount float64, when Micros) State {
	s.Count = max(0, s.Count+fade(m, amount, s.At-when))
	return s
}

func (decayingWindow) reset(m *Meter, s State) Micros { return fadesTo(m, s, 0.5) }

func (decayingWindow) expiry(m *Meter, s State) Micros { return fadesTo(m, s, faded) }
