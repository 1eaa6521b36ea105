package limiter

import (
	"slices"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	store "github.com/ratelimitd/ratelimitd/internal/oldstore"
	"github.com/ratelimitd/ratelimitd/internal/rules"
)

// Verdict is the answer to a call. It can be used again for another, which saves its allocations.
type Verdict struct {
	Domain  *rules.Domain // nil if the rules have no such domain
	Now     algorithms.Micros
	Allowed bool
	// Shadowed means that the call would have been denied, but for Options.Shadow.
	Shadowed bool
	Exempt   bool
	Degraded bool
	Repeated bool // its request id had been seen, so nothing was charged
	Plan     string
	// LostPlan is a stored plan that the rules no longer name.
	LostPlan string

	Statuses []Status // one for each of the call's items
	Checks   []Check  // one for each limit that applied
	// Binding is the limit with the longest wait if denied, else the one with least left.
	Binding *Check
	// Delay is how long an allowed call waited for its turn, or must wait.
	Delay algorithms.Micros

	batch   store.Batch
	demands []demand // beside batch.Charges
	scope
}

// scope is what is worked out once for a call, however often it has to be put to the store.
type scope struct {
	cost      float64
	namedPlan string
	maxDelay  algorithms.Micros
	replaced  []string
}

// Status is the answer for one descriptor.
type Status struct {
	Address descriptor.Address // zero if the descriptor has no limits
	Node    *rules.Node        // nil if none matched
	Over    bool
	Binding *Check // nil if no limit applied
	Ban     *store.Ban

	counted  descriptor.Descriptor
	override []*rules.Limit
	guard    int
}

// Check is one limit's part in a verdict.
type Check struct {
	Item  int
	Limit *rules.Limit
	// Meter has the limit's sizes for this descriptor, with overrides and top-ups.
	Meter     algorithms.Meter
	Cost      float64 // negative for a refund
	Capacity  float64
	Used      float64 // before the call
	UsedAfter float64
	Remaining float64
	Factor    float64
	At        algorithms.Micros // when it was decided, on the store's clock
	// Reset is the time until the quota is back; for a limit that denies, until the call would pass.
	Reset    algorithms.Micros
	Never    bool // the call would never pass
	Outcome  Outcome
	Degraded bool

	charge int
	plan   uint8
	gates  bool    // the store denies the call if this limit does
	need   float64 // what must be left for the call to be within the limit
	credit float64 // how much of that a delay can make up for
	turn   algorithms.Micros
}

// Outcome is what one limit made of a call.
type Outcome uint8

// The outcomes. Only Denied and Banned stop a call.
const (
	Allowed Outcome = iota
	Delayed
	Shadowed
	Warned
	Challenged
	Denied
	Banned
	OutcomeCount
)

func (o Outcome) String() string {
	return [OutcomeCount]string{"allowed", "delayed", "shadowed", "warned", "challenged", "denied", "banned"}[o]
}

// Stops reports whether the limit turns the call away.
func (c *Check) Stops() bool { return c.Outcome >= Denied }

// Quota is the amount per period that applies at present.
func (c *Check) Quota() uint64 {
	if c.Meter.Kind == algorithms.AdaptiveWindow {
		return uint64(c.Capacity)
	}
	return uint64(c.Meter.Limit)
}

// Unlimited reports that the descriptor matched a rule that says so, and no limit applied to it.
func (v *Verdict) Unlimited(status *Status) bool {
	return status.Binding == nil && slices.ContainsFunc(v.limitsOf(status, v.Plan), func(l *rules.Limit) bool { return l.Unlimited })
}

// First returns the first check with that outcome, or nil.
func (v *Verdict) First(outcome Outcome) *Check {
	for i := range v.Checks {
		if v.Checks[i].Outcome == outcome {
			return &v.Checks[i]
		}
	}
	return nil
}

// bindsTighter orders limits for the purpose of being reported.
func (c *Check) bindsTighter(other *Check) bool {
	switch {
	case other == nil:
		return true
	case c.Stops() != other.Stops():
		return c.Stops()
	case c.Never != other.Never:
		return c.Never
	case c.Stops() || c.Remaining == other.Remaining:
		return c.Reset > other.Reset
	}
	return c.Remaining < other.Remaining
}

func (v *Verdict) reset() {
	v.batch.Reset()
	*v = Verdict{Statuses: v.Statuses[:0], Checks: v.Checks[:0], batch: v.batch, demands: v.demands}
}

// Outcome is the gravest thing that befell the call.
func (v *Verdict) Outcome() (gravest Outcome) {
	for i := range v.Checks {
		if check := &v.Checks[i]; check.Stops() != v.Allowed {
			gravest = max(gravest, check.Outcome)
		}
	}
	return gravest
}
