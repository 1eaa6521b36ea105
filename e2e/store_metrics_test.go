package e2e

import (
	"context"
	"strings"
	"testing"
	"time"

	pb "github.com/ratelimitd/ratelimitd/gen/ratelimitd/v1"
	"github.com/ratelimitd/ratelimitd/internal/rig"
)

func TestSettlementsAreCountedByOutcome(t *testing.T) {
	t.Parallel()
	d := serve(t, shared(rulesFile(t, tiers))...)
	quota := pb.NewQuotaServiceClient(dial(t, d.GRPC))
	account := &pb.Descriptor{Entries: []*pb.Entry{{Key: "account", Value: "acme"}}}
	reserved, err := quota.Reserve(t.Context(), &pb.ReserveRequest{Domain: "d", Descriptors: []*pb.Descriptor{account}, Amount: 5})
	rig.Check(t, err)
	for range 3 {
		_, err = quota.Settle(t.Context(), &pb.SettleRequest{Reservation: reserved.GetReservation(), Amount: new(uint64(2))})
		rig.Check(t, err)
	}
	expect(t, "the status of a false reservation", fetch(t, d.HTTP+"/v1/settle", `{"reservation":"false"}`).code, 400)

	holds(t, metrics(t, d),
		`ratelimitd_settlements_total{outcome="settled"} 1`+"\n",
		`ratelimitd_settlements_total{outcome="repeated"} 2`+"\n",
		`ratelimitd_errors_total{cause="invalid"} 1`+"\n")
}

func TestARedisThatIsTooFarForTheCallersDeadlinesIsReported(t *testing.T) {
	t.Parallel()
	proxy := rig.StartProxy(t, rig.StartRedis(t).Addr)
	proxy.Delay.Store(int64(15 * time.Millisecond))
	d := serve(t, "--rules", rulesFile(t, tiers), "--redis", "redis://"+proxy.Addr, "--redis-timeout", "30s")
	shard := `{shard="` + proxy.Addr + `"}`
	expect(t, "passed with no deadline", passing(t, 20, "d account=patient", d), 10)
	holds(t, metrics(t, d), "ratelimitd_redis_shard_slow"+shard+" 0")

	// Redis gets two thirds of the 20 ms, so it is late on any machine, and only later on a busy one.
	conn := dial(t, d.GRPC)
	rig.Eventually(t, "the shard is slow", func() bool {
		for range 10 {
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
			_, _ = ask(ctx, conn, "d account=hurried") // On a busy machine, the answer may be late too.
			cancel()
		}
		return strings.Contains(metrics(t, d), "ratelimitd_redis_shard_slow"+shard+" 1")
	})
	holds(t, metrics(t, d), "ratelimitd_redis_shard_up"+shard+" 1")
	rig.Eventually(t, "the log says so", func() bool { return strings.Contains(d.Output.String(), "Redis shard answers too late") })
}
