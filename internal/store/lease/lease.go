// Package lease is a store around a store that carries out sync: it charges a
// slice of a busy counter's quota in advance, and spends that without a trip.
// A slice is already counted, so it can deny others early but can never admit too much.
package lease

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/store"
)

const (
	maxLeases = 10_000
	// A slice is at most this fraction of what is left, so slices vanish near the limit.
	sliceDivisor = 10
	// A slice for fewer calls than this would cost more trips than it saves.
	leastCalls = 16
	// idleAfter is how long a lease lasts without a check of its terms. With
	// sweepInterval, it is why every lease is back within ReturnedWithin.
	idleAfter     = 2 * store.FreshFor
	sweepInterval = 50 * time.Millisecond
)

// ReturnedWithin is how soon every replica that can reach Redis has returned a lease whose terms have changed.
const ReturnedWithin = time.Second

// Store implements store.Store.
type Store struct {
	store.Store

	mutex  sync.Mutex
	leases map[descriptor.Digest]*lease
	// returning counts the leases that are on their way back.
	returning sync.WaitGroup

	stop    context.CancelFunc
	stopped chan struct{}
}

type lease struct {
	// op is the call's operation that earned the lease.
	op store.Op
	// state is the counter as the store last showed it, with the balance counted as used.
	state   algorithms.State
	balance float64
	// slice is the balance after the last top-up, which was at toppedUpAt. demand is what calls have cost since.
	slice, demand float64
	toppedUpAt    algorithms.Micros
	// checkedAt is when the store last confirmed the terms.
	checkedAt  algorithms.Micros
	isRenewing bool
	// hasFailed ends the lease. Each further try could leave a slice charged until its late answer came.
	hasFailed bool
}

// Wrap starts the wrapper. Closing it closes inner.
func Wrap(inner store.Store) *Store {
	life, stop := context.WithCancel(context.Background())
	s := &Store{Store: inner, leases: map[descriptor.Digest]*lease{}, stop: stop, stopped: make(chan struct{})}
	go s.keepSweeping(life)
	return s
}

// Apply implements store.Store.
func (s *Store) Apply(ctx context.Context, txn *store.Txn, result *store.Result) error {
	if !isLeasable(txn) {
		return s.Store.Apply(ctx, txn, result)
	}
	result.Start(txn)
	isChecked := txn.AccountIsFresh(s.Now())
	if renewal, leases := s.startRenewal(txn, isChecked); renewal != nil {
		err := s.Store.Apply(ctx, renewal, result)
		isChecked = err == nil && !result.Stale && !result.Degraded
		s.finishRenewal(renewal, leases, result, isChecked)
		if err == nil && result.Stale {
			return nil
		}
	}
	if isChecked && s.spend(txn, result) {
		return nil
	}
	err := s.Store.Apply(ctx, txn, result)
	if err == nil && result.Passed && !result.Degraded {
		s.noteDemand(txn, result)
	}
	return err
}

// isLeasable reports whether leases could spare all of the transaction its trip.
func isLeasable(txn *store.Txn) bool {
	for i := range txn.Ops {
		op := &txn.Ops[i]
		if op.Sync == 0 || op.Kind != store.Spend || op.IfOver != store.Stop {
			return false
		}
	}
	return len(txn.Ops) > 0 && len(txn.Alternatives) == 0 && len(txn.Receipts) == 0 && !txn.Banned
}

// leaseFor is nil unless there is a lease that is good for the operation. The caller holds the mutex.
func (s *Store) leaseFor(op *store.Op, now algorithms.Micros) *lease {
	l := s.leases[op.Counter.ID]
	if l == nil || l.op.Meter != op.Meter || l.hasLapsed(now) {
		return nil
	}
	return l
}

func (l *lease) hasLapsed(now algorithms.Micros) bool {
	return l.hasFailed || now >= min(l.toppedUpAt+l.op.Sync, l.checkedAt+idleAfter, l.op.Meter.Reset(l.state))
}

// spend decides the transaction from the leases, if each of them can pay.
func (s *Store) spend(txn *store.Txn, result *store.Result) bool {
	now := s.Now()
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for i := range txn.Ops {
		op := &txn.Ops[i]
		l := s.leaseFor(op, now)
		if l == nil || l.balance < max(op.Amount, op.Need) || !store.IsFresh(l.checkedAt, now) {
			return false
		}
	}
	result.Passed = true
	result.StartOps(txn.Ops)
	for i := range txn.Ops {
		op := &txn.Ops[i]
		l := s.leases[op.Counter.ID]
		before := algorithms.State{At: max(now, l.state.At), Count: max(0, l.state.Count-l.balance)}
		after := algorithms.State{At: before.At, Count: before.Count + op.Amount}
		result.Ops[i] = store.OpResult{Before: before, After: after, Applied: op.Amount, Fits: true}
		l.balance -= op.Amount
		l.demand += op.Amount
	}
	return true
}

// noteDemand follows an exact decision. A counter earns a slice with enough calls in one interval.
func (s *Store) noteDemand(txn *store.Txn, result *store.Result) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for i := range txn.Ops {
		op, after := &txn.Ops[i], result.Ops[i].After
		l := s.leases[op.Counter.ID]
		if l == nil && len(s.leases) < maxLeases {
			l = &lease{op: *op, toppedUpAt: after.At, checkedAt: after.At, state: after}
			s.leases[op.Counter.ID] = l
		}
		if l == nil || s.leaseFor(op, after.At) == nil {
			continue
		}
		l.demand += op.Amount
		l.checkedAt = max(l.checkedAt, after.At)
		if l.balance == 0 && !l.isRenewing {
			l.state = after
		}
	}
}

// topUp is how much to add to the lease now, which is often nothing.
func (l *lease) topUp(cost float64, now algorithms.Micros) float64 {
	if l.balance > l.slice/2 && now < l.toppedUpAt+l.op.Sync/2 {
		return 0
	}
	// Top-ups come every half interval, so four times the demand covers two intervals.
	left := l.op.Meter.Remaining(l.state) + l.balance
	slice := math.Floor(min(4*l.demand, left/sliceDivisor))
	if slice < leastCalls*cost {
		return 0
	}
	return max(0, slice-l.balance)
}

// startRenewal returns a transaction that tops the leases up and checks their terms, if that is due and would spare the call its own.
func (s *Store) startRenewal(txn *store.Txn, accountIsFresh bool) (*store.Txn, []*lease) {
	now := s.Now()
	s.mutex.Lock()
	defer s.mutex.Unlock()
	isDue := !accountIsFresh
	for i := range txn.Ops {
		op := &txn.Ops[i]
		l := s.leaseFor(op, now)
		if l == nil || l.isRenewing {
			return nil, nil
		}
		topUp := l.topUp(op.Amount, now)
		if l.balance+topUp < op.Amount {
			return nil, nil
		}
		isDue = isDue || topUp > 0 || !store.IsFresh(l.checkedAt, now)
	}
	if !isDue {
		return nil, nil
	}

	renewal := &store.Txn{Expect: txn.Expect, Deadline: txn.Deadline}
	var leases []*lease
	for _, op := range txn.Ops {
		l := s.leases[op.Counter.ID]
		l.isRenewing = true
		leases = append(leases, l)
		op.Amount = l.topUp(op.Amount, now)
		op.Need = op.Amount
		op.IfOver = store.Skip
		// A slice must come from the store itself, never from a local decision.
		op.OnFailure = store.ReturnError
		renewal.Ops = append(renewal.Ops, op)
	}
	return renewal, leases
}

func (s *Store) finishRenewal(renewal *store.Txn, leases []*lease, result *store.Result, isApplied bool) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for i, l := range leases {
		l.isRenewing = false
		l.hasFailed = !isApplied
		if !isApplied {
			continue
		}
		meter, granted := &renewal.Ops[i].Meter, result.Ops[i]
		if meter.Reset(granted.After) != meter.Reset(l.state) {
			// The balance belonged to a window that has ended.
			l.balance = 0
		}
		l.state = granted.After
		l.checkedAt = granted.After.At
		if granted.Applied > 0 {
			l.balance += granted.Applied
			l.slice = l.balance
			l.demand = 0
			l.toppedUpAt = granted.After.At
		}
	}
}

func (s *Store) keepSweeping(life context.Context) {
	defer close(s.stopped)
	ticker := time.NewTicker(sweepInterval)
	defer ticker.Stop()
	for {
		select {
		case <-life.Done():
			return
		case <-ticker.C:
			s.returnLapsed(s.Now())
		}
	}
}

// returnLapsed gives back what is left of the leases that have lapsed by then.
func (s *Store) returnLapsed(now algorithms.Micros) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for id, l := range s.leases {
		if l.isRenewing || !l.hasLapsed(now) {
			continue
		}
		delete(s.leases, id)
		if l.balance == 0 {
			continue
		}
		refund := store.Op{Kind: store.Refund, Counter: l.op.Counter, Meter: l.op.Meter, Amount: l.balance, At: l.state.At}
		s.returning.Go(func() {
			// The inner store journals a refund that it cannot apply.
			_ = s.Store.Apply(context.Background(), &store.Txn{Ops: []store.Op{refund}}, new(store.Result))
		})
	}
}

// Close implements store.Store. It returns every lease.
func (s *Store) Close(ctx context.Context) error {
	s.stop()
	<-s.stopped
	s.returnLapsed(math.MaxInt64)
	s.returning.Wait()
	return s.Store.Close(ctx)
}
