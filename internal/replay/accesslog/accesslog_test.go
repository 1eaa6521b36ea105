package accesslog

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/rig"
)

var wanted = []string{"Authorization", "Host", "User-Agent", "X-Account-Id", "X-Forwarded-For"}

func read(t rig.T, log string) []Line {
	reader := NewReader(strings.NewReader(log), wanted)
	lines := slices.Collect(reader.Lines())
	rig.Check(t, reader.Err())
	return lines
}

// describe leaves out the time, the method and the URI, which are the same in every sample.
func describe(entry Entry) string {
	var parts []string
	for _, header := range entry.Headers {
		parts = append(parts, header.Name+"="+header.Value)
	}
	slices.Sort(parts)
	if entry.Peer.IsValid() {
		parts = slices.Insert(parts, 0, entry.Peer.String())
	}
	return strings.Join(parts, " ")
}

const (
	sampleURI = "/V1//orders/?page=2"
	nginxLine = `203.0.113.5 - - [14/May/2027:09:30:07 +0200] "PUT /V1//orders/?page=2 HTTP/1.1" 201 48 "-" "shop/2"`
	albTail   = ` 10.1.0.4:8080 0.001 4.9 0.000 201 201 310 48 "PUT https://shop.example:443/V1//orders/?page=2 HTTP/2.0" "shop/2" ECDHE-RSA-AES128-GCM-SHA256 TLSv1.2 ` +
		`arn:aws:elasticloadbalancing:eu-west-1:1:targetgroup/shop/7 "Root=1-a-b" "shop.example" "session-reused" 1 2027-05-14T07:30:07.000000Z "forward" "-" "-" "10.1.0.4:8080" "201" "-" "-" TID_1`
	caddyRequest = `{"remote_ip":"10.1.0.2","remote_port":"4100","client_ip":"203.0.113.5","proto":"HTTP/2.0","method":"PUT","host":"shop.example","uri":"/V1//orders/?page=2",` +
		`"headers":{"User-Agent":["shop/2"],"Authorization":["REDACTED"],"X-Account-Id":["acme"],"X-Forwarded-For":["192.0.2.9","203.0.113.5"]}}`
	fromCaddy = "203.0.113.5 Host=shop.example User-Agent=shop/2 X-Account-Id=acme X-Forwarded-For=192.0.2.9,203.0.113.5"
)

// The samples are model-written. Each is one request, in the layout that its server's source or manual gives.
var samples = []struct{ name, line, want string }{
	{
		"Envoy",
		`[2027-05-14T07:30:07.000Z] "PUT /V1//orders/?page=2 HTTP/2" 201 - 310 48 12 9 "192.0.2.9,203.0.113.5" "shop/2 (a "b" c)" "id" "shop.example" "10.1.0.4:8080"`,
		`Host=shop.example User-Agent=shop/2 (a "b" c) X-Forwarded-For=192.0.2.9,203.0.113.5`,
	},
	{
		"Istio",
		`[2027-05-14T07:30:07.000Z] "PUT /V1//orders/?page=2 HTTP/1.1" 503 UF upstream_reset - "TLS error: bad" 0 48 12 - "-" "shop/2" "id" "shop.example" "10.1.0.4:8080" inbound|8080|| - 10.1.0.4:8080 [2001:db8::5]:4100 - default`,
		"2001:db8::5 Host=shop.example User-Agent=shop/2",
	},
	{
		"Istio JSON",
		`{"authority":"shop.example","downstream_local_address":"10.1.0.4:8080","downstream_remote_address":"203.0.113.5:0","method":"PUT","path":"/V1//orders/?page=2","start_time":"2027-05-14T07:30:07.000Z","user_agent":"shop/2","x_forwarded_for":null}`,
		"203.0.113.5 Host=shop.example User-Agent=shop/2",
	},
	{
		"Envoy Gateway",
		`{":authority":"shop.example","downstream_remote_address":"203.0.113.5:4100","method":"PUT","start_time":"2027-05-14T07:30:07.000Z","user-agent":"shop/2","x-envoy-origin-path":"/V1//orders/?page=2","x-forwarded-for":"-"}`,
		"203.0.113.5 Host=shop.example User-Agent=shop/2",
	},
	{"nginx", nginxLine, "203.0.113.5 User-Agent=shop/2"},
	{
		"nginx main, with an awkward user and agent",
		`10.1.0.2 - a [b] 10.9.9.9, \x22c [14/May/2027:09:30:07 +0200] "PUT /V1//orders/?page=2 HTTP/1.1" 201 48 "-" "\x22 \x22\xC3\xA9\x5C" "203.0.113.5"`,
		`10.1.0.2 User-Agent=" "é\ X-Forwarded-For=203.0.113.5`,
	},
	{
		"nginx JSON, with the path after rewrites",
		`{"time_iso8601":"2027-05-14T09:30:07+02:00","remote_addr":"203.0.113.5","request":"PUT /V1//orders/?page=2 HTTP/1.1","uri":"/index.php","http_x_account_id":1234}`,
		"203.0.113.5 X-Account-Id=1234",
	},
	{"ingress-nginx", nginxLine + ` 310 0.012 [shop-web-80] [] 10.1.0.4:8080 48 0.012 201 5f1c`, "203.0.113.5 User-Agent=shop/2"},
	{"Apache common", `2001:db8::5 - ann [14/May/2027:07:30:07 +0000] "PUT /V1//orders/?page=2 HTTP/1.1" 201 -`, "2001:db8::5"},
	{
		"Apache combined",
		`203.0.113.5 - "" [14/May/2027:07:30:07 +0000] "PUT http://shop.example/V1//orders/?page=2 HTTP/1.1" 201 48 "-" "a\" \"b\\"`,
		`203.0.113.5 Host=shop.example User-Agent=a" "b\`,
	},
	{"Apache vhost_combined", "shop.example:443 " + nginxLine, "203.0.113.5 Host=shop.example User-Agent=shop/2"},
	{"Apache vhost_combined, named by an address", "10.1.0.4:80 " + nginxLine, "203.0.113.5 Host=10.1.0.4 User-Agent=shop/2"},
	{"Traefik", nginxLine + ` 17 "shop@docker" "http://10.1.0.4:8080" 12ms`, "203.0.113.5 User-Agent=shop/2"},
	{"Traefik behind proxies", "192.0.2.9, " + nginxLine + ` 17 "shop@docker" "-" 12ms`, "User-Agent=shop/2 X-Forwarded-For=192.0.2.9, 203.0.113.5"},
	{
		"Traefik JSON",
		`{"ClientAddr":"10.1.0.2:4100","ClientHost":"203.0.113.5","RequestAddr":"shop.example","RequestMethod":"PUT","RequestPath":"/V1//orders/?page=2","StartUTC":"2027-05-14T07:30:07Z",` +
			`"downstream_X-Account-Id":"other","request_Authorization":"REDACTED","request_X-Account-Id":"acme","time":"2027-05-14T07:30:12Z"}`,
		"203.0.113.5 Host=shop.example X-Account-Id=acme",
	},
	{"Caddy", `{"level":"info","ts":1810279807.0,"logger":"http.log.access.log0","msg":"handled request","request":` + caddyRequest + `,"status":201}`, fromCaddy},
	{"Caddy in a terminal", "2027/05/14 07:30:07.000\t\x1b[34mINFO\x1b[0m\thttp.log.access\thandled request\t{\"request\": " + caddyRequest + "}", fromCaddy},
	{"ALB", "h2 2027-05-14T07:30:12.000000Z app/shop/7 203.0.113.5:4100" + albTail, "203.0.113.5 Host=shop.example User-Agent=shop/2"},
	{"ALB over IPv6", "h2 2027-05-14T07:30:12.000000Z app/shop/7 2001:db8::5:4100" + albTail, "2001:db8::5 Host=shop.example User-Agent=shop/2"},
}

// savedAt differs from the samples' time, which must win.
const savedAt = "2027-05-14T07:31:00.123456789Z"

func prefixed(prefix string) func(string) string {
	return func(line string) string { return prefix + line + "\n" }
}

func dockerPiece(stream, text string) string {
	quoted, _ := json.Marshal(text)
	return fmt.Sprintf(`{"log":%s,"stream":%q,"time":%q}`+"\n", quoted, stream, savedAt)
}

var savers = map[string]func(line string) string{
	"a file":                 prefixed(""),
	"kubectl --prefix":       prefixed("[pod/shop-7d9/proxy] "),
	"--timestamps":           prefixed(savedAt + " "),
	"kubectl with both":      prefixed("[pod/shop-7d9/proxy] 2027-05-14T09:31:00.123456789+02:00 "),
	"containerd":             prefixed(savedAt + " stdout F "),
	"Compose":                prefixed("gateway-1  | "),
	"Compose in colour":      prefixed("\x1b[36mgateway-1  | \x1b[0m" + savedAt + " "),
	"docker service logs -t": prefixed(savedAt + " gateway.1.x7@node-1    | "),
	"Docker":                 func(line string) string { return dockerPiece("stdout", line+"\n") },
	"Docker with a terminal": func(line string) string { return dockerPiece("stdout", line+"\r\n") },
}

func TestEveryFormatIsReadHoweverItWasSaved(t *testing.T) {
	for _, sample := range samples {
		for saver, save := range savers {
			t.Run(sample.name+"/"+saver, func(t *testing.T) {
				lines := read(t, save("")+save(sample.line))
				rig.Expect(t, "lines", len(lines), 1)
				rig.Check(t, lines[0].Err)
				entry := lines[0].Entry
				rig.Expect(t, "the time", entry.At.Format(time.RFC3339Nano), "2027-05-14T07:30:07Z")
				rig.Expect(t, "the request", entry.Method+" "+entry.URI, "PUT "+sampleURI)
				rig.Expect(t, "the client", describe(entry), sample.want)
			})
		}
	}
}

func TestALongLineIsJoinedFromItsPieces(t *testing.T) {
	agent := strings.Repeat("a ", dockerPieceLength)
	long := strings.Replace(nginxLine, "shop/2", agent, 1)
	first, second, last := long[:dockerPieceLength], long[dockerPieceLength:2*dockerPieceLength], long[2*dockerPieceLength:]
	cri := func(tag, text string) string { return savedAt + " " + tag + " " + text + "\n" }
	for name, log := range map[string]string{
		"containerd": cri("stdout P", first) + cri("stderr F", "a warning") + cri("stdout P", second) + cri("stdout F", last),
		"Docker":     dockerPiece("stdout", first) + dockerPiece("stderr", "a warning\n") + dockerPiece("stdout", second) + dockerPiece("stdout", last+"\n"),
	} {
		lines := read(t, log)
		rig.Expect(t, name+"'s lines", len(lines), 2)
		rig.Expect(t, name+"'s long line is whole", describe(lines[1].Entry) == "203.0.113.5 User-Agent="+agent, true)
	}
}

func TestWhatIsNoCallSaysWhy(t *testing.T) {
	for line, want := range map[string]error{
		`2027/05/14 07:30:07 [notice] 1#1: start worker processes`:                                   errOtherFormat,
		`{"level":"info","ts":1810279807,"msg":"serving initial configuration"}`:                     errNoRequest,
		`{"ts":1810279807,"logger":"http.log.error","request":` + caddyRequest + `}`:                 errNoRequest,
		`[2027-05-14T07:30:07.000Z] "- - -" 0 - 9 9 1 - "-" "-" "-" "-" "10.1.0.4:5432"`:             errNoRequest,
		`{"start_time":"2027-05-14T07:30:07Z","method":null,"downstream_remote_address":"[::1]:80"}`: errNoRequest,
		`203.0.113.5 - - [14/May/2027:07:30:07 +0000] "\x16\x03\x01" 400 0 "-" "-"`:                  errNoRequest,
		`{"time":"2027-05-14T07:30:07Z","remote_addr":"203.0.113.5","where":"/a"}`:                   ErrNoPath,
		`{"time":"2027-05-14 07:30:07","path":"/a"}`:                                                 ErrNoTime,
		nginxLine[:len(nginxLine)-3]:                                                                 errCutShort,
		nginxLine + "\r" + nginxLine:                                                                 errLineEnds,
	} {
		if got := read(t, line)[0].Err; !errors.Is(got, want) {
			t.Errorf("%s: got %v, want %v", line, got, want)
		}
	}
}

func FuzzLine(f *testing.F) {
	for _, sample := range samples {
		f.Add(sample.line)
	}
	f.Fuzz(func(t *testing.T, log string) {
		for line := range NewReader(strings.NewReader(log), wanted).Lines() {
			if line.Err == nil && (line.Entry.URI == "" || line.Entry.At.IsZero()) {
				t.Errorf("a call without a path or a time: %+v", line)
			}
		}
	})
}
