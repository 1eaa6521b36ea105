package service

import (
	"encoding/json"
	"strconv"
	"strings"
	"unicode"

	"github.com/ratelimitd/ratelimitd/internal/limiter"
	"github.com/ratelimitd/ratelimitd/internal/rules"
)

// HeaderStyle is a set of quota headers. The zero style sends none.
type HeaderStyle struct {
	Limit, Remaining, Reset string // names
	ResetIsUnixTime         bool
	IETF                    bool // RateLimit and RateLimit-Policy
}

// HeaderStyles are the values of --headers.
var HeaderStyles = map[string]HeaderStyle{
	"x-ratelimit": {Limit: "X-RateLimit-Limit", Remaining: "X-RateLimit-Remaining", Reset: "X-RateLimit-Reset", ResetIsUnixTime: true},
	"ratelimit":   {Limit: "RateLimit-Limit", Remaining: "RateLimit-Remaining", Reset: "RateLimit-Reset"},
	"ietf":        {IETF: true},
	"none":        {},
}

// Headers that tell both the client and the upstream of a call that passed over a limit.
const (
	WarningHeader   = "X-RateLimit-Warning"
	ChallengeHeader = "X-RateLimit-Challenge"
	problemType     = "application/problem+json"
)

// Replies says what an answer carries besides the verdict.
type Replies struct {
	Headers HeaderStyle
	// Bare leaves out a denial's Retry-After and body, and the rules' metadata.
	Bare bool
	// EchoRequest puts the call, secrets and all, in the dynamic metadata.
	EchoRequest bool
}

// reply is the HTTP side of a verdict. It keeps its buffers from call to call.
type reply struct {
	headers []header
	body    []byte
	text    []byte // holds the headers' values
}

type header struct {
	name     string
	value    []byte
	upstream bool // goes on the request too
}

// add names what has been appended to text since start.
func (r *reply) add(name string, start int, upstream bool) {
	r.headers = append(r.headers, header{name, r.text[start:], upstream})
}

func (r *reply) addNumber(name string, number int64) {
	start := len(r.text)
	r.text = strconv.AppendInt(r.text, number, 10)
	r.add(name, start, false)
}

func (r *reply) addText(name, value string, upstream bool) {
	start := len(r.text)
	r.text = append(r.text, value...)
	r.add(name, start, upstream)
}

func (r *reply) describe(v *limiter.Verdict, options *Replies) {
	r.headers, r.body, r.text = r.headers[:0], r.body[:0], r.text[:0]
	check, style := v.Binding, &options.Headers
	if check == nil {
		return
	}
	if style.Limit != "" {
		reset := check.Reset
		if style.ResetIsUnixTime {
			reset += check.At
		}
		r.addNumber(style.Limit, int64(check.Capacity))
		r.addNumber(style.Remaining, int64(check.Remaining))
		r.addNumber(style.Reset, reset.Seconds())
	}
	if style.IETF {
		name := `"` + quoteEscaper.Replace(headerText(check.Limit.Label)) + `"`
		_, start, finish := check.Meter.Window.Bounds(check.At)
		window := ";w=" + strconv.FormatInt((finish-start).Seconds(), 10)
		if check.Limit.Algorithm == rules.Concurrency {
			window = `;qu="concurrent-requests"`
		}
		r.addText("RateLimit-Policy", name+";q="+strconv.FormatUint(check.Quota(), 10)+window, false)
		r.addText("RateLimit", name+";r="+strconv.FormatInt(int64(check.Remaining), 10)+";t="+strconv.FormatInt(check.Reset.Seconds(), 10), false)
	}
	if v.Allowed {
		if warned := v.First(limiter.Warned); warned != nil {
			r.addText(WarningHeader, headerText(warned.Limit.Label), true)
		}
		if challenged := v.First(limiter.Challenged); challenged != nil {
			r.addText(ChallengeHeader, headerText(challenged.Limit.Label), true)
		}
	} else if !options.Bare {
		if !check.Never {
			r.addNumber("Retry-After", check.Reset.Seconds())
		}
		r.body = appendProblem(r.body, check, v.Domain.HelpURL)
	}
}

var quoteEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// nameForEnvoy is a limit's name as Envoy needs it. Envoy puts it between quotes in its own header, unescaped.
func nameForEnvoy(name string) string {
	printable := strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return '?'
		}
		return r
	}, name)
	return quoteEscaper.Replace(printable)
}

func isPlain(r rune) bool { return r >= ' ' && r <= '~' }

func headerText(text string) string {
	return strings.Map(func(r rune) rune {
		if isPlain(r) {
			return r
		}
		return '?'
	}, text)
}

// appendProblem writes the RFC 9457 body by hand, since under a flood it is the commonest answer.
func appendProblem(body []byte, check *limiter.Check, helpURL string) []byte {
	body = append(body, `{"title":"Too Many Requests","status":429`...)
	if helpURL != "" {
		body = appendJSONString(append(body, `,"type":`...), helpURL)
		body = appendJSONString(append(body, `,"help_url":`...), helpURL)
	}
	body = appendJSONString(append(body, `,"limit":`...), check.Limit.Label)
	body = append(body, `,"detail":"`...)
	switch {
	case check.Outcome == limiter.Banned:
		body = append(body, "This client is banned for a time."...)
	case check.Degraded && check.Used+check.Cost <= check.Capacity:
		body = append(body, "Usage cannot be checked at the moment."...)
	case check.Never && check.Meter.Burst != check.Meter.Limit:
		body = strconv.AppendUint(append(body, "This request costs more than the burst of "...), uint64(check.Capacity), 10)
		body = append(body, " allows, so it will never pass."...)
	case check.Never:
		body = append(check.Limit.AppendRate(append(body, "This request costs more than the limit of "...), check.Quota()), " allows, so it will never pass."...)
	default:
		body = append(check.Limit.AppendRate(append(body, "The limit of "...), check.Quota()), " is used up."...)
	}
	if body = append(body, '"'); !check.Never {
		body = strconv.AppendInt(append(body, `,"retry_after":`...), check.Reset.Seconds(), 10)
	}
	return append(body, "}\n"...)
}

func appendJSONString(to []byte, text string) []byte {
	if strings.ContainsFunc(text, func(r rune) bool { return !isPlain(r) || r == '"' || r == '\\' }) {
		quoted, _ := json.Marshal(text) // a string always encodes
		return append(to, quoted...)
	}
	return append(append(append(to, '"'), text...), '"')
}
