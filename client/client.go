// Package client asks ratelimitd from Go programs, directly or as middleware.
package client

import (
	"context"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/ratelimitd/ratelimitd/gen/ratelimitd/v1"
)

// DefaultTimeout is the wait for the daemon unless Client.Timeout says otherwise.
const DefaultTimeout = 250 * time.Millisecond

// Client asks about one domain. Set its fields before the first call.
type Client struct {
	// Quota is the whole API, for what the methods here leave out.
	Quota  pb.QuotaServiceClient
	Domain string
	// Timeout bounds the wait for the daemon, not a delay that it orders.
	// Zero or less means DefaultTimeout.
	Timeout time.Duration
	// FailClosed makes the middleware refuse requests (503, or Unavailable) when
	// the daemon gives no answer. By default they pass, as they do with Envoy.
	FailClosed bool
	// OnError, if set, hears of each error that the middleware meets.
	OnError func(error)
}

// New uses a connection to the daemon's gRPC address.
func New(conn grpc.ClientConnInterface, domain string) *Client {
	return &Client{Quota: pb.NewQuotaServiceClient(conn), Domain: domain, Timeout: DefaultTimeout}
}

// timeout is never zero, because a call that has already expired would let every request through.
func (c *Client) timeout() time.Duration {
	if c.Timeout <= 0 {
		return DefaultTimeout
	}
	return c.Timeout
}

// Descriptor makes a descriptor of keys and values in turn: Descriptor("account", "acme").
// Values may come straight from a request.
func Descriptor(keysAndValues ...string) *pb.Descriptor {
	d := &pb.Descriptor{}
	for i := 0; i+1 < len(keysAndValues); i += 2 {
		// Protobuf refuses a string that is not UTF-8, and that error would let the request through.
		value := strings.ToValidUTF8(keysAndValues[i+1], "\uFFFD")
		d.Entries = append(d.Entries, &pb.Entry{Key: keysAndValues[i], Value: value})
	}
	return d
}

// Consume spends amount (0 for what the rules say), and sleeps through any delay that the rules order.
func (c *Client) Consume(ctx context.Context, amount uint64, descriptors ...*pb.Descriptor) (*pb.Decision, error) {
	asking, cancel := context.WithTimeout(ctx, c.timeout())
	defer cancel()
	answer, err := c.Quota.Consume(asking, &pb.ConsumeRequest{Domain: c.Domain, Descriptors: descriptors, Amount: amount, ReturnDelay: true})
	if err != nil {
		return nil, fmt.Errorf("ask ratelimitd: %w", err)
	}
	return answer.GetDecision(), wait(ctx, answer.GetDecision())
}

// Reservation is an estimate that has been charged, if its Decision allows it.
type Reservation struct {
	*pb.Decision
	client *Client
	token  string
}

// Reserve charges an estimate and takes concurrency slots.
func (c *Client) Reserve(ctx context.Context, estimate uint64, descriptors ...*pb.Descriptor) (*Reservation, error) {
	asking, cancel := context.WithTimeout(ctx, c.timeout())
	defer cancel()
	answer, err := c.Quota.Reserve(asking, &pb.ReserveRequest{Domain: c.Domain, Descriptors: descriptors, Amount: estimate, ReturnDelay: true})
	if err != nil {
		return nil, fmt.Errorf("ask ratelimitd: %w", err)
	}
	return &Reservation{answer.GetDecision(), c, answer.GetReservation()}, wait(ctx, answer.GetDecision())
}

// Settle replaces the estimate with the real cost and frees the slots, even if ctx has ended. It is safe to repeat.
func (r *Reservation) Settle(ctx context.Context, actual uint64) error {
	asking, cancel := context.WithTimeout(context.WithoutCancel(ctx), r.client.timeout())
	defer cancel()
	if _, err := r.client.Quota.Settle(asking, &pb.SettleRequest{Reservation: r.token, Amount: &actual}); err != nil {
		return fmt.Errorf("ask ratelimitd: %w", err)
	}
	return nil
}

func wait(ctx context.Context, decision *pb.Decision) error {
	if decision.GetDelay() == nil {
		return nil
	}
	select {
	case <-time.After(decision.GetDelay().AsDuration()):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

var (
	passes      = &pb.Decision{Allowed: true}
	errNoAnswer = status.Error(codes.Unavailable, "the rate limit cannot be checked")
)

// admit is Consume with FailClosed applied.
func (c *Client) admit(ctx context.Context, descriptors []*pb.Descriptor) (*pb.Decision, error) {
	if len(descriptors) == 0 {
		return passes, nil
	}
	decision, err := c.Consume(ctx, 0, descriptors...)
	if err == nil {
		return decision, nil
	}
	if c.OnError != nil {
		c.OnError(err)
	}
	if c.FailClosed || ctx.Err() != nil { // or a caller could slip through by setting a short deadline
		return nil, errNoAnswer
	}
	return passes, nil
}
