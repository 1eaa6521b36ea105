package service

import (
	"cmp"
	"context"
	"log/slog"

	pb "github.com/ratelimitd/ratelimitd/gen/ratelimitd/v1"
	"github.com/ratelimitd/ratelimitd/internal/accounts"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/invalid"
)

const (
	defaultPageSize = 100
	maxPageSize     = 5000
)

// edit is change for an operation that returns the record.
func (a *Admin) edit(ctx context.Context, action string, r about, edit func(descriptor.Subject) (accounts.View, error), details ...slog.Attr) (*pb.Record, error) {
	var view accounts.View
	err := a.change(ctx, action, r, func(subject descriptor.Subject) (err error) {
		view, err = edit(subject)
		return err
	}, details...)
	return recordMessage(view), err
}

// SetPlan implements AdminService.
func (a *Admin) SetPlan(ctx context.Context, r *pb.SetPlanRequest) (*pb.SetPlanResponse, error) {
	var anchorDay *int
	details := []slog.Attr{slog.String("plan", r.GetPlan())}
	if r.AnchorDay != nil {
		anchorDay = new(int(r.GetAnchorDay()))
		details = append(details, slog.Int("anchor_day", *anchorDay))
	}
	record, err := a.edit(ctx, "set plan", r, func(account descriptor.Subject) (accounts.View, error) {
		return a.Accounts.SetPlan(ctx, account, r.GetPlan(), anchorDay)
	}, details...)
	return &pb.SetPlanResponse{Record: record}, err
}

// ClearPlan implements AdminService.
func (a *Admin) ClearPlan(ctx context.Context, r *pb.ClearPlanRequest) (*pb.ClearPlanResponse, error) {
	record, err := a.edit(ctx, "clear plan", r, func(account descriptor.Subject) (accounts.View, error) {
		return a.Accounts.ClearPlan(ctx, account)
	})
	return &pb.ClearPlanResponse{Record: record}, err
}

// SetOverride implements AdminService.
func (a *Admin) SetOverride(ctx context.Context, r *pb.SetOverrideRequest) (*pb.SetOverrideResponse, error) {
	if r.GetOverride() == nil {
		return nil, asStatus(invalid.Error("give an override"))
	}
	size, err := sizeOf(r.GetOverride())
	if err != nil {
		return nil, asStatus(err)
	}
	record, err := a.edit(ctx, "set override", r, func(subject descriptor.Subject) (accounts.View, error) {
		return a.Accounts.SetOverride(ctx, subject, size, r.GetPlan())
	}, slog.String("limit", size.Limit), slog.Uint64("amount", size.Amount))
	return &pb.SetOverrideResponse{Record: record}, err
}

// ClearOverride implements AdminService.
func (a *Admin) ClearOverride(ctx context.Context, r *pb.ClearOverrideRequest) (*pb.ClearOverrideResponse, error) {
	record, err := a.edit(ctx, "clear override", r, func(subject descriptor.Subject) (accounts.View, error) {
		return a.Accounts.ClearOverride(ctx, subject, r.GetLimit())
	}, slog.String("limit", r.GetLimit()))
	return &pb.ClearOverrideResponse{Record: record}, err
}

// AddBan implements AdminService.
func (a *Admin) AddBan(ctx context.Context, r *pb.AddBanRequest) (*pb.AddBanResponse, error) {
	length := r.GetDuration().AsDuration()
	record, err := a.edit(ctx, "add ban", r, func(subject descriptor.Subject) (accounts.View, error) {
		return a.Accounts.AddBan(ctx, subject, length, r.GetChallenge())
	}, slog.Duration("for", length), slog.Bool("challenge", r.GetChallenge()))
	return &pb.AddBanResponse{Record: record}, err
}

// ClearBan implements AdminService.
func (a *Admin) ClearBan(ctx context.Context, r *pb.ClearBanRequest) (*pb.ClearBanResponse, error) {
	record, err := a.edit(ctx, "clear ban", r, func(subject descriptor.Subject) (accounts.View, error) {
		return a.Accounts.ClearBan(ctx, subject)
	})
	return &pb.ClearBanResponse{Record: record}, err
}

// GetRecord implements AdminService.
func (a *Admin) GetRecord(ctx context.Context, r *pb.GetRecordRequest) (*pb.GetRecordResponse, error) {
	subject, err := subjectOf(r)
	if err != nil {
		return nil, asStatus(err)
	}
	view, err := a.Accounts.Get(ctx, subject)
	return &pb.GetRecordResponse{Record: recordMessage(view)}, asStatus(err)
}

var holdings = map[pb.Holding]accounts.Holding{
	pb.Holding_HOLDING_PLAN:     accounts.HoldingPlan,
	pb.Holding_HOLDING_OVERRIDE: accounts.HoldingOverride,
	pb.Holding_HOLDING_BAN:      accounts.HoldingBan,
}

// ListRecords implements AdminService.
func (a *Admin) ListRecords(ctx context.Context, r *pb.ListRecordsRequest) (*pb.ListRecordsResponse, error) {
	size := min(cmp.Or(r.GetPageSize(), defaultPageSize), maxPageSize)
	listing, err := a.Accounts.List(ctx, r.GetDomain(), holdings[r.GetHolding()], r.GetPageToken(), int(size))
	if err != nil {
		return nil, asStatus(err)
	}
	response := &pb.ListRecordsResponse{NextPageToken: listing.Next}
	for _, view := range listing.Views {
		response.Records = append(response.Records, recordMessage(view))
	}
	for _, key := range listing.Unreadable {
		response.UnreadableKeys = append(response.UnreadableKeys, descriptor.Printable(key))
	}
	return response, nil
}
