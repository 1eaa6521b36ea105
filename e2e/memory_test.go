package e2e

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding/gzip"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"

	pb "github.com/ratelimitd/ratelimitd/gen/ratelimitd/v1"
	"github.com/ratelimitd/ratelimitd/internal/rig"
)

const (
	kib = 1 << 10
	mib = 1 << 20

	roomyLimit = "domain: d\ndescriptors: [{key: account, rate_limit: {FOREVER, requests_per_unit: 1000000000}}]"

	rlsMethod     = rlsv3.RateLimitService_ShouldRateLimit_FullMethodName
	consumeMethod = pb.QuotaService_Consume_FullMethodName
	usageMethod   = pb.AdminService_GetUsage_FullMethodName
	importMethod  = pb.AdminService_ImportRecords_FullMethodName
	reflectMethod = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
)

// encodedCodec sends bytes as they are and drops the reply, so that many large calls share one message.
type encodedCodec struct{}

func (encodedCodec) Name() string                         { return "proto" }
func (encodedCodec) Unmarshal(mem.BufferSlice, any) error { return nil }

func (encodedCodec) Marshal(message any) (mem.BufferSlice, error) {
	return mem.BufferSlice{mem.SliceBuffer(message.([]byte))}, nil
}

func sendEncoded(ctx context.Context, conn *grpc.ClientConn, method string, message []byte, options ...grpc.CallOption) error {
	return conn.Invoke(ctx, method, message, nil, append(options, grpc.ForceCodecV2(encodedCodec{}))...)
}

func field(number protowire.Number, content ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), slices.Concat(content...))
}

func longEntry(size int) []byte {
	return slices.Concat(field(1, []byte("account")), field(2, bytes.Repeat([]byte("x"), size)))
}

// longCall is both a RateLimitRequest and a ConsumeRequest, with one long value.
func longCall(size int) []byte {
	return slices.Concat(field(1, []byte("d")), field(2, field(1, longEntry(size))))
}

func longUsageRequest(size int) []byte {
	return slices.Concat(field(1, []byte("d")), field(2, longEntry(size)))
}

// emptyMessages is the input that grows most when it is decoded.
func emptyMessages(number protowire.Number, count int) []byte {
	return bytes.Repeat(field(number), count)
}

func longJSON(size int) string {
	return `{"domain":"d","descriptors":[{"entries":[{"key":"account","value":"` + strings.Repeat("x", size) + `"}]}]}`
}

func emptyObjects(list string, count int) string {
	return `{"` + list + `":[` + strings.Repeat("{},", count-1) + "{}]}"
}

// unsized hides a reader's length, so that it is sent without a Content-Length.
type unsized struct{ io.Reader }

// postTo returns the status, or 0 if there was no answer.
func postTo(ctx context.Context, client *http.Client, url string, body io.Reader) int {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+url, body)
	if err != nil {
		return 0
	}
	response, err := client.Do(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, response.Body)
	return response.StatusCode
}

// http2Client sends all of its requests over one connection.
func http2Client(t *testing.T) *http.Client {
	transport := &http.Transport{Protocols: new(http.Protocols), MaxConnsPerHost: 1}
	transport.Protocols.SetUnencryptedHTTP2(true)
	t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

// atOnce counts the outcomes of calls that all start together.
func atOnce(calls int, call func() string) map[string]int {
	outcomes := make([]string, calls)
	var callers sync.WaitGroup
	for i := range outcomes {
		callers.Go(func() { outcomes[i] = call() })
	}
	callers.Wait()
	counts := map[string]int{}
	for _, outcome := range outcomes {
		counts[outcome]++
	}
	return counts
}

func TestEveryPortHoldsRequestsToItsCeilings(t *testing.T) {
	t.Parallel()
	d := serve(t, "--rules", rulesFile(t, roomyLimit))
	decisions := dial(t, d.GRPC)
	admin := dial(t, d.Admin)
	zipped := []grpc.CallOption{grpc.UseCompressor(gzip.Name)}
	for _, c := range []struct {
		name    string
		conn    *grpc.ClientConn
		method  string
		message []byte
		options []grpc.CallOption
		refusal string
	}{
		{"a long value", decisions, consumeMethod, longCall(8 * mib), nil, ""},
		{"a long value", admin, usageMethod, longUsageRequest(mib), nil, ""},
		{"a small compressed call", decisions, rlsMethod, longCall(10), zipped, ""},
		{"a large compressed call", decisions, rlsMethod, longCall(mib), zipped, ""},
		{"a large compressed call", admin, usageMethod, longUsageRequest(mib), zipped, ""},
		{"too many bytes", decisions, consumeMethod, longCall(16 * mib), nil, "larger than 16 MiB"},
		{"too many bytes once unpacked", decisions, consumeMethod, longCall(16 * mib), zipped, "larger than 16 MiB"},
		{"too many bytes", admin, usageMethod, longUsageRequest(16 * mib), nil, "larger than 16 MiB"},
		{"too many bytes", decisions, healthpb.Health_Check_FullMethodName, field(1, make([]byte, mib)), nil, "larger than max"},
		{"too many bytes", decisions, healthpb.Health_Watch_FullMethodName, field(1, make([]byte, mib)), nil, "larger than max"},
		{"too many bytes", decisions, reflectMethod, field(1, make([]byte, mib)), nil, "larger than max"},
		{"too many items", decisions, consumeMethod, field(2, emptyMessages(1, 100_000)), nil, "more than 100000 items"},
		{"too many items", admin, importMethod, emptyMessages(1, 100_001), nil, "more than 100000 items"},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		got := status.Convert(sendEncoded(ctx, c.conn, c.method, c.message, c.options...))
		cancel()
		want := codes.OK
		if c.refusal != "" {
			want = codes.ResourceExhausted
		}
		if got.Code() != want || !strings.Contains(got.Message(), c.refusal) {
			t.Errorf("%s to %s: got %.200v, want %v %s", c.name, c.method, got, want, c.refusal)
		}
	}

	for _, url := range []string{d.HTTP + "/json", d.HTTP + "/v1/consume", d.Admin + "/v1/admin/records/import"} {
		got := fetch(t, url, emptyObjects("descriptors", 100_001))
		expect(t, url, got.code, http.StatusRequestEntityTooLarge)
		holds(t, got.body, "more than 100000 items")
	}
}

// Requests that wait for memory must not use up the connection's window, which the others need to finish.
func TestLargeBodiesShareAnHTTP2Connection(t *testing.T) {
	t.Parallel()
	d := serve(t, "--rules", rulesFile(t, roomyLimit))
	client := http2Client(t)
	body := longJSON(200 * kib)
	outcomes := atOnce(30, func() string {
		return strconv.Itoa(postTo(t.Context(), client, d.HTTP+"/json", unsized{strings.NewReader(body)}))
	})
	expect(t, "outcomes", fmt.Sprint(outcomes), "map[200:30]")
}

// stall announces a body, sends only its first bytes, and returns the answer.
func stall(t *testing.T, client *http.Client, url, contentType string, size int, first []byte) string {
	rest, sender := io.Pipe()
	defer sender.Close()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+url, io.MultiReader(bytes.NewReader(first), rest))
	if err != nil {
		return err.Error()
	}
	request.ContentLength = int64(size)
	request.Header.Set("Content-Type", contentType)
	response, err := client.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	defer sender.Close() // closing the response waits for the request's body
	body, _ := io.ReadAll(response.Body)
	return response.Header.Get("Grpc-Message") + string(body)
}

func TestAStalledSenderLosesItsMemory(t *testing.T) {
	t.Parallel()
	d := serve(t, "--rules", rulesFile(t, roomyLimit))
	prefix := func(size int) []byte {
		return []byte{0, byte(size >> 24), byte(size >> 16), byte(size >> 8), byte(size)}
	}
	answers := make(chan string)
	stalls := []struct {
		client           *http.Client
		url, contentType string
		size             int
		first            []byte
	}{
		{http2Client(t), d.GRPC + rlsMethod, "application/grpc", -1, prefix(31 * mib)},
		{http2Client(t), d.GRPC + consumeMethod, "application/grpc", -1, prefix(100 * kib)},
		{http2Client(t), d.Admin + usageMethod, "application/grpc", -1, prefix(100 * kib)},
		{http2Client(t), d.HTTP + "/v1/consume", "application/json", 100 * kib, []byte("{")},
		{visitor, d.HTTP + "/json", "application/json", 100 * kib, make([]byte, 10*kib)},
	}
	for _, s := range stalls {
		go func() { answers <- s.url + ": " + stall(t, s.client, s.url, s.contentType, s.size, s.first) }()
	}
	for range stalls {
		answer := <-answers
		if !strings.Contains(answer, "not sent within 5s") {
			t.Error(answer)
		}
	}
	rig.Check(t, sendEncoded(t.Context(), dial(t, d.GRPC), rlsMethod, longCall(8*mib)))
}

func peakResidentMiB(t *testing.T, d *rig.Daemon) int {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", d.Pid))
	if err != nil {
		t.Skip("only Linux reports the peak of resident memory")
	}
	kilobytes, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(text)[1]))
	rig.Check(t, err)
	return kilobytes / kib
}

// timeSmallCalls makes small calls until stop is called, which returns their times in order.
func timeSmallCalls(t *testing.T, conn *grpc.ClientConn) (stop func() []time.Duration) {
	var took []time.Duration
	ctx, cancel := context.WithCancel(t.Context())
	var caller sync.WaitGroup
	caller.Go(func() {
		for len(took) == 0 || ctx.Err() == nil {
			started := time.Now()
			_, err := ask(t.Context(), conn, "d account=small")
			if err != nil {
				t.Errorf("a small call failed: %v", err)
			}
			took = append(took, time.Since(started))
			time.Sleep(time.Millisecond)
		}
	})
	return func() []time.Duration {
		cancel()
		caller.Wait()
		slices.Sort(took)
		return took
	}
}

// flood prepares one large request to a daemon. Each call of send makes it, and names the outcome.
type flood func(t *testing.T, d *rig.Daemon) (send func() string)

func grpcFlood(method string, message []byte, options ...grpc.CallOption) flood {
	return func(t *testing.T, d *rig.Daemon) func() string {
		addr := d.GRPC
		if strings.Contains(method, "AdminService") {
			addr = d.Admin
		}
		conn := dial(t, addr)
		return func() string {
			return status.Code(sendEncoded(t.Context(), conn, method, message, options...)).String()
		}
	}
}

func httpFlood(path, body string) flood {
	return func(t *testing.T, d *rig.Daemon) func() string {
		addr := d.HTTP
		if strings.Contains(path, "/admin/") {
			addr = d.Admin
		}
		return func() string { return strconv.Itoa(postTo(t.Context(), visitor, addr+path, strings.NewReader(body))) }
	}
}

func unsizedHTTP2Flood(path, body string) flood {
	return func(t *testing.T, d *rig.Daemon) func() string {
		client := http2Client(t)
		return func() string {
			return strconv.Itoa(postTo(t.Context(), client, d.HTTP+path, unsized{strings.NewReader(body)}))
		}
	}
}

func TestSoakLargeRequestsStayWithinTheirMemory(t *testing.T) {
	soaking(t)
	const (
		// No memory limit presses the collector here, so this includes garbage that it has not yet bothered with.
		mostMiB       = 144
		objectsIn4MiB = 4*mib/3 - 10
		mostObjects   = 49_000
	)
	for _, c := range []struct {
		name    string
		calls   int
		flood   flood
		outcome string
	}{
		{"json of empty objects", 300, httpFlood("/json", emptyObjects("descriptors", objectsIn4MiB)), "413"},
		{"consume of empty objects", 300, httpFlood("/v1/consume", emptyObjects("descriptors", objectsIn4MiB)), "413"},
		{"import of empty objects", 300, httpFlood("/v1/admin/records/import", emptyObjects("records", objectsIn4MiB)), "413"},
		{"json of the most objects", 100, httpFlood("/json", emptyObjects("descriptors", mostObjects)), "400"},
		{"small json of empty objects", 300, httpFlood("/json", emptyObjects("descriptors", 20_000)), "400"},
		{"json of a long value", 100, httpFlood("/json", longJSON(4*mib-100)), "200"},
		{"consume of a long value", 100, httpFlood("/v1/consume", longJSON(4*mib-100)), "200"},
		{"unsized json over HTTP2", 100, unsizedHTTP2Flood("/json", longJSON(4*mib-100)), "200"},
		{"RLS of 31 MiB", 80, grpcFlood(rlsMethod, longCall(31*mib)), "OK"},
		{"RLS of 8 MiB", 80, grpcFlood(rlsMethod, longCall(8*mib)), "OK"},
		{"RLS of 500 KiB", 300, grpcFlood(rlsMethod, longCall(500*kib)), "OK"},
		{"compressed RLS of 31 MiB", 8, grpcFlood(rlsMethod, longCall(31*mib), grpc.UseCompressor(gzip.Name)), "OK"},
		{"RLS of empty messages", 8, grpcFlood(rlsMethod, emptyMessages(2, 15*mib)), "InvalidArgument"},
		{"Consume of 31 MiB", 80, grpcFlood(consumeMethod, longCall(31*mib)), "ResourceExhausted"},
		{"Consume of 15 MiB", 80, grpcFlood(consumeMethod, longCall(15*mib)), "OK"},
		{"Consume of empty messages", 80, grpcFlood(consumeMethod, emptyMessages(2, 7*mib)), "ResourceExhausted"},
		{"health of 31 MiB", 80, grpcFlood(healthpb.Health_Check_FullMethodName, field(1, make([]byte, 31*mib))), "ResourceExhausted"},
		{"admin of 31 MiB", 80, grpcFlood(usageMethod, longUsageRequest(31*mib)), "ResourceExhausted"},
		{"admin of 15 MiB", 40, grpcFlood(usageMethod, longUsageRequest(15*mib)), "OK"},
		{"admin of empty messages", 80, grpcFlood(importMethod, emptyMessages(1, 7*mib)), "ResourceExhausted"},
	} {
		t.Run(c.name, func(t *testing.T) {
			d := serve(t, "--rules", rulesFile(t, roomyLimit))
			send := c.flood(t, d)
			stop := timeSmallCalls(t, dial(t, d.GRPC))
			outcomes := atOnce(c.calls, send)
			small := stop()

			peak := peakResidentMiB(t, d)
			t.Logf("peak of %d MiB with %v; small calls took %v, and %v at the 99th percentile",
				peak, outcomes, small[len(small)/2], small[len(small)*99/100])
			if peak > mostMiB {
				t.Errorf("the peak is over %d MiB", mostMiB)
			}
			if !maps.Equal(outcomes, map[string]int{c.outcome: c.calls}) {
				t.Errorf("want only %s", c.outcome)
			}
		})
	}
}
