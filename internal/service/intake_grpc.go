package service

import (
	"context"
	"encoding/binary"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/ratelimitd/ratelimitd/gen/ratelimitd/v1"
)

const (
	// A gRPC message comes behind a byte that says whether it is compressed, and four of length.
	prefixSize = 5
	// readAhead is how much of a message the sender is asked for at a time.
	readAhead = 256 << 10
)

// RegisterGRPC adds Envoy's service and the native one to a server that uses Codec.
// They read their requests within the process's budget, whatever the server's own ceiling
// is. That ceiling should be SmallRequestSize, since other services read outside the budget.
func (s *Service) RegisterGRPC(server *grpc.Server) {
	s.RegisterRLS(server)
	pb.RegisterQuotaServiceServer(budgetedRegistrar{server}, Quota{service: s})
}

// budgetedRegistrar makes the unary methods of generated services read their requests through an intake.
type budgetedRegistrar struct{ server *grpc.Server }

func (r budgetedRegistrar) RegisterService(generated *grpc.ServiceDesc, implementation any) {
	description := *generated
	description.Methods = nil
	for _, method := range generated.Methods {
		method.Handler = budgeted(method.Handler)
		description.Methods = append(description.Methods, method)
	}
	r.server.RegisterService(&description, implementation)
}

func budgeted(handle grpc.MethodHandler) grpc.MethodHandler {
	return func(service any, ctx context.Context, _ func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		stream, err := streamOf(ctx)
		if err != nil {
			return nil, err
		}
		in := newIntake(stream, nativeFormat)
		defer in.release()

		receive := func(request any) error {
			encoded, err := in.readMessage(ctx, stream.RecvCompress())
			if err != nil {
				return err
			}
			return in.decodeProto(ctx, encoded, request.(proto.Message))
		}
		return handle(service, ctx, receive, intercept)
	}
}

// readMessage reads one gRPC message. compression is the call's grpc-encoding.
func (in *intake) readMessage(ctx context.Context, compression string) ([]byte, error) {
	prefix, err := readExactly(in.from, prefixSize)
	if err != nil {
		return nil, err
	}
	size := int64(binary.BigEndian.Uint32(prefix[1:]))
	isCompressed := prefix[0] != 0
	if !isCompressed {
		return in.readSized(ctx, size)
	}

	if size > int64(in.format.ceiling) {
		return nil, in.format.tooLarge()
	}
	compressor := encoding.GetCompressor(compression)
	if compressor == nil {
		return nil, status.Error(codes.Unimplemented, "the request's grpc-encoding is not supported")
	}
	unpacked, err := compressor.Decompress(io.LimitReader(in.from, size))
	if err != nil {
		return nil, readFailure(err)
	}
	return in.readUnsized(ctx, unpacked)
}

func (in *intake) decodeProto(ctx context.Context, encoded []byte, request proto.Message) error {
	items := countProtoItems(encoded, request.ProtoReflect().Descriptor())
	if err := in.admitItems(ctx, items); err != nil {
		return err
	}
	if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(encoded, request); err != nil {
		return status.Errorf(codes.InvalidArgument, "the request is not a valid protobuf message: %v", err)
	}
	return nil
}

// transportStream is what grpc-go's own stream offers beyond grpc.ServerTransportStream.
//
// grpc-go has no hook between learning a message's length and buffering all of it: codecs,
// interceptors and stats handlers come too late, and taps too early. These methods are not
// part of its stable API. If a release changes them, every call fails, and so do the tests.
type transportStream interface {
	// ReadMessageHeader, despite its name, fills a buffer of any size with the stream's next
	// bytes, and allocates nothing. Flow control holds back what has not been asked for.
	ReadMessageHeader(buffer []byte) error
	RecvCompress() string
	WriteStatus(*status.Status) error
}

// streamSender is the sender of a call to grpc-go's own server.
type streamSender struct{ transportStream }

func streamOf(ctx context.Context) (streamSender, error) {
	stream, ok := grpc.ServerTransportStreamFromContext(ctx).(transportStream)
	if !ok {
		return streamSender{}, status.Error(codes.Internal, "this version of grpc-go does not let a request be read in parts")
	}
	return streamSender{stream}, nil
}

// Read must not be given a buffer that reaches past the end of the message.
func (s streamSender) Read(buffer []byte) (int, error) {
	size := min(len(buffer), readAhead)
	if err := s.ReadMessageHeader(buffer[:size]); err != nil {
		return 0, err
	}
	return size, nil
}

func (s streamSender) cutOff() {
	_ = s.WriteStatus(status.Convert(errSlowSender)) // it fails only if the call has ended already
}
