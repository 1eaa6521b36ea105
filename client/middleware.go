package client

import (
	"context"
	"io"
	"net/http"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	pb "github.com/ratelimitd/ratelimitd/gen/ratelimitd/v1"
)

// Middleware limits an HTTP handler. It sets the quota headers on every response, and answers a denial itself.
// The handler finds X-RateLimit-Challenge and X-RateLimit-Warning in its ResponseWriter's headers.
func (c *Client) Middleware(describe func(*http.Request) []*pb.Descriptor, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		decision, err := c.admit(r.Context(), describe(r))
		if err != nil {
			http.Error(w, status.Convert(err).Message(), http.StatusServiceUnavailable)
			return
		}
		for name, value := range decision.GetHeaders() {
			w.Header().Set(name, value)
		}
		if decision.GetAllowed() {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/problem+json")
		w.WriteHeader(http.StatusTooManyRequests)
		_, _ = io.WriteString(w, decision.GetProblem())
	})
}

// Limiter limits gRPC calls. It is a Limiter for go-grpc-middleware's ratelimit
// package, but that drops RetryInfo, which the interceptors here keep.
type Limiter struct {
	client   *Client
	describe func(context.Context) []*pb.Descriptor
}

// Limiter describes each call from its context, where grpc.Method and the metadata are.
func (c *Client) Limiter(describe func(context.Context) []*pb.Descriptor) *Limiter {
	return &Limiter{c, describe}
}

// Limit sets the quota headers. A denial is ResourceExhausted, with RetryInfo.
func (l *Limiter) Limit(ctx context.Context) error {
	decision, err := l.client.admit(ctx, l.describe(ctx))
	if err != nil {
		return err
	}
	_ = grpc.SetHeader(ctx, metadata.New(decision.GetHeaders())) // fails only outside a gRPC call
	if decision.GetAllowed() {
		return nil
	}
	denial := status.Newf(codes.ResourceExhausted, "rate limit %s is exceeded", decision.GetBinding().GetRule())
	if detailed, err := denial.WithDetails(&errdetails.RetryInfo{RetryDelay: decision.GetRetryAfter()}); err == nil && decision.GetRetryAfter() != nil {
		denial = detailed
	}
	return denial.Err()
}

// Unary is a grpc.UnaryServerInterceptor.
func (l *Limiter) Unary(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	if err := l.Limit(ctx); err != nil {
		return nil, err
	}
	return handle(ctx, request)
}

// Stream is a grpc.StreamServerInterceptor. A stream counts once, when it opens.
func (l *Limiter) Stream(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	if err := l.Limit(stream.Context()); err != nil {
		return err
	}
	return handle(server, stream)
}
