package limiter

import (
	"sync"
	"testing"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/rig"
)

const budget = `descriptors:
  - {key: tokens, rate_limit: {unit: hour, requests_per_unit: 1000}}
  - {key: exports, rate_limit: {algorithm: concurrency, max: 2, hold: 10m}}`

// reserve is empty if the call is denied.
func (s story) reserve(text string, changes ...func(*Call)) string {
	call, v := s.call(text, changes...), new(Verdict)
	call.Intent = Reserve
	if err := s.Decide(s.Context(), call, v); err != nil {
		s.Error(err)
	} else if v.Allowed {
		return v.Reservation(call)
	}
	return ""
}

func (s story) settle(reservation string, actual uint64) Settlement {
	settled, err := s.Settle(s.Context(), reservation, &actual)
	rig.Check(s, err)
	return settled
}

func TestParallelReservationsDoNotOverspendAndSettleOnce(t *testing.T) {
	tell(t, budget, func(s story) {
		admitted, other := make(chan string, 20), s.replica()
		var callers sync.WaitGroup
		for range 20 {
			callers.Go(func() {
				if reservation := s.reserve("tokens=a", cost(500)); reservation != "" {
					admitted <- reservation
				}
			})
		}
		callers.Wait()
		expect(s, "admitted", len(admitted), 2)
		first, second := <-admitted, <-admitted
		expect(s, "settling", other.settle(first, 100), Settlement{})
		expect(s, "settling again", s.settle(first, 0), Settlement{Repeated: true})
		s.left(400, "tokens=a")

		s.wait(time.Hour)
		s.ask("tokens=a", cost(600))
		expect(s, "settling late", s.settle(second, 0), Settlement{Expired: true})
		s.left(400, "tokens=a")
		s.settle(s.reserve("tokens=a", cost(100)), 700)
		s.left(0, "tokens=a")

		_, err := s.Settle(s.Context(), "A"+first, nil)
		expect(s, "error", err, error(InvalidError("the reservation is not one that Reserve gave out")))
	})
}

func TestConcurrencySlots(t *testing.T) {
	tell(t, budget, func(s story) {
		first := s.reserve("exports=a tokens=a", cost(50))
		s.wait(time.Minute)
		s.reserve("exports=a")
		expect(s, "a third", s.reserve("exports=a"), "")
		s.passes(5, 5, "exports=a") // a call that cannot name a slot takes none
		s.settle(first, 20)
		s.settle(first, 20)
		s.left(980, "tokens=a")
		s.left(1, "exports=a")
		s.wait(10 * time.Minute)
		s.left(2, "exports=a")
	})
}

func TestARequestIDMakesARetrySafe(t *testing.T) {
	tell(t, budget, func(s story) {
		s.passes(3, 3, "tokens=a tokens=b", cost(1000), id("r1"))
		s.passes(0, 2, "tokens=a", cost(1), id("r1"))
		s.passes(2, 2, "tokens=a", cost(300), id("r2"), refund)
		s.left(300, "tokens=a")

		first := s.reserve("tokens=a tokens=c", cost(200), id("r3"))
		s.wait(time.Second)
		s.settle(s.replica().reserve("tokens=a tokens=c", cost(200), id("r3")), 50)
		expect(s, "the first try's reservation", s.settle(first, 0).Repeated, true)
		s.left(250, "tokens=a")
		s.left(950, "tokens=c")
	})
}
