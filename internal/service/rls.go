package service

import (
	"context"
	"slices"
	"sync"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/limiter"
)

// exchange is one ShouldRateLimit call with all the memory it needs, which is reused.
type exchange struct {
	request  []byte // never reused, since the call's strings point into it
	call     limiter.Call
	entries  []descriptor.Entry
	verdict  limiter.Verdict
	reply    reply
	response []byte
}

var exchanges = sync.Pool{New: func() any { return new(exchange) }}

func (e *exchange) release() {
	if cap(e.request) <= 16<<10 { // a rare huge call must not pin its memory
		exchanges.Put(e)
	}
}

// answer decides the encoded request and encodes the response.
func (s *Service) answer(ctx context.Context, e *exchange) error {
	if err := e.decode(); err != nil {
		return asStatus(err)
	}
	if err := s.decide(ctx, &e.call, &e.verdict); err != nil {
		return err
	}
	e.reply.describe(&e.verdict, &s.Replies)
	return e.encode(&s.Replies)
}

// RegisterRLS adds Envoy's RateLimitService to a server that uses Codec.
//
// Its messages pass as bytes. The generated decoder refuses strings that are not UTF-8,
// Envoy sends header values as they came, and an error would let such a request through.
func (s *Service) RegisterRLS(server *grpc.Server) {
	info := &grpc.UnaryServerInfo{FullMethod: rlsv3.RateLimitService_ShouldRateLimit_FullMethodName}
	handle := s.shouldRateLimit
	description := rlsv3.RateLimitService_ServiceDesc
	description.Methods = []grpc.MethodDesc{{
		MethodName: description.Methods[0].MethodName,
		Handler: func(_ any, ctx context.Context, _ func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
			stream, err := streamOf(ctx)
			if err != nil {
				return nil, err
			}
			in := newIntake(stream, rlsFormat)
			defer in.release()

			e := exchanges.Get().(*exchange)
			e.request, err = in.readMessage(ctx, stream.RecvCompress())
			if err != nil {
				return nil, err
			}
			if intercept == nil {
				return handle(ctx, e)
			}
			return intercept(ctx, e, info, handle)
		},
	}}
	server.RegisterService(&description, nil)
}

// shouldRateLimit takes an exchange, and returns the encoded response as a mem.Buffer.
func (s *Service) shouldRateLimit(ctx context.Context, request any) (any, error) {
	e := request.(*exchange)
	if err := s.answer(ctx, e); err != nil {
		return nil, err
	}
	response := mem.SliceBuffer(slices.Clone(e.response))
	e.release()
	return response, nil
}

// Codec is the protobuf codec, except that it sends a response that is already encoded as it is.
func Codec() encoding.CodecV2 { return codec{encoding.GetCodecV2(protocodec.Name)} }

type codec struct{ encoding.CodecV2 }

func (c codec) Marshal(message any) (mem.BufferSlice, error) {
	encoded, ok := message.(mem.Buffer)
	if !ok {
		return c.CodecV2.Marshal(message)
	}
	return mem.BufferSlice{encoded}, nil
}
