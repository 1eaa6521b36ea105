package rules

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/algorithms"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/rig"
)

var shown = descriptor.NewSecrets([]string{"*"}, "")

func asked(t *testing.T, text string) descriptor.Descriptor {
	d, err := descriptor.Parse(text)
	rig.Check(t, err)
	return d
}

const tree = `domain: d
descriptors:
  - {key: a, descriptors: [{key: path, value: /api/*}]}
  - {key: a, value: "x*"}
  - {key: a, value: "xy*z"}
  - {key: a, value: xyz}
  - {key: b, value: c_d}
  - {key: f, value: "s*s*s", share_threshold: true, descriptors: [{key: g, rate_limit: {unit: day, requests_per_unit: 1}}]}
  - {key: "route/*", value: "route/*"}`

func TestMatch(t *testing.T) {
	d := parse(t, tree)
	for text, want := range map[string]string{
		"a=q": "a= a=q", "a=xyz": "a=xyz a=xyz", "a=xy1z": "a=x* a=xy1z", "a=x": "a=x* a=x",
		"a=q,path=/api/x": "path=/api/* a=q,path=/api/x",
		"a=x,path=/api/x": "", // no backtracking
		"a=q,path=/x":     "", "b_c=d": "", "f=ss": "",
		"f=s1s2s,g=1":     "g= f=s*s*s,g=1",
		"route/*=route/*": "route/*=route/* route/*=route/*", "route/1=route/2": "route/*=route/* route/1=route/2",
	} {
		got := ""
		if node, counted := d.Match(asked(t, text)); node != nil {
			got = node.Key + "=" + node.Value + " " + shown.Text(counted)
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func TestExplain(t *testing.T) {
	d := parse(t, tree)
	for text, want := range map[string]string{
		"f=sss,g=1":     "limit f#1,g: 1 per day",
		"f=sss":         "the nearest rule is f#1,g (f:8:67), which needs another entry",
		"a=q,paht=/api": "the nearest rule is a,path#1 (f:3:28)",
		"a=xyz,more=1":  "a#4 has no rules below it, and a longer descriptor does not inherit its limits",
	} {
		if lines := d.Explain(asked(t, text)); lines[len(lines)-1] != want {
			t.Errorf("%s: got %q", text, lines)
		}
	}
}

func TestExemptAndCosts(t *testing.T) {
	d := parse(t, `domain: d
exempt: [{key: ip, cidr: [10.0.0.0/8, "2001:db8::/32", "::ffff:192.0.2.0/120"]}, {key: account, value: internal}, {key: none, cidr: []}]
costs: [{key: e, value: "/s*", cost: 5}, {key: e, value: /search, cost: 7}]`)
	for text, want := range map[string]bool{
		"ip=10.1.2.3": true, "ip=::ffff:10.1.2.3": true, "ip=2001:db8::1": true, "ip=192.0.2.9": true, "ip=10.1.0.0/16": true, "x=1,account=internal": true,
		"ip=11.0.0.1": false, "ip=10.0.0.0/7": false, "ip=junk": false, "other=10.1.2.3": false, "account=internal2": false, "none=1": false,
	} {
		if d.Exempts(asked(t, text)) != want {
			t.Errorf("%s exempt: want %v", text, want)
		}
	}
	if cost, _ := d.Cost(asked(t, "e=/search")); cost != 7 {
		t.Errorf("cost %d", cost)
	}
}

func TestCalendarWindows(t *testing.T) {
	for _, c := range []struct {
		limit     string
		anchor    int
		now, want string
	}{
		{"unit: month", 0, "2026-12-31T12:00", "2026-12-01T00:00 2027-01-01T00:00"},
		{"unit: month, unit_multiplier: 3", 0, "2026-05-10T00:00", "2026-04-01T00:00 2026-07-01T00:00"},
		{"unit: month", 15, "2026-03-14T23:59", "2026-02-15T00:00 2026-03-15T00:00"},
		{"unit: month", 31, "2026-03-01T00:00", "2026-02-28T00:00 2026-03-31T00:00"},
		{"unit: year", 15, "2026-12-20T00:00", "2026-01-01T00:00 2027-01-01T00:00"},
		{"unit: week", 0, "2026-12-31T00:00", "2026-12-28T00:00 2027-01-04T00:00"},
		{"unit: week, time_zone: Asia/Tokyo", 0, "2026-12-27T16:00", "2026-12-27T15:00 2027-01-03T15:00"},
		{"unit: day, time_zone: Europe/Berlin", 0, "2026-03-29T12:00", "2026-03-28T23:00 2026-03-29T22:00"},
		{"unit: hour, time_zone: Asia/Kolkata", 0, "2026-01-01T10:00", "2026-01-01T09:30 2026-01-01T10:30"},
	} {
		const layout = "2006-01-02T15:04"
		limit := parse(t, withLimit(c.limit)).Root.Children[0].LimitsFor("")[0]
		at, err := time.Parse(layout, c.now)
		rig.Check(t, err)
		// Worked out by a clock that is some minutes wrong, it must still be right for Redis's.
		for _, skew := range []time.Duration{0, -5 * time.Minute, 5 * time.Minute} {
			window := limit.Meter.Window
			if limit.FollowsCalendar() {
				window = limit.Window(algorithms.At(at.Add(skew)), c.anchor)
			}
			if _, start, finish := window.Bounds(algorithms.At(at)); start.Time().Format(layout)+" "+finish.Time().Format(layout) != c.want {
				t.Errorf("%+v: from %v to %v", c, start.Time(), finish.Time())
			}
		}
	}
}

func TestMapping(t *testing.T) {
	d := parse(t, `domain: d
exempt: [{key: ip, cidr: "2001:db8::7"}]
http:
  trusted_proxies: [10.0.0.0/8]
  descriptors:
    - entries: [{key: user, cookie: session}, {key: access, from: access}]
    - {unless: user, entries: [{key: ip, from: address}, {key: agent, header: user-agent, default: none}, {key: path, from: path}]}`)
	for _, c := range []struct{ peer, forwarded, cookie, uri, want string }{
		{"10.0.0.1", "", "a=b; session=s", "/", "user=s,access=write"},
		{"203.0.113.9", "10.0.0.5", "", "//a/../%6cogin/?x=1", "ip=203.0.113.9,agent=none,path=/login"},
		{"10.0.0.1", "1.1.1.1, 203.0.113.9:443, 10.0.0.2", "", "http://host/x", "ip=203.0.113.9,agent=none,path=/x"},
		{"10.0.0.1", "1.1.1.1, junk", "", "/", "ip=10.0.0.1,agent=none,path=/"},
		{"::ffff:10.0.0.1", "2001:db8::1:2", "", "/", "ip=2001:db8::/64,agent=none,path=/"},
		{"2001:db8::7", "", "", "/", "ip=2001:db8::7,agent=none,path=/"},
	} {
		var got []string
		header := http.Header{"X-Forwarded-For": {c.forwarded}, "Cookie": {c.cookie}}
		for _, made := range d.HTTP.Descriptors(&Request{Peer: ParseAddress(c.peer), Method: "POST", URI: c.uri, Header: header}) {
			got = append(got, shown.Text(made))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
