package store

import (
	"cmp"
	"math"
	"slices"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
)

func (b *Batch) applies(c *Charge) bool { return c.Plan == 0 || c.Plan == b.Plan }

// decide turns each charge's State from what was stored into what must be
// stored. decide.lua is its twin: Redis runs that, returns what it had read,
// and this works out the same result with all the detail that a reply needs.
func (b *Batch) decide(now algorithms.Micros) {
	b.Passed, b.Repeated = !b.Refused, false
	for i := range b.Charges {
		c := &b.Charges[i]
		c.State = c.Meter.Advance(c.State, now)
		c.Used, c.Charged, c.Recorded = c.Meter.Used(c.State), 0, 0
		if b.applies(c) && !c.fits() {
			b.Passed = b.Passed && c.Mode&Gate == 0
			b.Repeated = b.Repeated || c.Mode&Receipt != 0
		}
	}
	if b.Repeated {
		b.Passed = true
		return
	}
	for i := range b.Charges {
		if c := &b.Charges[i]; b.applies(c) {
			c.apply(b.Passed)
		}
	}
}

func (c *Charge) fits() bool { return c.Meter.Capacity(c.State)-c.Used >= c.Need }

func (c *Charge) apply(passed bool) {
	fits := c.fits()
	if passed && (fits || c.Mode&Overdraw != 0) {
		c.Charged = c.Cost
	}
	room := max(0, math.Floor(c.Meter.Capacity(c.State)+c.Meter.Limit-c.Used))
	if !fits {
		c.Charged = min(c.Charged, room)
	}
	c.Recorded = min(c.Spent, max(0, room-c.Charged))
	if amount := c.Charged + c.Recorded; amount != 0 {
		c.State = c.Meter.Add(c.State, float64(amount*cmp.Or(c.weight, 1)), cmp.Or(c.When, c.State.At))
	}
	if !fits && c.Mode&Gate != 0 && c.Cost > 0 {
		c.State = c.Meter.Denied(c.State)
	}
}

// changed reports whether the counter has to be written.
func (c *Charge) changed() bool {
	return c.Charged+c.Recorded != 0 || c.Meter.Kind == algorithms.AdaptiveWindow && len(c.State.Log) > 0
}

// prove sets the guards to the records found, and from them Stale and Plan.
func (b *Batch) prove(found func(guard int) *Record) {
	for i := range b.Guards {
		guard, record := &b.Guards[i], found(i)
		switch {
		case i > 0 || b.Plans == nil:
			b.Stale = b.Stale || record.encodedTerms() != guard.Record.encodedTerms()
		case record == nil:
			b.Plan = NoRecord
		default:
			plan := slices.Index(b.Plans, record.Plan)
			b.Stale = plan < 0 || record.encodedTerms() != planOnly(record.Plan)
			b.Plan = uint8(FirstPlan + plan)
		}
		guard.Record = record
	}
}

// records reports usage that happened or a refund, which must reach Redis even if its caller has gone.
func (b *Batch) records() bool {
	return slices.ContainsFunc(b.Charges, func(c Charge) bool { return c.Spent != 0 })
}
