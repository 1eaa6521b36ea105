package algorithms

import "math"

// tokenBucket counts the tokens taken out rather than those left, so it starts
// full and a change of burst keeps what was used.
type tokenBucket struct{}

// slack absorbs the rounding of fractions, so that a call due at an instant passes at it.
const slack = 1e-12

// longestRefill keeps a huge burst at a tiny rate within what a Duration and a TTL can hold.
const longestRefill = 50 * 365 * 24 * 3600 * Second

func (tokenBucket) advance(m *Meter, s State, now Micros) State {
	return State{Count: max(0, s.Count-float64(now-s.At)*max(1, m.Limit)/float64(m.Window.Length))}
}

func (tokenBucket) used(_ *Meter, s State) float64 { return max(0, s.Count-slack) }

func (tokenBucket) add(m *Meter, s State, amount float64, when Micros) State {
	if when > s.At-m.Window.Length {
		s.Count = max(0, s.Count+amount)
	}
	return s
}

func (tokenBucket) reset(m *Meter, s State) Micros {
	refill := math.Ceil(s.Count * float64(m.Window.Length) / max(1, m.Limit))
	return s.At + Micros(min(refill, float64(longestRefill)))
}

func (b tokenBucket) expiry(m *Meter, s State) Micros { return b.reset(m, s) + m.Window.Length }
