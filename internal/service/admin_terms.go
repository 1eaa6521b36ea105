package service

import (
	"cmp"
	"context"
	"log/slog"
	"slices"

	pb "github.com/ratelimitd/ratelimitd/gen/ratelimitd/v1"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/limiter"
	store "github.com/ratelimitd/ratelimitd/internal/oldstore"
	"github.com/ratelimitd/ratelimitd/internal/rules"
)

// subject names a record, by values or digests, whether or not a rule still matches it.
func (a *Admin) subject(r about) (*rules.Domain, descriptor.Subject, error) {
	domain, err := a.Limiter.Domain(r.GetDomain())
	if err != nil {
		return nil, descriptor.Subject{}, err
	}
	var plain descriptor.Descriptor
	for _, entry := range r.GetEntries() {
		plain = append(plain, descriptor.Entry{Key: entry.GetKey(), Value: entry.GetValue()})
	}
	if len(plain) == 0 || len(plain) > rules.MaxEntries || slices.ContainsFunc(plain, func(e descriptor.Entry) bool { return e.Key == "" }) {
		return nil, descriptor.Subject{}, limiter.Invalid("a descriptor has from 1 to %d entries, each with a key", rules.MaxEntries)
	}
	if len(plain) > 1 || plain[0].Key != domain.PlanBy { // a plan belongs to the account, not to a pattern
		_, plain = domain.Match(plain)
	}
	subject := a.Secrets.Subject(domain.Name, plain)
	for i, entry := range r.GetEntries() {
		if entry.GetDigest() != "" {
			subject.Entries[i].Value = ""
			if err := subject.Entries[i].Digest.UnmarshalText([]byte(entry.GetDigest())); err != nil || entry.GetValue() != "" {
				return nil, descriptor.Subject{}, limiter.Invalid("an entry has either a value or a digest of 32 hexadecimal digits")
			}
		}
	}
	return domain, subject, nil
}

// update changes a record's terms, if check finds nothing wrong.
func (a *Admin) update(ctx context.Context, r about, check func(*rules.Domain) error, change func(*store.Terms)) (*pb.Record, error) {
	domain, subject, err := a.subject(r)
	if err == nil && check != nil {
		err = check(domain)
	}
	if err != nil {
		return nil, err
	}
	record, err := a.Store.Update(ctx, subject, change)
	return a.recordMessage(subject, record), err
}

func checkAccountTerms(domain *rules.Domain, r about, plan string, anchorDay uint32) error {
	if err := checkPlan(domain, plan); err != nil {
		return err
	}
	switch entries := r.GetEntries(); {
	case len(entries) != 1 || entries[0].GetKey() != domain.PlanBy:
		return limiter.Invalid("in domain %s a plan belongs to one %s: write %[2]s=NAME", domain.Name, domain.PlanBy)
	case anchorDay > 31:
		return limiter.Invalid("the anchor day must be from 1 to 31, or 0 for none")
	}
	return nil
}

// SetPlan implements AdminService.
func (a *Admin) SetPlan(ctx context.Context, r *pb.SetPlanRequest) (*pb.SetPlanResponse, error) {
	record, err := a.update(ctx, r, func(domain *rules.Domain) error {
		if r.GetPlan() == "" && r.AnchorDay == nil {
			return limiter.Invalid("give a plan, an anchor day or both")
		}
		return checkAccountTerms(domain, r, r.GetPlan(), r.GetAnchorDay())
	}, func(t *store.Terms) {
		if t.Plan = cmp.Or(r.GetPlan(), t.Plan); r.AnchorDay != nil {
			t.AnchorDay = int(r.GetAnchorDay())
		}
	})
	return &pb.SetPlanResponse{Record: record},
		a.changed(ctx, err, "set plan", r, slog.String("plan", record.GetPlan()), slog.Int("anchor_day", int(record.GetAnchorDay())))
}

// ClearPlan implements AdminService.
func (a *Admin) ClearPlan(ctx context.Context, r *pb.ClearPlanRequest) (*pb.ClearPlanResponse, error) {
	record, err := a.update(ctx, r, nil, func(t *store.Terms) { t.Plan, t.AnchorDay = "", 0 })
	return &pb.ClearPlanResponse{Record: record}, a.changed(ctx, err, "clear plan", r)
}

// override checks a message against the limits of the descriptor. A digest
// cannot be matched, so it is checked against all of the domain's.
func (a *Admin) override(domain *rules.Domain, r about, message *pb.Override) (store.Override, error) {
	target := &limiter.Target{}
	var err error
	if slices.ContainsFunc(r.GetEntries(), func(e *pb.Entry) bool { return e.GetDigest() != "" }) {
		target.Limits = slices.Collect(domain.Limits())
	} else if target, err = a.target(r); err != nil {
		return store.Override{}, err
	}
	limit, err := target.Limit(message.GetLimit())
	switch {
	case err != nil:
		return store.Override{}, err
	case max(message.GetAmount(), message.GetBurst()) > limit.Algorithm.MaxAmount():
		return store.Override{}, limiter.Invalid("a %s limit is at most %d", limit.Algorithm, limit.Algorithm.MaxAmount())
	case message.GetBurst() != 0 && (limit.Algorithm != rules.TokenBucket || message.GetAmount() == 0):
		return store.Override{}, limiter.Invalid("only a token_bucket with an amount above 0 has a burst")
	case message.GetExpires() != nil && !message.GetExpires().IsValid():
		return store.Override{}, limiter.Invalid("expires is not a valid time")
	}
	override := store.Override{Limit: limit.ID, Amount: message.GetAmount(), Burst: message.GetBurst()}
	if message.GetExpires() != nil {
		override.Expires = message.GetExpires().AsTime()
	}
	return override, nil
}

func without(overrides []store.Override, id string) []store.Override {
	return slices.DeleteFunc(overrides, func(o store.Override) bool { return id == "" || o.Limit == id })
}

// SetOverride implements AdminService.
func (a *Admin) SetOverride(ctx context.Context, r *pb.SetOverrideRequest) (*pb.SetOverrideResponse, error) {
	var override store.Override
	record, err := a.update(ctx, r, func(domain *rules.Domain) (err error) {
		if override, err = a.override(domain, r, r.GetOverride()); err == nil && (r.GetOverride() == nil || !override.Live(a.Store.Now().Time())) {
			return limiter.Invalid("give an override that has not expired")
		}
		return err
	}, func(t *store.Terms) { t.Overrides = append(without(t.Overrides, override.Limit), override) })
	return &pb.SetOverrideResponse{Record: record},
		a.changed(ctx, err, "set override", r, slog.String("limit", override.Limit), slog.Uint64("amount", override.Amount))
}

// ClearOverride implements AdminService.
func (a *Admin) ClearOverride(ctx context.Context, r *pb.ClearOverrideRequest) (*pb.ClearOverrideResponse, error) {
	var override store.Override
	record, err := a.update(ctx, r, func(domain *rules.Domain) (err error) {
		if r.GetLimit() != "" {
			override, err = a.override(domain, r, &pb.Override{Limit: r.GetLimit()})
		}
		return err
	}, func(t *store.Terms) {
		t.Overrides, t.TopUps = without(t.Overrides, override.Limit), without(t.TopUps, override.Limit)
	})
	return &pb.ClearOverrideResponse{Record: record}, a.changed(ctx, err, "clear override", r, slog.String("limit", override.Limit))
}

// AddBan implements AdminService.
func (a *Admin) AddBan(ctx context.Context, r *pb.AddBanRequest) (*pb.AddBanResponse, error) {
	length, now := r.GetDuration().AsDuration(), a.Store.Now().Time()
	record, err := a.update(ctx, r, func(*rules.Domain) error {
		if length <= 0 || length > rules.MaxBan {
			return limiter.Invalid("a ban needs a duration, of at most ten years")
		}
		_, err := a.target(r)
		return err
	}, func(t *store.Terms) {
		t.Ban = &store.Ban{Since: now, Until: now.Add(length), Forgotten: now.Add(length), Challenge: r.GetChallenge()}
	})
	return &pb.AddBanResponse{Record: record}, a.changed(ctx, err, "add ban", r, slog.Duration("for", length), slog.Bool("challenge", r.GetChallenge()))
}

// ClearBan implements AdminService.
func (a *Admin) ClearBan(ctx context.Context, r *pb.ClearBanRequest) (*pb.ClearBanResponse, error) {
	domain, subject, err := a.subject(r)
	var record *store.Record
	if err == nil {
		record, err = a.Limiter.Unban(ctx, domain, subject)
	}
	return &pb.ClearBanResponse{Record: a.recordMessage(subject, record)}, a.changed(ctx, err, "clear ban", r)
}
