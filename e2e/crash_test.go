package e2e

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"strconv"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/ratelimitd/ratelimitd/gen/ratelimitd/v1"
	"github.com/ratelimitd/ratelimitd/internal/rig"
)

var seed = flag.Uint64("seed", 1, "of the admin changes and the moments of the crashes")

// terms is what an operator has been told that an account holds.
type terms struct {
	plan     string
	override uint64
	isBanned bool
}

// operator makes random changes to one account, one at a time.
type operator struct {
	account []*pb.Entry
	random  *rand.Rand
	// A crash leaves one change unanswered, which may or may not have been made.
	acknowledged, attempted terms
}

func (o *operator) change(ctx context.Context, admin pb.AdminServiceClient) (err error) {
	o.attempted = o.acknowledged
	switch o.random.IntN(4) {
	case 0:
		o.attempted.plan = map[string]string{"": "free", "free": "pro", "pro": "free"}[o.acknowledged.plan]
		_, err = admin.SetPlan(ctx, &pb.SetPlanRequest{Domain: "d", Entries: o.account, Plan: o.attempted.plan})
	case 1:
		o.attempted.override++
		_, err = admin.SetOverride(ctx, &pb.SetOverrideRequest{Domain: "d", Entries: o.account, Override: &pb.Override{Amount: o.attempted.override}})
	case 2:
		o.attempted.isBanned = true
		_, err = admin.AddBan(ctx, &pb.AddBanRequest{Domain: "d", Entries: o.account, Duration: durationpb.New(time.Hour)})
	case 3:
		o.attempted.isBanned = false
		_, err = admin.ClearBan(ctx, &pb.ClearBanRequest{Domain: "d", Entries: o.account})
	}
	if err == nil {
		o.acknowledged = o.attempted
	}
	return err
}

func (o *operator) expectNothingLost(t *testing.T, admin pb.AdminServiceClient, when string) {
	t.Helper()
	answer, err := admin.GetRecord(t.Context(), &pb.GetRecordRequest{Domain: "d", Entries: o.account})
	rig.Check(t, err)
	record := answer.GetRecord()
	stored := terms{plan: record.GetPlan(), isBanned: record.GetBan() != nil}
	for _, override := range record.GetOverrides() {
		stored.override = override.GetAmount()
	}
	if stored != o.acknowledged && stored != o.attempted {
		t.Fatalf("%s: %v holds %+v, but %+v was acknowledged", when, o.account, stored, o.acknowledged)
	}
	o.acknowledged = stored
}

// crashDuringChanges kills the daemon a moment after it has acknowledged so many changes, while more are under way.
func crashDuringChanges(t *testing.T, d *rig.Daemon, operators []*operator, changes int, moment time.Duration) {
	t.Helper()
	admin := pb.NewAdminServiceClient(dial(t, d.Admin))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	acknowledgements := make(chan struct{}, changes)
	failures := make(chan error, len(operators))
	for _, o := range operators {
		go func() {
			for {
				if err := o.change(ctx, admin); err != nil {
					failures <- err
					return
				}
				select {
				case acknowledgements <- struct{}{}:
				default:
				}
			}
		}()
	}
	for range changes {
		select {
		case <-acknowledgements:
		case err := <-failures:
			t.Fatalf("a change failed before the crash: %v", err)
		}
	}
	time.Sleep(moment)
	d.Stop(syscall.SIGKILL)
	for range operators {
		err := <-failures
		expect(t, fmt.Sprint("the code of ", err), status.Code(err), codes.Unavailable)
	}
}

func TestKillingTheDaemonAtAnyMomentLosesNoAcknowledgedChange(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(*seed, 0))
	operators := make([]*operator, 8)
	for i := range operators {
		operators[i] = &operator{
			account: []*pb.Entry{{Key: "account", Value: strconv.Itoa(i)}},
			random:  rand.New(rand.NewPCG(*seed, uint64(i+1))),
		}
	}
	args := keeping(rulesFile(t, tiers), t.TempDir())
	d := serve(t, args...)
	for round := range 10 {
		// The first round waits for no change, so it may strike while the file is being made.
		changes := round * (1 + random.IntN(10))
		moment := time.Duration(random.Int64N(int64(20 * time.Millisecond)))
		crashDuringChanges(t, d, operators, changes, moment)

		d = serve(t, args...)
		admin := pb.NewAdminServiceClient(dial(t, d.Admin))
		for _, o := range operators {
			o.expectNothingLost(t, admin, fmt.Sprintf("seed %d, round %d", *seed, round))
		}
	}
}
