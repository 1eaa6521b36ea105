package service

import (
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/offline"
	"github.com/ratelimitd/ratelimitd/internal/rig"
	"github.com/ratelimitd/ratelimitd/internal/rules"
)

const testRules = `domain: d
help_url: https://example.com/limits
descriptors:
  - {key: a, rate_limit: {name: 'a "b"', unit: minute, unit_multiplier: 10, requests_per_unit: 2}}
  - {key: wide, rate_limit: {unit: hour, requests_per_unit: 60}}
  - {key: huge, rate_limit: {unit: month, requests_per_unit: 30000000000}}
  - {key: free, rate_limit: {unlimited: true}}
  - {key: soft, rate_limit: {unit: hour, requests_per_unit: 0, on_exceed: warn}}
  - {key: m1, rate_limit: {unit: day, requests_per_unit: 9}, metadata: {route: {x: 1}, who: first}}
  - {key: m2, rate_limit: {unit: day, requests_per_unit: 9}, metadata: {route: {y: true}, who: second}}
`

// newService stands at 0.4 s past 1,800,000,000, where each window up to an hour begins.
func newService(t rig.T, style string) *Service {
	secrets := descriptor.NewSecrets(descriptor.DefaultShownKeys, "")
	set, err := rules.Parse(rules.Options{Secrets: secrets}, "f", []byte(testRules))
	rig.Check(t, err)
	l := offline.Limiter(set, func() time.Time { return time.Unix(1_800_000_000, 4e8) })
	return &Service{Limiter: l, Replies: Replies{Headers: HeaderStyles[style]}}
}

func post(s *Service, path, body string) *httptest.ResponseRecorder {
	mux, recorder := http.NewServeMux(), httptest.NewRecorder()
	s.RegisterHTTP(mux)
	mux.ServeHTTP(recorder, httptest.NewRequest(http.MethodPost, path, strings.NewReader(body)))
	return recorder
}

// request has a descriptor for each key; text after a comma is more of its JSON.
func request(keys ...string) string {
	for i, key := range keys {
		key, more, _ := strings.Cut(key, ",")
		keys[i] = strings.TrimSuffix(`{"entries":[{"key":"`+key+`","value":"v"}],`+more, ",") + "}"
	}
	return `{"domain":"d","descriptors":[` + strings.Join(keys, ",") + "]}"
}

func decoded(t *testing.T, text string) *rlsv3.RateLimitResponse {
	var response rlsv3.RateLimitResponse
	rig.Check(t, protojson.Unmarshal([]byte(text), &response))
	return &response
}

func TestResponses(t *testing.T) {
	s := newService(t, "none")
	const day = `"currentLimit":{"requestsPerUnit":9,"unit":"DAY"},"durationUntilReset":"57600s"`
	for _, c := range [][2]string{
		{request("a", "free", "unmatched"), `{"overallCode":"OK","statuses":[
			{"code":"OK","currentLimit":{"name":"a \\\"b\\\"","requestsPerUnit":2,"unit":"MINUTE","unitMultiplier":10},"limitRemaining":1,"durationUntilReset":"600s"},
			{"code":"OK","limitRemaining":4294967295},{"code":"OK"}]}`},
		{request("huge"), `{"overallCode":"OK","statuses":[
			{"code":"OK","currentLimit":{"requestsPerUnit":4294967295,"unit":"MONTH"},"limitRemaining":4294967295,"durationUntilReset":"1440000s"}]}`},
		{request(`x,"limit":{"requestsPerUnit":7,"unit":"SECOND","unitMultiplier":5},"hitsAddend":3`), `{"overallCode":"OK","statuses":[
			{"code":"OK","currentLimit":{"requestsPerUnit":7,"unit":"SECOND","unitMultiplier":5},"limitRemaining":4,"durationUntilReset":"5s"}]}`},
		{request("m1", "m2"), `{"overallCode":"OK","statuses":[{"code":"OK","limitRemaining":8,` + day + `},{"code":"OK","limitRemaining":8,` + day + `}],
			"dynamicMetadata":{"domain":"d","metadata":{"route":{"x":1,"y":true},"who":"first"}}}`},
		{request(`m1,"isNegativeHits":true`), `{"overallCode":"OK","statuses":[{"code":"OK","limitRemaining":9,` + day + `}],
			"dynamicMetadata":{"domain":"d","metadata":{"route":{"x":1},"who":"first"}}}`},
		{request("soft"), `{"overallCode":"OK","statuses":[{"code":"OK","currentLimit":{"unit":"HOUR"},"durationUntilReset":"3600s"}],
			"responseHeadersToAdd":[{"key":"X-RateLimit-Warning","value":"soft"}],"requestHeadersToAdd":[{"key":"X-RateLimit-Warning","value":"soft"}]}`},
		{`{"domain":"unknown","descriptors":[{}]}`, `{"overallCode":"OK","statuses":[{"code":"OK"}]}`},
	} {
		if got := post(s, "/json", c[0]).Body.String(); !proto.Equal(decoded(t, got), decoded(t, c[1])) {
			t.Errorf("%s\n got %s\nwant %s", c[0], got, c[1])
		}
	}
}

func TestADenialsHeadersAndBodyDescribeTheLimitThatDenied(t *testing.T) {
	for style, want := range map[string]string{
		"x-ratelimit": "X-Ratelimit-Limit:[2] X-Ratelimit-Remaining:[0] X-Ratelimit-Reset:[1800000600]",
		"ratelimit":   "Ratelimit-Limit:[2] Ratelimit-Remaining:[0] Ratelimit-Reset:[600]",
		"ietf":        `Ratelimit:["a \"b\"";r=0;t=600] Ratelimit-Policy:["a \"b\"";q=2;w=600]`,
		"none":        "map[Content-Type:[application/json] Retry-After:[600]]",
	} {
		s := newService(t, style)
		post(s, "/json", request("a", "a"))
		denial := post(s, "/json", request("wide", "a"))
		if got := fmt.Sprint(denial.Header()); denial.Code != http.StatusTooManyRequests || !strings.Contains(got, want) {
			t.Errorf("%s: %d %s", style, denial.Code, got)
		}
		const body = `{"title":"Too Many Requests","status":429,"type":"https://example.com/limits","help_url":"https://example.com/limits",` +
			`"limit":"a \"b\"","detail":"The limit of 2 per 10 minutes is used up.","retry_after":600}` + "\n"
		if got := string(decoded(t, denial.Body.String()).GetRawBody()); got != body {
			t.Errorf("body %s", got)
		}
	}
	never := post(newService(t, "none"), "/json", request("a", "a", "a"))
	if body := decoded(t, never.Body.String()).GetRawBody(); never.Header().Get("Retry-After") != "" || !strings.Contains(string(body), "never pass") {
		t.Errorf("%v %s", never.Header(), body)
	}
}

func TestRefusalsOverHTTP(t *testing.T) {
	s := newService(t, "none")
	for _, c := range []struct {
		path, body string
		code       int
		cause      string
	}{
		{"/json", "{", 400, "not a RateLimitRequest"},
		{"/json", `{"domain":"d"}`, 400, "must not be empty"},
		{"/json", request(`a,"limit":{"unit":"SECOND","unitMultiplier":0}`), 400, "unit_multiplier"},
		{"/json", request(`a,"limit":{"unit":99}`), 400, "its unit"},
		{"/json", request(strings.Fields(strings.Repeat("a ", 1001))...), 400, "at most 1000 descriptors"},
		{"/json", strings.Repeat(" ", MaxBodySize+1), 413, "larger than 4 MiB"},
		{"/v1/consume", strings.Repeat(" ", MaxBodySize+1), 413, "larger than 4 MiB"},
		{"/v1/consume", `{"domain":"d","amuont":1}`, 400, "amuont"},
		{"/v1/settle", `{"reservation":"x"}`, 400, "not one that Reserve gave out"},
		{"/check/d", "", 404, "no http section"},
	} {
		if got := post(s, c.path, c.body); got.Code != c.code || !strings.Contains(got.Body.String(), c.cause) {
			t.Errorf("%s %.60s: %d %s", c.path, c.body, got.Code, got.Body)
		}
	}
}

// Any bytes get an answer or InvalidArgument, and mean what they do to the generated decoder.
func FuzzRequest(f *testing.F) {
	seed, err := proto.Marshal(&rlsv3.RateLimitRequest{Domain: "d", HitsAddend: 2, Descriptors: []*commonv3.RateLimitDescriptor{
		{Entries: []*commonv3.RateLimitDescriptor_Entry{{Key: "a", Value: "value"}}, HitsAddend: wrapperspb.UInt64(math.MaxUint64)},
		{Entries: []*commonv3.RateLimitDescriptor_Entry{{Key: "m1"}}, IsNegativeHits: true, Limit: &commonv3.RateLimitDescriptor_RateLimitOverride{Unit: 5}},
	}})
	rig.Check(f, err)
	f.Add(seed)
	f.Add(seed[:len(seed)-3])
	f.Add([]byte(strings.Replace(string(seed), "value", "\xff\xfe\x00{}", 1)))
	s := newService(f, "ietf")
	s.Replies.EchoRequest = true
	f.Fuzz(func(t *testing.T, data []byte) {
		e := &exchange{request: data}
		if err := s.answer(t.Context(), e); err != nil {
			if status.Code(err) != codes.InvalidArgument {
				t.Fatal(err)
			}
			return
		}
		var response rlsv3.RateLimitResponse
		if rig.Check(t, proto.Unmarshal(e.response, &response)); len(response.GetStatuses()) != len(e.call.Items) {
			t.Fatalf("answered %v", &response)
		}
		var want rlsv3.RateLimitRequest
		if proto.Unmarshal(data, &want) != nil {
			return
		}
		if want.GetDomain() != e.call.Domain || uint64(want.GetHitsAddend()) != e.call.Cost || len(want.GetDescriptors()) != len(e.call.Items) {
			t.Fatalf("read %v as %+v", &want, e.call)
		}
		for i, d := range want.GetDescriptors() {
			var entries descriptor.Descriptor
			for _, entry := range d.GetEntries() {
				entries = append(entries, descriptor.Entry{Key: entry.GetKey(), Value: entry.GetValue()})
			}
			if item := e.call.Items[i]; !slices.Equal(item.Descriptor, entries) || item.Refund != d.GetIsNegativeHits() || item.HasCost != (d.GetHitsAddend() != nil) {
				t.Fatalf("read %v as %+v", d, item)
			}
		}
	})
}
