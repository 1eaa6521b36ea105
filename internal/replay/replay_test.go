package replay

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/rig"
	"github.com/ratelimitd/ratelimitd/internal/rules"
)

var secrets = descriptor.NewSecrets(descriptor.DefaultShownKeys, "")

// Each takes a time, then an address.
var formats = map[string][2]string{
	"nginx":      {nginxTime, `%[2]s - - [%[1]s] "GET /a?token=s3cret HTTP/1.1" 200 5 "-" "curl/8 \x22x\x22"`},
	"envoy":      {time.RFC3339Nano, `[%s] "GET /a?token=s3cret HTTP/2" 200 - 0 5 3 2 "9.9.9.9,%s" "curl/8" "id" "host" "10.0.0.1:80"`},
	"istio":      {time.RFC3339Nano, `[%s] "GET /a HTTP/1.1" 200 - via_upstream - "-" 0 5 3 2 "%s" "curl/8" "id" "host" "10.0.0.1:80" outbound|80||x 10.0.0.2:1 10.0.0.3:80 10.0.0.4:2 - default`},
	"envoy JSON": {"2006-01-02 15:04:05.000-0700", `{"start_time":"%s","method":"GET","path":"/a","downstream_remote_address":"%s:5000","bytes":5,"x":null}`},
	"nginx JSON": {nginxTime, `{"time_local":"%s","request":"GET /a HTTP/1.1","remote_addr":"%s","http_user_agent":"curl/8"}`},
}

func line(format string, second, client int) string {
	stamp := time.Unix(1_800_000_000+int64(second), 0).In(time.FixedZone("", 3600)).Format(formats[format][0])
	return fmt.Sprintf(formats[format][1]+"\n", stamp, fmt.Sprintf("10.%d.%d.%d", client>>16, client>>8&255, client&255))
}

// traffic has 200 clients that call twice in each of two minutes, and two that call 5 and 30 times in the first.
func traffic(format string) (log string) {
	for i := range 800 {
		log += line(format, i/400*60+30, i%200)
		if i == 0 {
			log += strings.Repeat(line(format, 30, 200), 5) + strings.Repeat(line(format, 30, 201), 30)
		}
	}
	return log
}

func perMinute(t rig.T, limit int) *rules.Set {
	set, err := rules.Parse(rules.Options{Secrets: secrets}, "f", fmt.Appendf(nil,
		"domain: d\ndescriptors: [{key: remote_address, descriptors: [{key: endpoint, rate_limit: {name: r, unit: minute, requests_per_unit: %d}}]}]", limit))
	rig.Check(t, err)
	return set
}

func run(t rig.T, log io.Reader) *Report {
	report, err := Run(t.Context(), log, Options{Rules: perMinute(t, 4), Against: perMinute(t, 10), Progress: func(int) {}})
	rig.Check(t, err)
	return report
}

func TestEveryFormatGivesTheSameReport(t *testing.T) {
	want := []RuleSummary{{
		Rule: "r", Limit: "4 per minute", Calls: 835, Over: 27, Clients: 202, ClientsOver: 2, Spares99: 2, Spares999: 30,
		HardestHit: []Client{{"remote_address=10.0.0.201,endpoint=/a", 30, 26}, {"remote_address=10.0.0.200,endpoint=/a", 5, 1}},
	}}
	for format := range formats {
		var packed bytes.Buffer
		packer := gzip.NewWriter(&packed)
		fmt.Fprint(packer, "\ufeff"+strings.ReplaceAll(traffic(format), "\n", "\r\n"))
		rig.Check(t, packer.Close())
		for _, log := range []io.Reader{strings.NewReader(traffic(format)), &packed} {
			if got := run(t, log); !reflect.DeepEqual(got.New.Rules, want) || got.Unreadable != 0 || got.Old.Denied != 20 || got.NewlyDenied != 7 {
				t.Errorf("%s: %+v\n%+v", format, got, got.New)
			}
		}
	}
}

func TestUnreadableLinesAreCountedAndShownWithoutSecrets(t *testing.T) {
	good := line("nginx", 0, 1)
	report := run(t, strings.NewReader(good+"\nGET /a?token=s3cret \x1b[2J\n{\"path\":\n"+strings.Repeat("x", 2*maxLineLength)+"\n"+good+good[:60]))
	var text strings.Builder
	report.Print(&text)
	if report.Lines != 6 || report.Unreadable != 4 || !strings.Contains(text.String(), "line 4: not valid JSON") || strings.Contains(text.String(), "s3cret") {
		t.Errorf("got %s", &text)
	}
}

func BenchmarkLine(b *testing.B) {
	for format := range formats {
		b.Run(format, func(b *testing.B) {
			var log bytes.Buffer
			for i := range b.N {
				log.WriteString(line(format, i/1000, i%50_000))
			}
			b.ResetTimer()
			run(b, &log)
		})
	}
}
