package service

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"

	pb "github.com/ratelimitd/ratelimitd/gen/ratelimitd/v1"
	"github.com/ratelimitd/ratelimitd/internal/rig"
)

// promptSender has its whole request ready.
type promptSender struct{ io.Reader }

func (promptSender) cutOff() {}

// stalledSender sends nothing until it is cut off.
type stalledSender struct{ *io.PipeReader }

func (s stalledSender) cutOff() { _ = s.Close() }

// endlessSender has as much to send as it is asked for.
type endlessSender struct{}

func (endlessSender) Read(buffer []byte) (int, error) { return len(buffer), nil }
func (endlessSender) cutOff()                         {}

// receive reads a request of that size, and leaves its memory held.
func receive(ctx context.Context, b *budget, size int64) (*intake, error) {
	in := &intake{budget: b, format: rlsFormat, from: endlessSender{}}
	_, err := in.readSized(ctx, size)
	return in, err
}

func expectAllFree(t *testing.T, b *budget) {
	t.Helper()
	synctest.Wait()
	if !b.medium.free.TryAcquire(mediumCapacity) || !b.large.free.TryAcquire(largeCapacity) || !b.items.free.TryAcquire(MaxRequestItems*itemCost) {
		t.Error("some memory was never given back")
	}
}

func TestTheLargestRequestOfEachFormatFitsTheBudget(t *testing.T) {
	for _, f := range []format{rlsFormat, nativeFormat, adminFormat, jsonFormat} {
		if f.cost(f.ceiling) > largeCapacity {
			t.Errorf("%+v could wait for ever", f)
		}
	}
}

func TestOnlyLargeRequestsWaitForALargeOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget()
		largest, err := receive(t.Context(), b, MaxMessageSize)
		rig.Check(t, err)
		admitted := make(chan error, 1)
		go func() {
			in, err := receive(t.Context(), b, 2<<20)
			in.release()
			admitted <- err
		}()
		synctest.Wait()

		for _, size := range []int64{0, SmallRequestSize, 1 << 20} {
			in, err := receive(t.Context(), b, size)
			rig.Check(t, err)
			in.release()
		}
		if len(admitted) > 0 {
			t.Fatal("a large request was read beside the largest")
		}

		largest.release()
		rig.Check(t, <-admitted)
		expectAllFree(t, b)
	})
}

func TestWaitingIsBoundedInNumberAndInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget()
		largest, err := receive(t.Context(), b, MaxMessageSize)
		rig.Check(t, err)
		refusals := make(chan error, maxWaiting+1)
		for range maxWaiting + 1 {
			go func() {
				_, err := receive(t.Context(), b, MaxMessageSize)
				refusals <- err
			}()
		}
		synctest.Wait()
		if len(refusals) != 1 {
			t.Errorf("%d were refused at once, want 1", len(refusals))
		}
		for range maxWaiting + 1 {
			if err := <-refusals; !errors.Is(err, errBusy) {
				t.Fatalf("got %v", err)
			}
		}

		hurried, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err = receive(hurried, b, MaxMessageSize)
		if status.Code(err) != codes.DeadlineExceeded {
			t.Errorf("past the caller's deadline: got %v", err)
		}
		largest.release()
		expectAllFree(t, b)
	})
}

func TestAStalledSenderMakesWayForTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget()
		go func() {
			nothing, _ := io.Pipe()
			stalled := intake{budget: b, format: rlsFormat, from: stalledSender{nothing}}
			defer stalled.release()
			_, err := stalled.readSized(t.Context(), MaxMessageSize)
			if !errors.Is(err, errSlowSender) {
				t.Errorf("got %v", err)
			}
		}()
		synctest.Wait()

		next, err := receive(t.Context(), b, 8<<20)
		rig.Check(t, err)
		next.release()
		expectAllFree(t, b)
	})
}

func TestARequestOfUnknownSizeIsReadWholeOrRefused(t *testing.T) {
	text := bytes.Repeat([]byte("0123456789"), MaxBodySize/10+1)
	for _, size := range []int{0, SmallRequestSize, SmallRequestSize + 1, MaxBodySize / 8, MaxBodySize/8 + 1, MaxBodySize, MaxBodySize + 1} {
		synctest.Test(t, func(t *testing.T) {
			in := intake{budget: newBudget(), format: jsonFormat, from: promptSender{bytes.NewReader(text[:size])}}
			got, err := in.readUnsized(t.Context(), in.from)
			switch {
			case size > MaxBodySize && status.Code(err) != codes.ResourceExhausted:
				t.Errorf("%d bytes: got %v", size, err)
			case size <= MaxBodySize && !bytes.Equal(got, text[:size]):
				t.Errorf("%d bytes: read %d, with %v", size, len(got), err)
			}
			in.release()
			expectAllFree(t, in.budget)

			broken := io.MultiReader(bytes.NewReader(text[:min(size, MaxBodySize)]), iotest.ErrReader(io.ErrUnexpectedEOF))
			in = intake{budget: newBudget(), format: jsonFormat, from: promptSender{broken}}
			_, err = in.readUnsized(t.Context(), in.from)
			if status.Code(err) != codes.InvalidArgument {
				t.Errorf("%d bytes that break off: got %v", size, err)
			}
			in.release()
			expectAllFree(t, in.budget)
		})
	}
}

func TestRequestsOfManyItemsTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget()
		admit := func(items int) error { return (&intake{budget: b}).admitItems(t.Context(), items) }
		rig.Check(t, admit(MaxRequestItems))
		rig.Check(t, admit(fewItems))
		if err := admit(fewItems + 1); !errors.Is(err, errBusy) {
			t.Errorf("got %v", err)
		}
	})
}

func TestCountingItems(t *testing.T) {
	for text, want := range map[string]int{
		`{"a":1,"b":[1,2,3]}`:    5,
		`[{},{}]`:                4,
		`{"a":"{[,\",\\","b":1}`: 2,
		`{"a":"` + strings.Repeat(",", 2*MaxRequestItems) + `"}`: 1,
	} {
		if got := countJSONItems([]byte(text)); got != want {
			t.Errorf("%.40s: got %d, want %d", text, got, want)
		}
	}

	for message, want := range map[proto.Message]int{
		&pb.ConsumeRequest{Domain: "d", Descriptors: []*pb.Descriptor{{Entries: []*pb.Entry{{Key: "\n\x00"}, {}}}, {}}}: 4,
		&pb.Decision{Headers: map[string]string{"a": "1", "b": "2"}}:                                                    2,
		&pb.ExplainResponse{Lines: []string{"a", "b", "c"}}:                                                             3,
		&descriptorpb.SourceCodeInfo_Location{Path: []int32{1, 2, 3}}:                                                   3,
	} {
		encoded, err := proto.Marshal(message)
		rig.Check(t, err)
		if got := countProtoItems(encoded, message.ProtoReflect().Descriptor()); got != want {
			t.Errorf("%v: got %d, want %d", message, got, want)
		}
	}
}
