package fallback

import (
	"slices"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/store"
)

// told is what the caller was told. Redis must come to agree with it.
type told struct {
	at     algorithms.Micros
	passed bool
	// failed means that the caller got an error.
	failed        bool
	retryable     bool
	keepsReceipts bool
}

// mayRetry reports whether the caller is likely to send the same receipts again, which then makes the charge its own.
func (t told) mayRetry() bool { return t.failed && t.retryable }

// followUp books the facts of a part that Redis did not decide in time, unless Redis has counted them after all.
func (s *Store) followUp(p *part, verdict told, facts []store.Fact) {
	fate := p.failure.Fate
	mayHaveRun := fate == store.Late || fate == store.Unknown
	if verdict.keepsReceipts {
		// The receipts make it safe to book the facts whatever became of the part.
		s.journal.add(facts, p.txn.Receipts, mayHaveRun, verdict.at)
		facts = nil
	}
	switch fate {
	case store.Late:
		txn, await := p.txn.Clone(), p.failure.Await
		s.awaited.Add(1)
		go func() {
			defer s.awaited.Add(-1)
			var result store.Result
			err := await(&result)
			s.reconcile(txn, &result, err, verdict, facts)
		}()
	case store.Unknown:
		s.bookInDoubt(&p.txn, verdict, facts)
	default:
		s.journal.add(facts, nil, false, verdict.at)
	}
}

// reconcile squares a late answer with what the caller was told at the time.
func (s *Store) reconcile(txn *store.Txn, result *store.Result, err error, verdict told, facts []store.Fact) {
	if err != nil && store.AsFailure(err).Fate == store.Unknown {
		s.bookInDoubt(txn, verdict, facts)
		return
	}
	if err == nil {
		s.learn(txn, result, verdict.at)
	}
	switch {
	case err != nil, result.Stale:
		s.journal.add(facts, nil, false, verdict.at)
	case result.Repeated, result.Passed == verdict.passed:
	case result.Passed && !verdict.mayRetry():
		s.undo(opposites(txn, result, store.OpKind.NeedsPass), time.Time{})
	case verdict.keepsReceipts:
		// Redis left no receipt, so the journal will book all of the call, and what Redis took must not stay.
		s.undo(opposites(txn, result, func(kind store.OpKind) bool { return kind == store.Report }), time.Time{})
	default:
		// Redis has applied the rest, even though it denied the call.
		s.journal.add(only(facts, store.OpKind.NeedsPass), nil, false, verdict.at)
	}
}

// learn keeps a replica that never gets an answer in time from never learning anything.
func (s *Store) learn(txn *store.Txn, result *store.Result, askedAt algorithms.Micros) {
	s.memory.remember(txn, result)
	for i, record := range result.Records {
		if record.Read && s.options.Cache != nil {
			s.options.Cache.Learn(txn.Expect[i], record.Terms, askedAt)
		}
	}
}

// bookInDoubt is for a part that may or may not have run. Only freeing a slot is safe to do twice.
func (s *Store) bookInDoubt(txn *store.Txn, verdict told, facts []store.Fact) {
	releases := only(facts, func(kind store.OpKind) bool { return kind == store.Release })
	for _, op := range txn.Ops {
		if op.Kind == store.Hold && !verdict.passed && !verdict.mayRetry() {
			op.Kind = store.Release
			releases = append(releases, store.Fact{Op: op})
		}
	}
	s.journal.add(releases, nil, false, verdict.at)
}

func only(facts []store.Fact, wanted func(store.OpKind) bool) []store.Fact {
	return slices.DeleteFunc(facts, func(fact store.Fact) bool { return !wanted(fact.Op.Kind) })
}

// takeBack returns the operations that undo a part which passed in a transaction that did not, and corrects the result.
func (a *attempt) takeBack(p *part, verdict told) []store.Op {
	if !p.result.Passed || p.result.Repeated {
		return nil
	}
	hasUnconditional := slices.ContainsFunc(p.txn.Ops, func(op store.Op) bool { return op.Kind.Unconditional() })
	if verdict.mayRetry() && (hasUnconditional || !a.hasMetShardThatIsDown()) {
		// The receipt stays for the retry. That would otherwise report the usage again, or overtake the undoing and go free.
		return nil
	}
	for i, position := range p.ops {
		if result := &a.result.Ops[position]; p.txn.Ops[i].Kind.NeedsPass() && result.Applied > 0 {
			result.After = p.txn.Ops[i].Meter.Add(result.After, -result.Applied, result.After.At)
			result.Applied = 0
		}
	}
	return opposites(&p.txn, &p.result, store.OpKind.NeedsPass)
}

// hasMetShardThatIsDown reports whether retries will fail too, so that they must not use up quota on the other shards.
func (a *attempt) hasMetShardThatIsDown() bool {
	return slices.ContainsFunc(a.parts, func(p *part) bool { return p.failure != nil && !a.TakesWrites(p.tag) })
}

// opposites returns the operations that undo those of the wanted kinds, and the receipts if the transaction left any.
func opposites(txn *store.Txn, result *store.Result, wanted func(store.OpKind) bool) []store.Op {
	var undoing []store.Op
	for i, op := range txn.OpsOf(result) {
		applied := result.Ops[i]
		if !wanted(op.Kind) || applied.Applied == 0 {
			continue
		}
		opposite := store.Op{Kind: store.Refund, Counter: op.Counter, Meter: op.Meter, Amount: applied.Applied, At: applied.After.At}
		if op.Kind == store.Hold {
			opposite.Kind = store.Release
			opposite.Slot = op.Slot
		}
		undoing = append(undoing, opposite)
	}
	for i := 0; result.Passed && i < len(txn.Receipts); i++ {
		receipt := &txn.Receipts[i]
		lifetime := algorithms.Meter{Kind: algorithms.SlidingLog, Window: algorithms.Every(receipt.Keep, 0)}
		undoing = append(undoing, store.Op{Kind: store.Reset, Counter: receipt.Key, Meter: lifetime})
	}
	return undoing
}

// undo cannot fail, because what Redis does not take goes into the journal.
func (s *Store) undo(ops []store.Op, deadline time.Time) {
	if len(ops) > 0 {
		_ = s.Apply(s.life, &store.Txn{Ops: ops, Deadline: deadline}, new(store.Result))
	}
}
