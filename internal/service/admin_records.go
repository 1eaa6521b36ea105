package service

import (
	"cmp"
	"context"
	"log/slog"
	"slices"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/ratelimitd/ratelimitd/gen/ratelimitd/v1"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/limiter"
	store "github.com/ratelimitd/ratelimitd/internal/oldstore"
)

const (
	defaultPageSize = 100
	maxPageSize     = 5000
	importWriters   = 16
)

// recordMessage leaves out what has lapsed.
func (a *Admin) recordMessage(subject descriptor.Subject, record *store.Record) *pb.Record {
	message := &pb.Record{Domain: subject.Domain}
	for _, stored := range subject.Entries {
		// It may have been stored when its key was still on the allow-list.
		if stored.Digest == (descriptor.Digest{}) {
			stored = a.Secrets.Subject("", descriptor.Descriptor{{Key: stored.Key, Value: stored.Value}}).Entries[0]
		}
		entry := &pb.Entry{Key: stored.Key, Value: stored.Value}
		if stored.Digest != (descriptor.Digest{}) {
			entry.Digest = stored.Digest.String()
		}
		message.Entries = append(message.Entries, entry)
	}
	if record == nil {
		return message
	}
	now, domain := a.Store.Now().Time(), a.Limiter.Rules().Domains[subject.Domain]
	live := func(overrides []store.Override) (messages []*pb.Override) {
		for _, o := range overrides {
			if o.Live(now) {
				if messages = append(messages, &pb.Override{Limit: o.Limit, Amount: o.Amount, Burst: o.Burst}); !o.Expires.IsZero() {
					messages[len(messages)-1].Expires = timestamppb.New(o.Expires)
				}
			}
		}
		return messages
	}
	message.Plan, message.AnchorDay = record.Plan, uint32(record.AnchorDay)
	message.PlanUnknown = record.Plan != "" && (domain == nil || !slices.Contains(domain.Plans, record.Plan))
	if message.Overrides, message.TopUps = live(record.Overrides), live(record.TopUps); record.Ban.Live(now) {
		message.Ban = banMessage(record.Ban)
	}
	return message
}

func banMessage(ban *store.Ban) *pb.Ban {
	if ban == nil {
		return nil
	}
	return &pb.Ban{Until: timestamppb.New(ban.Until), Challenge: ban.Challenge, Limit: ban.Limit}
}

// GetRecord implements AdminService.
func (a *Admin) GetRecord(ctx context.Context, r *pb.GetRecordRequest) (*pb.GetRecordResponse, error) {
	_, subject, err := a.subject(r)
	if err != nil {
		return nil, asStatus(err)
	}
	record, err := a.Store.Read(ctx, subject)
	return &pb.GetRecordResponse{Record: a.recordMessage(subject, record)}, asStatus(err)
}

// ListRecords implements AdminService.
func (a *Admin) ListRecords(ctx context.Context, r *pb.ListRecordsRequest) (*pb.ListRecordsResponse, error) {
	if _, err := a.Limiter.Domain(r.GetDomain()); err != nil && r.GetDomain() != "" {
		return nil, asStatus(err)
	}
	page, next, err := a.Store.Records(ctx, r.GetPageToken(), int(min(cmp.Or(r.GetPageSize(), defaultPageSize), maxPageSize)))
	response := &pb.ListRecordsResponse{NextPageToken: next}
	for _, record := range page {
		m := a.recordMessage(record.Subject, record)
		plan, override, ban := m.GetPlan() != "" || m.GetAnchorDay() != 0, len(m.GetOverrides())+len(m.GetTopUps()) > 0, m.GetBan() != nil
		wanted := plan || override || ban
		switch r.GetHolding() {
		case pb.Holding_HOLDING_PLAN:
			wanted = plan
		case pb.Holding_HOLDING_OVERRIDE:
			wanted = override
		case pb.Holding_HOLDING_BAN:
			wanted = ban
		}
		if wanted && cmp.Or(r.GetDomain(), m.GetDomain()) == m.GetDomain() {
			response.Records = append(response.Records, m)
		}
	}
	return response, asStatus(err)
}

// ImportRecords implements AdminService.
func (a *Admin) ImportRecords(ctx context.Context, r *pb.ImportRecordsRequest) (*pb.ImportRecordsResponse, error) {
	response := &pb.ImportRecordsResponse{}
	records := make([]store.Record, len(r.GetRecords()))
	for i, message := range r.GetRecords() {
		if err := a.importable(message, &records[i]); err != nil {
			response.Problems = append(response.Problems, &pb.ImportProblem{Index: uint32(i), Message: err.Error()})
		}
	}
	if r.GetValidateOnly() || response.Problems != nil {
		return response, nil
	}
	writers, writing := errgroup.WithContext(ctx)
	writers.SetLimit(importWriters)
	for _, record := range records {
		writers.Go(func() error {
			_, err := a.Store.Update(writing, record.Subject, func(t *store.Terms) {
				t.Plan, t.AnchorDay, t.Overrides = record.Plan, record.AnchorDay, slices.Clone(record.Overrides)
			})
			return err
		})
	}
	err := writers.Wait()
	a.log(ctx, "import", slog.Int("records", len(records)), slog.Bool("complete", err == nil))
	return response, asStatus(err)
}

func (a *Admin) importable(message *pb.Record, record *store.Record) error {
	domain, subject, err := a.subject(message)
	if err != nil {
		return err
	}
	record.Subject, record.Plan, record.AnchorDay = subject, message.GetPlan(), int(message.GetAnchorDay())
	if record.Plan != "" || record.AnchorDay != 0 {
		err = checkAccountTerms(domain, message, record.Plan, message.GetAnchorDay())
	} else if len(message.GetOverrides()) == 0 {
		err = limiter.Invalid("the record has no plan, anchor_day or overrides")
	}
	for _, o := range message.GetOverrides() {
		override, overrideErr := a.override(domain, message, o)
		record.Overrides, err = append(without(record.Overrides, override.Limit), override), cmp.Or(err, overrideErr)
	}
	return err
}
