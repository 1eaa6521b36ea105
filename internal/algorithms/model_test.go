package algorithms

import (
	"flag"
	"math"
	"math/big"
	"testing"

	"pgregory.net/rapid"
)

func init() { _, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true") }

const epoch = 1_800_000_000 * Second

// spare is the plain model: what is left at now, worked out from every admitted call.
func spare(m *Meter, admitted []Event, now Micros) float64 {
	period := m.Window.Length
	sum := func(weight func(at Micros) float64) (total float64) {
		for _, event := range admitted {
			total += event.Amount * weight(event.At)
		}
		return total
	}
	counted := func(holds func(at Micros) bool) float64 {
		return sum(func(at Micros) float64 { return map[bool]float64{true: 1}[holds(at)] })
	}
	thisWindow := counted(func(at Micros) bool { return at/period == now/period })
	switch m.Kind {
	case SlidingWindow:
		last := Micros(counted(func(at Micros) bool { return at/period == now/period-1 }))
		return m.Limit - thisWindow - float64((last*(period-now%period)+period-1)/period)
	case SlidingLog:
		return m.Limit - counted(func(at Micros) bool { return now-at < period })
	case TokenBucket:
		full, last := big.NewRat(int64(m.Burst), 1), epoch
		tokens := new(big.Rat).Set(full)
		for _, event := range append(admitted[:len(admitted):len(admitted)], Event{At: now}) {
			if tokens.Add(tokens, big.NewRat(int64(event.At-last)*int64(m.Limit), int64(period))); tokens.Cmp(full) > 0 {
				tokens.Set(full)
			}
			tokens, last = tokens.Sub(tokens, big.NewRat(int64(event.Amount), 1)), event.At
		}
		return float64(new(big.Int).Div(tokens.Num(), tokens.Denom()).Int64())
	case DecayingWindow:
		return m.Limit - math.Round(sum(func(at Micros) float64 { return math.Exp(float64(at-now) / float64(period)) }))
	}
	return m.Limit - thisWindow
}

func TestEachAlgorithmFollowsItsModelAndItsRetryAfterIsExact(t *testing.T) {
	for kind := range AdaptiveWindow {
		rapid.Check(t, func(t *rapid.T) {
			period := Micros(rapid.SampledFrom([]int{1, 10, 60, 3600}).Draw(t, "period")) * Second
			m := &Meter{Kind: kind, Limit: float64(rapid.IntRange(1, 30).Draw(t, "limit")), Window: Every(period, 0)}
			if m.Burst = m.Limit; kind == TokenBucket {
				m.Burst = float64(rapid.IntRange(1, 60).Draw(t, "burst"))
			}
			var state State
			var admitted []Event
			now := epoch
			for range 80 {
				now += rapid.SampledFrom([]Micros{0, 0, 0, 1, period / 7, period / 3, period - 1, period}).Draw(t, "wait")
				cost := float64(rapid.IntRange(1, 8).Draw(t, "cost"))
				state = m.Advance(state, now)
				if got, want := m.Remaining(state), max(0, spare(m, admitted, now)); got != want {
					t.Fatalf("algorithm %d has %v left; its model has %v", kind, got, want)
				}
				if m.Fits(state, cost) {
					state, admitted = m.Add(state, cost, now), append(admitted, Event{At: now, Amount: cost})
					continue
				}
				wait, ever := m.Wait(state, cost)
				passesAfter := func(seconds int64) bool { return spare(m, admitted, now+Micros(seconds)*Second) >= cost }
				if ever != (cost <= m.Burst) || ever && (!passesAfter(wait.Seconds()) || passesAfter(wait.Seconds()-1)) {
					t.Fatalf("algorithm %d says to retry a cost of %v after %d s (ever: %v)", kind, cost, wait.Seconds(), ever)
				}
			}
		})
	}
}

func TestTimeRunningBackwardsGrantsNothing(t *testing.T) {
	for kind := range KindCount {
		m := &Meter{Kind: kind, Limit: 5, Burst: 5, MinPercent: 50, MaxPercent: 200, Window: Every(60*Second, 0)}
		spent := m.Add(m.Advance(State{}, epoch), 5, epoch)
		if back := m.Advance(spent, epoch-3600*Second); m.Fits(back, 1) || m.Fits(m.Advance(back, epoch), 1) {
			t.Errorf("algorithm %d grants quota when the clock is set back", kind)
		}
	}
}

func TestAnExpiredStateHoldsNoUsage(t *testing.T) {
	for kind := range KindCount {
		m := &Meter{Kind: kind, Limit: 5, Burst: 50, MinPercent: 50, MaxPercent: 200, Window: Every(60*Second, 0)}
		inDebt := m.Add(m.Advance(State{}, epoch+Second), 55, epoch+Second)
		if used := m.Used(m.Advance(inDebt, m.Expiry(inDebt))); used != 0 {
			t.Errorf("algorithm %d still has %v in use at its expiry", kind, used)
		}
	}
}
