package service

import (
	"bytes"
	"context"
	"io"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// longestSend is how long a sender may take once memory is set aside for it.
	longestSend = 5 * time.Second
	// fewItems is how many items are decoded without asking the budget.
	fewItems = 4096
)

var (
	errSlowSender   = status.Errorf(codes.DeadlineExceeded, "the request was not sent within %v", longestSend)
	errTooManyItems = status.Errorf(codes.ResourceExhausted, "the request has more than %d items", MaxRequestItems)
)

// format is one way in which requests arrive. None may cost more than largeCapacity.
type format struct {
	ceiling int
	// weight is what each byte takes from the budget: about how many times over
	// a request is in memory by the time that it is answered.
	weight int
}

var (
	// The message, and a value again while it is digested.
	rlsFormat = format{ceiling: MaxMessageSize, weight: 2}
	// The generated decoder copies each string as well.
	nativeFormat = format{ceiling: MaxNativeMessageSize, weight: 3}
	// grpc-go, when it serves through net/http, copies what it is handed too.
	adminFormat = format{ceiling: MaxNativeMessageSize, weight: 4}
	// The JSON decoders make about eight copies. They count double because they are also
	// slow: two of the largest bodies at once would leave small calls no core of two.
	jsonFormat = format{ceiling: MaxBodySize, weight: 16}
)

func (f format) cost(size int) int64 { return int64(size) * int64(f.weight) }

func (f format) tooLarge() error {
	return status.Errorf(codes.ResourceExhausted, "the request is larger than %d MiB", f.ceiling>>20)
}

// sender is where a request comes from.
type sender interface {
	io.Reader
	// cutOff makes a Read that is in progress fail. It is called from another goroutine.
	cutOff()
}

// intake reads one request within a budget, and holds its memory until release.
// Its errors are gRPC statuses. A small request never waits, and takes nothing from the budget.
type intake struct {
	budget *budget
	format format
	from   sender

	forBytes, forItems share
}

func newIntake(from sender, format format) intake {
	return intake{budget: processBudget, format: format, from: from}
}

// release must be called when the request has been answered, or has failed.
func (in *intake) release() {
	in.forBytes.release()
	in.forItems.release()
}

func (in *intake) holdsMemory() bool { return in.forBytes.lane != nil || in.forItems.lane != nil }

// readSized reads a request whose size was announced.
func (in *intake) readSized(ctx context.Context, size int64) ([]byte, error) {
	if size > int64(in.format.ceiling) {
		return nil, in.format.tooLarge()
	}
	if size <= SmallRequestSize {
		return readExactly(in.from, size)
	}
	if err := in.reserve(ctx, int(size)); err != nil {
		return nil, err
	}
	return in.readInTime(func() ([]byte, error) { return readExactly(in.from, size) })
}

// readUnsized reads a request to its end. source is the sender, or unpacks what that sends.
func (in *intake) readUnsized(ctx context.Context, source io.Reader) ([]byte, error) {
	head, err := readUpTo(source, SmallRequestSize+1)
	if err != nil || len(head) <= SmallRequestSize {
		return head, err
	}

	if err := in.reserve(ctx, in.format.ceiling); err != nil {
		return nil, err
	}
	whole := io.MultiReader(bytes.NewReader(head), source)
	request, err := in.readInTime(func() ([]byte, error) { return readLongUpTo(whole, in.format.ceiling+1) })
	if err != nil {
		return nil, err
	}
	if len(request) > in.format.ceiling {
		return nil, in.format.tooLarge()
	}
	in.forBytes.shrinkTo(in.format.cost(min(cap(request), in.format.ceiling)))
	return request, nil
}

func (in *intake) reserve(ctx context.Context, size int) error {
	cost := in.format.cost(size)
	if cost <= largestMediumCost {
		return in.forBytes.take(ctx, in.budget.medium, cost)
	}
	return in.forBytes.take(ctx, in.budget.large, cost)
}

// readInTime cuts off a sender that stalls, since others may be waiting for its memory.
func (in *intake) readInTime(read func() ([]byte, error)) ([]byte, error) {
	from := in.from
	isCutOff := make(chan struct{})
	timer := time.AfterFunc(longestSend, func() {
		from.cutOff()
		close(isCutOff)
	})
	request, err := read()
	inTime := timer.Stop()
	if !inTime {
		<-isCutOff // the sender must not be touched once its handler has returned
		return nil, errSlowSender
	}
	return request, err
}

// admitItems must be called before a generated decoder is given the request.
// An item of two or three bytes takes about a hundred once it is decoded.
func (in *intake) admitItems(ctx context.Context, items int) error {
	switch {
	case items > MaxRequestItems:
		return errTooManyItems
	case items <= fewItems:
		return nil
	}
	return in.forItems.take(ctx, in.budget.items, int64(items)*itemCost)
}

func readExactly(source io.Reader, size int64) ([]byte, error) {
	data := make([]byte, size)
	_, err := io.ReadFull(source, data)
	return data, readFailure(err)
}

func readUpTo(source io.Reader, limit int) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(source, int64(limit)))
	return data, readFailure(err)
}

// readLongUpTo is readUpTo, except that it moves long input to one buffer of the
// full size early on. io.ReadAll would hold all of it twice at the end.
func readLongUpTo(source io.Reader, limit int) ([]byte, error) {
	head, err := readUpTo(source, limit/8)
	if err != nil || len(head) < limit/8 {
		return head, err
	}
	whole := bytes.NewBuffer(make([]byte, 0, limit+bytes.MinRead))
	whole.Write(head)
	_, err = whole.ReadFrom(io.LimitReader(source, int64(limit-len(head))))
	return whole.Bytes(), readFailure(err)
}

func readFailure(err error) error {
	_, isStatus := status.FromError(err)
	if isStatus { // which nil is too
		return err
	}
	return status.Errorf(codes.InvalidArgument, "read the request: %v", err)
}
