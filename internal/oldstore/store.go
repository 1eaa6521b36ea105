// Package store keeps counters and records, in memory or in Redis.
package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
)

// ErrUnavailable wraps every failure to reach the store.
var ErrUnavailable = errors.New("the store is unavailable")

func unavailable(cause error) error { return fmt.Errorf("%w: %w", ErrUnavailable, cause) }

// ErrBadCursor means that a cursor did not come from Records.
var ErrBadCursor = errors.New("the page token is not one that this store gave out")

// Store is the contract that both stores keep.
type Store interface {
	// Take decides a batch and writes the results into it. Charges that share a
	// tag commit together. Others are charged side by side and given back if the
	// batch does not pass, so quota can be held for a round trip but never overspent.
	Take(ctx context.Context, batch *Batch) error
	// Now is the store's clock.
	Now() algorithms.Micros

	// MayHaveRecords is false only if the domain had none a moment ago, well within a second.
	MayHaveRecords(domain string, now algorithms.Micros) bool
	// Recall is the best guess at a record without a round trip; nil means none.
	// A Guard proves the guess.
	Recall(id descriptor.Digest) (record *Record, known bool)
	// Read returns a subject's record, or nil.
	Read(ctx context.Context, subject descriptor.Subject) (*Record, error)
	// Update changes a subject's terms atomically, and may call change more than once.
	Update(ctx context.Context, subject descriptor.Subject, change func(*Terms)) (*Record, error)
	// Records lists about size records from cursor on; "" starts and ends the list.
	Records(ctx context.Context, cursor string, size int) (page []*Record, next string, err error)

	// Health describes each shard.
	Health() []ShardHealth
	// Close writes back what is owed, for as long as ctx allows.
	Close(ctx context.Context) error
}

// ShardHealth is the state of one Redis primary.
type ShardHealth struct {
	Name string `json:"name"`
	Up   bool   `json:"up"`
}

// FailurePolicy says what decides a charge whose shard cannot.
type FailurePolicy uint8

// The values of on_store_failure.
const (
	FailLocal FailurePolicy = iota
	FailAllow
	FailDeny
	FailError
)

// Batch is one call's dealings with the store.
type Batch struct {
	Charges []Charge // at most one per counter and plan
	Guards  []Guard
	// Plans lets a call be decided in one round trip when its account's record
	// is not known. Guards[0] is then that record, which may be absent or hold
	// just one of these plans.
	Plans []string
	// Refused means that the call is denied whatever the counters say.
	Refused bool

	Result
}

// Result is what came of a batch.
type Result struct {
	Passed bool
	// Stale means that a guard was wrong. It is now right, and nothing was charged.
	Stale bool
	// Repeated means that a receipt was there already, so its charges were not made again.
	Repeated bool
	// Plan is the Charge.Plan that applied: NoRecord, or FirstPlan plus an index in Plans.
	Plan uint8
}

// Values of Charge.Plan. Zero applies under every plan.
const (
	NoRecord = iota + 1
	FirstPlan
)

// Guard is a record that the charges were worked out from.
type Guard struct {
	descriptor.Address
	Record *Record
	// Account marks the record with the call's plan, which may belong to none of its counters. It comes first.
	Account bool
}

// Mode is how a charge takes part in the verdict.
type Mode uint8

// A charge with no mode is made if the batch passes and it fits.
const (
	// Gate fails the batch unless Need fits.
	Gate Mode = 1 << iota
	// Overdraw makes the charge even if it does not fit.
	Overdraw
	// Receipt marks a request as done: if it does not fit, its tag's charges are not made again.
	Receipt
)

// Charge is what a call does to one counter. Debt stops at one period's limit.
type Charge struct {
	descriptor.Address
	Meter     algorithms.Meter
	Mode      Mode
	Plan      uint8
	OnFailure FailurePolicy
	Need      float64           // what must be left for the charge to fit
	Cost      float64           // charged if the batch passes
	Spent     float64           // charged regardless; negative for a refund
	When      algorithms.Micros // when Spent happened, if not now
	Sync      algorithms.Micros // how long a leased slice lasts; 0 for exact counting

	Outcome
}

// Outcome is what became of a charge.
type Outcome struct {
	Used     float64          // before the call
	State    algorithms.State // after it
	Charged  float64          // how much of Cost was charged
	Recorded float64          // how much of Spent was
	Degraded bool             // OnFailure decided

	weight float64 // how much the whole fleet is thought to spend for each unit spent here
}

// Reset empties the batch for another call.
func (b *Batch) Reset() { *b = Batch{Charges: b.Charges[:0], Guards: b.Guards[:0]} }

// Adjustment is a charge that changes c's counter by amount, as of when c was made.
func (c *Charge) Adjustment(amount float64) Charge {
	return Charge{Address: c.Address, Meter: c.Meter, Spent: amount, When: c.State.At}
}

// NewReceipt is the charge that marks the request id as done in one slot, for as long as life.
func NewReceipt(id descriptor.Digest, tag descriptor.Tag, life algorithms.Micros) Charge {
	return Charge{
		Address: descriptor.Address{ID: id, Tag: tag}, Mode: Receipt, Need: 1, Cost: 1,
		Meter: algorithms.Meter{Kind: algorithms.SlidingLog, Limit: 1, Burst: 1, Window: algorithms.Every(life, 0)},
	}
}
