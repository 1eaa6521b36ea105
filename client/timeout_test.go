package client_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"

	"github.com/ratelimitd/ratelimitd/client"
	pb "github.com/ratelimitd/ratelimitd/gen/ratelimitd/v1"
	"github.com/ratelimitd/ratelimitd/internal/rig"
)

// deadlineRecorder is a connection that notes how long each method was given.
type deadlineRecorder struct {
	grpc.ClientConnInterface
	given map[string]time.Duration
}

func (r deadlineRecorder) Invoke(ctx context.Context, method string, _, _ any, _ ...grpc.CallOption) error {
	deadline, _ := ctx.Deadline()
	r.given[method] = time.Until(deadline)
	return nil
}

func TestAClientWithoutATimeoutUsesTheDefault(t *testing.T) {
	for timeout, want := range map[time.Duration]time.Duration{
		0:            client.DefaultTimeout,
		-time.Second: client.DefaultTimeout,
		time.Second:  time.Second,
	} {
		synctest.Test(t, func(t *testing.T) {
			conn := deadlineRecorder{given: map[string]time.Duration{}}
			c := &client.Client{Quota: pb.NewQuotaServiceClient(conn), Domain: "api", Timeout: timeout}

			_, err := c.Consume(t.Context(), 1)
			rig.Check(t, err)
			reservation, err := c.Reserve(t.Context(), 1)
			rig.Check(t, err)
			rig.Check(t, reservation.Settle(t.Context(), 1))

			for method, got := range conn.given {
				if got != want {
					t.Errorf("with Timeout %v, %s was given %v, want %v", timeout, method, got, want)
				}
			}
		})
	}
}
