package limiter

import (
	"cmp"
	"slices"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	store "github.com/ratelimitd/ratelimitd/internal/oldstore"
	"github.com/ratelimitd/ratelimitd/internal/rules"
)

// maxSpeculated bounds descriptors times plans in a call that sends every plan's limits.
const maxSpeculated = 128

// recall guesses the records that the call depends on: its account's, for the
// plan, and each descriptor's own, for overrides and bans. The store proves the guesses.
func (l *Limiter) recall(call *Call, v *Verdict) {
	b, d := &v.batch, v.Domain
	// Plans and penalties must hold from the very first, so their domains always look.
	if !d.HasAccountTerms && !d.Penalizes && !l.store.MayHaveRecords(d.Name, v.Now) {
		return
	}
	if d.HasAccountTerms {
		if entry, ok := call.Find(d.PlanBy); ok {
			account := descriptor.Descriptor{entry}.Locate(d.Name, d.ShardBy)
			record, known := l.store.Recall(account.ID)
			if b.Guards = append(b.Guards, store.Guard{Address: account, Record: record, Account: true}); !known && v.canSpeculate(account.Tag) {
				b.Plans = d.Plans
			}
		}
	}
	for i := range v.Statuses {
		status := &v.Statuses[i]
		if status.Address == (descriptor.Address{}) {
			continue
		}
		if status.guard = slices.IndexFunc(b.Guards, func(g store.Guard) bool { return g.ID == status.Address.ID }); status.guard < 0 {
			record, _ := l.store.Recall(status.Address.ID)
			status.guard, b.Guards = len(b.Guards), append(b.Guards, store.Guard{Address: status.Address, Record: record})
		}
	}
}

// canSpeculate reports whether the script can pick the plan: every limit that
// depends on it must be in the account's slot, and affect no other.
func (v *Verdict) canSpeculate(account descriptor.Tag) bool {
	return v.Domain.Plans != nil && !v.Domain.Replaces && len(v.Statuses)*len(v.Domain.Plans) <= maxSpeculated &&
		!slices.ContainsFunc(v.Statuses, func(s Status) bool {
			return s.override != nil || s.Node != nil && s.Node.HasPlans() && s.Address.Tag != account
		})
}

// terms are those of a record, or none.
func terms(record *store.Record) *store.Terms {
	if record == nil {
		return &noTerms
	}
	return &record.Terms
}

var noTerms store.Terms

func (v *Verdict) accountTerms() *store.Terms {
	if len(v.batch.Guards) == 0 || !v.batch.Guards[0].Account {
		return &noTerms
	}
	return terms(v.batch.Guards[0].Record)
}

func (v *Verdict) termsOf(status *Status) *store.Terms {
	if len(v.batch.Guards) == 0 {
		return &noTerms
	}
	return terms(v.batch.Guards[status.guard].Record)
}

func (v *Verdict) choosePlan() {
	v.Plan, v.LostPlan = cmp.Or(v.namedPlan, v.Domain.DefaultPlan), ""
	if stored := v.accountTerms().Plan; slices.Contains(v.Domain.Plans, stored) {
		v.Plan = stored
	} else if stored != "" {
		v.Plan, v.LostPlan = v.Domain.DefaultPlan, stored
	}
}

// resize applies the descriptor's stored overrides and top-ups.
func (c *Check) resize(stored *store.Terms, now algorithms.Micros) {
	if stored.Overrides == nil && stored.TopUps == nil || c.Limit.IsOverride() {
		return
	}
	m := &c.Meter
	for _, override := range stored.Overrides {
		if override.Limit == c.Limit.ID && override.Live(now.Time()) {
			if m.Burst == m.Limit || override.Amount == 0 {
				m.Burst = float64(override.Amount)
			}
			if m.Limit = float64(override.Amount); override.Burst != 0 && c.Limit.Algorithm == rules.TokenBucket {
				m.Burst = float64(override.Burst)
			}
		}
	}
	for _, topUp := range stored.TopUps {
		if topUp.Limit == c.Limit.ID && topUp.Live(now.Time()) {
			if m.Burst += float64(topUp.Amount); c.Limit.Algorithm != rules.TokenBucket {
				m.Limit = m.Burst
			}
		}
	}
	ceiling := float64(c.Limit.Algorithm.MaxAmount())
	m.Limit, m.Burst = min(m.Limit, ceiling), min(m.Burst, ceiling)
}
