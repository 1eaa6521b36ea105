package replay

import (
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/ratelimitd/ratelimitd/internal/rules"
)

const nginxTime = "02/Jan/2006:15:04:05 -0700"

var (
	errFormat  = errors.New("not Envoy's or nginx's default format, nor JSON")
	errTime    = errors.New("no time that can be read")
	errRequest = errors.New("no HTTP request")
)

// parser turns log lines into one Request, which it reuses.
type parser struct {
	request rules.Request
	at      time.Time
	headers map[string]string // a JSON field's name, as normalized, to the header's
	quoted  []string
}

func newParser(headers []string) *parser {
	p := &parser{request: rules.Request{Header: http.Header{}}, headers: map[string]string{"authority": "Host"}}
	for _, name := range headers {
		p.headers[normalize(name)] = name
	}
	return p
}

func normalize(name string) string {
	return strings.TrimPrefix(strings.ReplaceAll(strings.ToLower(name), "-", "_"), "http_")
}

func (p *parser) parse(line string) (err error) {
	clear(p.request.Header)
	p.request, p.at = rules.Request{Header: p.request.Header}, time.Time{}
	switch {
	case strings.Contains(line, "\r"):
		err = errors.New("lines end in CR alone; convert them to LF")
	case line[0] == '{':
		err = p.parseJSON(line)
	default:
		err = p.parseText(line)
	}
	switch {
	case err != nil:
		return err
	case p.at.Unix() <= 0:
		return errTime
	case p.request.URI == "":
		return errRequest
	}
	return nil
}

// setHeader skips the dash that both servers log for a header that was not sent.
func (p *parser) setHeader(name, value string) {
	if value != "" && value != "-" {
		p.request.Header[name] = []string{value}
	}
}

func (p *parser) setRequestLine(line string) {
	method, rest, _ := strings.Cut(line, " ")
	if uri, _, _ := strings.Cut(rest, " "); uri != "-" {
		p.request.Method, p.request.URI = method, uri
	}
}

// parseText reads both of these, and Istio's longer form of the second:
//
//	ADDRESS - USER [TIME] "REQUEST" STATUS BYTES "REFERER" "AGENT" "FORWARDED"
//	[TIME] "REQUEST" STATUS ... "FORWARDED" "AGENT" "ID" "HOST" "UPSTREAM"
func (p *parser) parseText(line string) error {
	before, rest, _ := strings.Cut(line, "[")
	stamp, rest, _ := strings.Cut(rest, "] ")
	q := p.splitQuoted(rest)
	if len(q) == 0 || before == "" && len(q) < 6 {
		return errFormat
	}
	p.at = parseTime(stamp)
	p.setRequestLine(q[0])
	if before == "" {
		q = q[len(q)-5:]
		p.setHeader("X-Forwarded-For", q[0])
		p.setHeader("User-Agent", q[1])
		p.setHeader("Host", q[3])
		return nil
	}
	address, _, _ := strings.Cut(before, " ")
	if p.request.Peer = rules.ParseAddress(address); !p.request.Peer.IsValid() {
		return errFormat
	}
	for i, name := range []string{"Referer", "User-Agent", "X-Forwarded-For"}[:min(3, len(q)-1)] {
		p.setHeader(name, q[i+1])
	}
	return nil
}

// splitQuoted ends a field only at a quote before a space or the end, since Envoy does not escape quotes.
// It is nil if the line stops inside a field.
func (p *parser) splitQuoted(text string) []string {
	for p.quoted = p.quoted[:0]; ; {
		_, inside, ok := strings.Cut(text, `"`)
		if !ok {
			return p.quoted
		}
		field, rest, ok := strings.Cut(inside, `" `)
		if !ok {
			if field, ok = strings.CutSuffix(inside, `"`); !ok {
				return nil
			}
		}
		p.quoted, text = append(p.quoted, field), rest
	}
}

func (p *parser) parseJSON(line string) error {
	if !gjson.Valid(line) {
		return errors.New("not valid JSON")
	}
	gjson.Parse(line).ForEach(func(key, field gjson.Result) bool {
		switch name, value := normalize(key.Str), field.String(); name {
		case "start_time", "time", "timestamp", "@timestamp", "time_local", "time_iso8601", "msec":
			if at := parseTime(value); !at.IsZero() {
				p.at = at
			}
		case "method", "request_method":
			p.request.Method = value
		case "path", "request_uri", "uri":
			p.request.URI = value
		case "request":
			p.setRequestLine(value)
		case "remote_addr", "remote_address", "downstream_remote_address":
			p.request.Peer = rules.ParseAddress(value)
		default:
			if header := p.headers[name]; header != "" {
				p.setHeader(header, value)
			}
		}
		return true
	})
	return nil
}

// parseTime is zero for anything but ISO 8601 with a zone, nginx's own form, or Unix seconds.
func parseTime(text string) (at time.Time) {
	switch {
	case strings.Contains(text, "/"):
		at, _ = time.Parse(nginxTime, text)
	case strings.Contains(text, "-"):
		text = strings.Replace(text, " ", "T", 1)
		if at, _ = time.Parse(time.RFC3339, text); at.IsZero() {
			at, _ = time.Parse("2006-01-02T15:04:05-0700", text) // strftime's %z
		}
	default:
		if seconds, err := strconv.ParseFloat(text, 64); err == nil && seconds < 1<<32 {
			at = time.UnixMicro(int64(seconds * 1e6))
		}
	}
	return at
}
