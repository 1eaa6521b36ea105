package service

import (
	"bytes"
	"encoding/binary"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// longestAnswer is how long a caller that does not read its answer can hold memory. It outlasts any max_delay.
const longestAnswer = 90 * time.Second

// bodySender is the sender of an HTTP request.
type bodySender struct {
	io.Reader
	controller *http.ResponseController
}

func newBodySender(w http.ResponseWriter, r *http.Request) bodySender {
	return bodySender{r.Body, http.NewResponseController(w)}
}

func (s bodySender) cutOff() {
	_ = s.controller.SetReadDeadline(time.Unix(1, 0)) // it fails only if the connection is closed already
}

// boundAnswer keeps a caller that never reads from holding memory, since a handler waits for its writes.
func (in *intake) boundAnswer(w http.ResponseWriter) {
	if in.holdsMemory() {
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(longestAnswer))
	}
}

// readJSON returns a body that is safe to decode.
func (in *intake) readJSON(w http.ResponseWriter, r *http.Request) (body []byte, err error) {
	if r.ContentLength < 0 {
		body, err = in.readUnsized(r.Context(), in.from)
	} else {
		body, err = in.readSized(r.Context(), r.ContentLength)
	}
	if err != nil {
		return nil, err
	}
	if err := in.admitItems(r.Context(), countJSONItems(body)); err != nil {
		return nil, err
	}
	in.boundAnswer(w)
	return body, nil
}

// refusalStatus is the HTTP status for an intake's error. The usual mapping would call a large body a denial.
func refusalStatus(err error) int {
	switch status.Code(err) {
	case codes.ResourceExhausted:
		return http.StatusRequestEntityTooLarge
	case codes.DeadlineExceeded:
		return http.StatusRequestTimeout
	}
	return runtime.HTTPStatusFromCode(status.Code(err))
}

// withBody is the request with another body. The original must keep its own, which the server closes.
func withBody(r *http.Request, body io.Reader) *http.Request {
	replaced := r.WithContext(r.Context())
	replaced.Body = io.NopCloser(body)
	return replaced
}

// budgetedGateway reads each body within the process's budget before the gateway sees it.
func budgetedGateway(gateway *runtime.ServeMux) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		in := newIntake(newBodySender(w, r), jsonFormat)
		defer in.release()
		body, err := in.readJSON(w, r)
		if err != nil {
			_, marshaler := runtime.MarshalerForRequest(gateway, r)
			refusal := &runtime.HTTPStatusError{HTTPStatus: refusalStatus(err), Err: err}
			runtime.HTTPError(r.Context(), gateway, marshaler, w, r, refusal)
			return
		}
		gateway.ServeHTTP(w, withBody(r, bytes.NewReader(body)))
	}
}

// BudgetedGRPC reads each request within the process's budget before a grpc.Server's
// ServeHTTP sees it. By itself, that buffers whatever is sent, with no flow control.
func BudgetedGRPC(server http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		method := findMethod(r.URL.Path)
		if method == nil || method.IsStreamingClient() {
			// Only reflection takes a stream of requests, and all of them together are small.
			http.MaxBytesHandler(server, SmallRequestSize).ServeHTTP(w, r)
			return
		}

		in := newIntake(newBodySender(w, r), adminFormat)
		defer in.release()
		message, err := in.readMessage(r.Context(), r.Header.Get("Grpc-Encoding"))
		if err == nil {
			err = in.admitItems(r.Context(), countProtoItems(message, method.Input()))
		}
		if err != nil {
			refuseGRPC(w, status.Convert(err))
			return
		}
		in.boundAnswer(w)
		server.ServeHTTP(w, withBody(r, uncompressedMessage(message)))
	}
}

// findMethod is nil unless the path is /SERVICE/METHOD of a service that is compiled in.
func findMethod(path string) protoreflect.MethodDescriptor {
	name := strings.Replace(strings.TrimPrefix(path, "/"), "/", ".", 1)
	found, _ := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(name))
	method, _ := found.(protoreflect.MethodDescriptor)
	return method
}

func uncompressedMessage(message []byte) io.Reader {
	prefix := make([]byte, prefixSize)
	binary.BigEndian.PutUint32(prefix[1:], uint32(len(message)))
	return io.MultiReader(bytes.NewReader(prefix), bytes.NewReader(message))
}

// refuseGRPC answers with headers alone, as gRPC allows for a call that fails at once.
func refuseGRPC(w http.ResponseWriter, refusal *status.Status) {
	w.Header().Set("Content-Type", "application/grpc")
	w.Header().Set("Grpc-Status", strconv.Itoa(int(refusal.Code())))
	w.Header().Set("Grpc-Message", refusal.Message())
}
