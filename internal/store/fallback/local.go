package fallback

import (
	"math"
	"slices"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/store"
)

// conclude gives the transaction one verdict, deciding here what Redis did not,
// and then makes the stored counters agree with that verdict.
func (a *attempt) conclude() error {
	if len(a.parts) == 0 {
		a.result.Passed = a.result.Passed || !a.result.Stale && !a.txn.Banned
		return nil
	}
	now := a.Now()
	var err error
	var facts []store.Fact
	if !a.result.Stale {
		facts, err = a.decide(now)
	}
	verdict := told{at: now, passed: a.result.Passed, failed: err != nil, retryable: a.txn.Retryable}

	a.result.Receipted = len(a.txn.Receipts) > 0 && verdict.passed && a.keepsReceipts()
	verdict.keepsReceipts = a.result.Receipted
	if !verdict.passed && !verdict.retryable && !a.result.Stale && len(a.txn.Receipts) > 0 {
		verdict.unwanted = slices.DeleteFunc(a.facts(), func(f store.Fact) bool { return f.Op.Kind != store.Spend || f.Op.IfOver == store.Skip })
	}
	factsOf := a.assign(facts)
	var undoing []store.Op
	for _, p := range a.parts {
		if p.failure != nil {
			a.followUp(p, verdict, factsOf[p])
		} else if !verdict.passed {
			undoing = append(undoing, a.takeBack(p, verdict)...)
		}
	}
	if undoing != nil {
		a.undo(undoing, a.txn.Deadline)
	}
	return err
}

// decide sets the result's verdict. It returns the facts of the call if some of it was decided locally.
func (a *attempt) decide(now algorithms.Micros) ([]store.Fact, error) {
	failure := a.firstFailure()
	if failure == nil {
		a.result.Passed = a.passes(a.txn.OpsOf(a.result), a.repeatedInRedis())
		return nil, nil
	}
	facts := a.facts()
	a.memory.mutex.Lock()
	defer a.memory.mutex.Unlock()

	if a.isInDoubt() {
		a.result.Degraded = true
		a.result.Alternative = a.mostGenerous(now)
	}
	ops := a.txn.OpsOf(a.result)
	a.markLocal(ops)
	repeated := a.repeatedInRedis()
	a.checkReceiptsLocally(repeated, now)
	local := a.memory.judge(ops, a.result.Ops, now)
	a.result.Passed = a.passes(ops, repeated)

	if a.wantsError(ops) {
		a.result.Passed = false
		return nil, failure
	}
	local.dropRepeated(repeated)
	a.memory.change(local, a.result.Ops, a.result.Passed)
	facts = a.whatHappened(facts, ops, repeated)
	a.memory.countElsewhere(facts, ops, now)
	if a.result.Passed {
		a.leaveReceiptsLocally(repeated, now)
	}
	return facts, nil
}

func (a *attempt) firstFailure() *store.Failure {
	for _, p := range a.parts {
		if p.failure != nil {
			// The caller is not given Await, since the answer is for this store to follow up.
			return &store.Failure{Fate: p.failure.Fate, Cause: p.failure.Cause, Key: p.failure.Key}
		}
	}
	return nil
}

// isInDoubt reports whether the account could be on any of the alternatives.
func (a *attempt) isInDoubt() bool {
	for i := range a.txn.Expect {
		if a.txn.Expect[i].IsAccount {
			return len(a.txn.Alternatives) > 0 && !a.result.Records[i].Read
		}
	}
	return false
}

// mostGenerous picks the first alternative that passes, or else the one that would pass soonest.
// It picks Txn.Ops by returning nil. The caller holds the memory's mutex.
func (a *attempt) mostGenerous(now algorithms.Micros) *store.Terms {
	candidates := append([]store.Alternative{{Ops: a.txn.Ops}}, a.txn.Alternatives...)
	var best *store.Terms
	shortest := algorithms.Micros(math.MaxInt64)
	for _, candidate := range candidates {
		if slices.ContainsFunc(candidate.Ops, failsClosed) {
			// The rules ask for caution, and another plan must not be a way around that.
			return candidate.Account
		}
		if wait := a.memory.waitFor(candidate.Ops, now); wait < shortest {
			best, shortest = candidate.Account, wait
		}
	}
	return best
}

func canDeny(op store.Op) bool { return op.IfOver == store.Stop || op.Quota != 0 }

func failsClosed(op store.Op) bool {
	return op.OnFailure == store.ReturnError || op.OnFailure == store.Deny && canDeny(op)
}

// markLocal sets Degraded on the operations that Redis did not decide.
func (a *attempt) markLocal(ops []store.Op) {
	for _, p := range a.parts {
		if p.failure == nil {
			continue
		}
		if p.isWhole {
			a.result.StartOps(ops)
			for i := range ops {
				a.result.Ops[i].Degraded = true
			}
		}
		for _, position := range p.ops {
			a.result.Ops[position].Degraded = true
		}
	}
	a.result.Degraded = a.result.Degraded || slices.ContainsFunc(a.result.Ops, func(r store.OpResult) bool { return r.Degraded })
}

// tagSet is the tags whose receipts show that their part of the transaction was done before.
type tagSet map[descriptor.Tag]bool

// repeatedInRedis also sets the result's ReceiptAt.
func (a *attempt) repeatedInRedis() tagSet {
	repeated := tagSet{}
	for _, p := range a.parts {
		if p.failure != nil || len(p.txn.Receipts) == 0 {
			continue
		}
		if p.result.Repeated {
			repeated[p.tag] = true
		}
		a.noteReceiptTime(&p.result)
	}
	return repeated
}

// noteReceiptTime keeps the time of the first tag's receipt, so that every try of a request reports the same.
func (a *attempt) noteReceiptTime(from *store.Result) {
	if a.result.ReceiptAt == 0 {
		a.result.ReceiptAt = from.ReceiptAt
	}
}

func (a *attempt) localReceipts(yield func(*store.Receipt) bool) {
	for _, p := range a.parts {
		for i := 0; p.failure != nil && i < len(p.txn.Receipts); i++ {
			if !yield(&p.txn.Receipts[i]) {
				return
			}
		}
	}
}

func (a *attempt) checkReceiptsLocally(repeated tagSet, now algorithms.Micros) {
	for receipt := range a.localReceipts {
		var checked store.Result
		store.CheckReceipt(receipt, a.memory.counters.Get(receipt.Key.ID, now).State, now, &checked)
		if checked.Repeated {
			repeated[receipt.Key.Tag] = true
		}
		a.noteReceiptTime(&checked)
	}
}

func (a *attempt) leaveReceiptsLocally(repeated tagSet, now algorithms.Micros) {
	for receipt := range a.localReceipts {
		if !repeated[receipt.Key.Tag] {
			a.memory.putReceipt(receipt, now, now)
		}
	}
}

// passes weighs every operation, wherever it was judged. It also sets the result's Repeated.
func (a *attempt) passes(ops []store.Op, repeated tagSet) bool {
	isAllRepeated := len(repeated) > 0
	for i := range ops {
		if repeated[ops[i].Counter.Tag] {
			a.result.Ops[i].Fits = true
		} else {
			isAllRepeated = false
		}
	}
	passed := isAllRepeated || !a.txn.Banned && store.Passes(ops, a.result.Ops)
	a.result.Repeated = passed && len(repeated) > 0
	return passed
}

// wantsError reports whether an operation under ReturnError was not decided, in a call where that matters.
func (a *attempt) wantsError(ops []store.Op) bool {
	isDeniedAnyway := a.txn.Banned
	hasUnconditional, asksForError := false, false
	for i, op := range ops {
		result := a.result.Ops[i]
		isDeniedAnyway = isDeniedAnyway || !result.Degraded && op.IfOver == store.Stop && !result.Fits
		if result.Degraded && op.OnFailure == store.ReturnError {
			asksForError = true
			hasUnconditional = hasUnconditional || op.Kind.Unconditional()
		}
	}
	return asksForError && (hasUnconditional || !isDeniedAnyway)
}

func (a *attempt) facts() []store.Fact {
	if a.txn.Planner != nil {
		return a.txn.Planner.Facts()
	}
	return plainFacts(a.txn.Ops)
}

func plainFacts(ops []store.Op) []store.Fact {
	facts := make([]store.Fact, len(ops))
	for i, op := range ops {
		facts[i] = store.Fact{Op: op}
	}
	return facts
}

// whatHappened keeps the facts that the verdict has made true.
func (a *attempt) whatHappened(facts []store.Fact, ops []store.Op, repeated tagSet) []store.Fact {
	skipped := map[descriptor.Address]bool{}
	for i, op := range ops {
		if op.Kind.NeedsPass() && op.IfOver == store.Skip && !a.result.Ops[i].Fits {
			skipped[op.Counter] = true
		}
	}
	return slices.DeleteFunc(facts, func(fact store.Fact) bool {
		op := &fact.Op
		isLeftOut := op.Kind.NeedsPass() && (!a.result.Passed || skipped[op.Counter])
		return op.Kind == store.Peek || isLeftOut || repeated[op.Counter.Tag]
	})
}

// assign gives each fact to the part that has its counter. A counter of another plan goes to its tag's first part.
func (a *attempt) assign(facts []store.Fact) map[*part][]store.Fact {
	if len(facts) == 0 {
		return nil
	}
	if a.parts[0].isWhole {
		return map[*part][]store.Fact{a.parts[0]: facts}
	}
	owners := map[descriptor.Address]*part{}
	for _, p := range slices.Backward(a.parts) {
		owners[descriptor.Address{Tag: p.tag}] = p
		for _, op := range p.txn.Ops {
			owners[op.Counter] = p
		}
	}
	assigned := map[*part][]store.Fact{}
	for _, fact := range facts {
		owner := owners[fact.Op.Counter]
		if owner == nil {
			owner = owners[byTag(fact.Op.Counter)]
		}
		assigned[owner] = append(assigned[owner], fact)
	}
	return assigned
}

// keepsReceipts reports whether the journal is to keep the transaction's receipts.
// Without them its facts take far less room, but another replica could book them too.
func (a *attempt) keepsReceipts() bool {
	mayHaveRun := func(p *part) bool {
		return p.failure != nil && (p.failure.Fate == store.Late || p.failure.Fate == store.Unknown)
	}
	return a.journal.hasRoomForReceipts() || slices.ContainsFunc(a.parts, mayHaveRun) || slices.ContainsFunc(a.txn.Ops, isPastUsage)
}

// isPastUsage reports whether the operation books what another call admitted.
func isPastUsage(op store.Op) bool {
	return op.At != 0 && (op.Kind == store.Report || op.Kind.NeedsPass())
}
