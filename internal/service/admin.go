package service

import (
	"context"
	"log/slog"
	"net/http"
	"slices"
	"strings"

	"google.golang.org/grpc"

	pb "github.com/ratelimitd/ratelimitd/gen/ratelimitd/v1"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/limiter"
	store "github.com/ratelimitd/ratelimitd/internal/oldstore"
	"github.com/ratelimitd/ratelimitd/internal/rules"
)

// Admin is the native API's AdminService.
type Admin struct {
	pb.UnimplementedAdminServiceServer
	Limiter *limiter.Limiter
	Store   store.Store
	Secrets *descriptor.Secrets
	Logger  *slog.Logger
}

// Register adds the service in both of its forms.
func (a *Admin) Register(server *grpc.Server, mux *http.ServeMux) {
	pb.RegisterAdminServiceServer(server, a)
	_ = pb.RegisterAdminServiceHandlerServer(context.Background(), newGateway(mux), a) // it only adds routes
}

// about is a request that names one descriptor.
type about interface {
	GetDomain() string
	GetEntries() []*pb.Entry
}

func (a *Admin) target(r about) (*limiter.Target, error) {
	plain, err := plainDescriptor(r.GetEntries())
	if err != nil {
		return nil, err
	}
	return a.Limiter.Target(r.GetDomain(), plain)
}

// changed logs a change that went through, and returns the error of one that did not.
func (a *Admin) changed(ctx context.Context, err error, action string, r about, details ...slog.Attr) error {
	if err != nil {
		return asStatus(err)
	}
	var shown []string
	for _, entry := range r.GetEntries() {
		text := a.Secrets.Text(descriptor.Descriptor{{Key: entry.GetKey(), Value: entry.GetValue()}})
		if entry.GetDigest() != "" {
			text = descriptor.Printable(entry.GetKey()) + "@" + entry.GetDigest()[:8]
		}
		shown = append(shown, text)
	}
	a.log(ctx, action, append([]slog.Attr{slog.String("domain", r.GetDomain()), slog.String("descriptor", strings.Join(shown, ","))}, details...)...)
	return nil
}

func (a *Admin) log(ctx context.Context, action string, details ...slog.Attr) {
	caller, _ := ctx.Value(callerKey{}).(string)
	a.Logger.LogAttrs(ctx, slog.LevelInfo, "admin change", append([]slog.Attr{slog.String("action", action), slog.String("by", caller)}, details...)...)
}

// GetUsage implements AdminService.
func (a *Admin) GetUsage(ctx context.Context, r *pb.GetUsageRequest) (*pb.GetUsageResponse, error) {
	return a.usage(ctx, r, r.GetPlan())
}

func (a *Admin) usage(ctx context.Context, r about, plan string) (*pb.GetUsageResponse, error) {
	target, err := a.target(r)
	if err == nil {
		err = checkPlan(target.Domain, plan)
	}
	if err != nil {
		return nil, asStatus(err)
	}
	v, err := a.Limiter.Usage(ctx, target, plan)
	if err != nil {
		return nil, asStatus(err)
	}
	return &pb.GetUsageResponse{
		Results: results(v), Plan: v.Plan, UnknownPlan: v.LostPlan, Ban: banMessage(v.Statuses[0].Ban), Degraded: v.Degraded,
	}, nil
}

// ResetUsage implements AdminService.
func (a *Admin) ResetUsage(ctx context.Context, r *pb.ResetUsageRequest) (*pb.ResetUsageResponse, error) {
	target, err := a.target(r)
	if err == nil {
		err = a.Limiter.Reset(ctx, target, r.GetLimit())
	}
	if err := a.changed(ctx, err, "reset", r, slog.String("limit", r.GetLimit())); err != nil {
		return nil, err
	}
	usage, err := a.usage(ctx, r, "")
	return &pb.ResetUsageResponse{Usage: usage}, err
}

// TopUp implements AdminService.
func (a *Admin) TopUp(ctx context.Context, r *pb.TopUpRequest) (*pb.TopUpResponse, error) {
	target, err := a.target(r)
	if err == nil {
		err = a.Limiter.TopUp(ctx, target, r.GetLimit(), r.GetAmount())
	}
	if err := a.changed(ctx, err, "top up", r, slog.String("limit", r.GetLimit()), slog.Uint64("amount", r.GetAmount())); err != nil {
		return nil, err
	}
	usage, err := a.usage(ctx, r, "")
	return &pb.TopUpResponse{Usage: usage}, err
}

// checkPlan takes "" for no plan.
func checkPlan(domain *rules.Domain, plan string) error {
	switch {
	case plan == "", slices.Contains(domain.Plans, plan):
		return nil
	case domain.Plans == nil:
		return limiter.Invalid("domain %s has no plans", domain.Name)
	}
	return limiter.Invalid("there is no plan %q; the plans are: %s", descriptor.Printable(plan), strings.Join(domain.Plans, ", "))
}

// ListRules implements AdminService.
func (a *Admin) ListRules(context.Context, *pb.ListRulesRequest) (*pb.ListRulesResponse, error) {
	set, response := a.Limiter.Rules(), &pb.ListRulesResponse{}
	for _, name := range set.Names() {
		for l := range set.Domains[name].Limits() {
			response.Rules = append(response.Rules, &pb.Rule{Domain: name, Path: l.Node.Label, Name: l.Name, Id: l.ID, Plan: l.Plan, Description: l.String()})
		}
	}
	return response, nil
}

// Explain implements AdminService.
func (a *Admin) Explain(_ context.Context, r *pb.ExplainRequest) (*pb.ExplainResponse, error) {
	domain, err := a.Limiter.Domain(r.GetDomain())
	if err != nil {
		return nil, asStatus(err)
	}
	plain, err := plainDescriptor(r.GetEntries())
	return &pb.ExplainResponse{Lines: domain.Explain(plain, a.Secrets)}, asStatus(err)
}
