package accesslog

import (
	"errors"
	"slices"

	"github.com/tidwall/gjson"
)

var errJSON = errors.New("not valid JSON")

// jsonField is a part of a request, and the names that it goes by, as fieldName spells them.
type jsonField struct {
	set func(*draft, string)
	// Where a line has several of the names, the first one here wins.
	names []string
}

// jsonFields covers the defaults of Envoy Gateway, Istio and Traefik, and formats that name nginx's variables.
// A later row overwrites what an earlier one has set.
var jsonFields = []jsonField{
	// These may hold nginx's $uri, which is the path after rewrites.
	{(*draft).setTarget, []string{"path", "uri"}},
	{(*draft).setRequestLine, []string{"request"}},
	{(*draft).setTime, []string{"start_time", "startutc", "startlocal", "msec", "time_iso8601", "time_local", "@timestamp", "timestamp", "time", "ts"}},
	{(*draft).setMethod, []string{"method", "request_method", "requestmethod"}},
	{(*draft).setTarget, []string{"x_envoy_origin_path", "x_envoy_original_path", "request_uri", "requestpath"}},
	{(*draft).setClient, []string{"downstream_remote_address", "clienthost", "clientaddr", "remote_addr", "remote_address", "remote_ip", "client_ip"}},
}

// readFlatJSON reads an object whose members are the parts of the request and its headers.
func readFlatJSON(text string, entry *draft) error {
	if text[0] != '{' {
		return errOtherFormat
	}
	if !gjson.Valid(text) {
		return errJSON
	}
	members := make(map[string]gjson.Result, 32)
	for key, value := range gjson.Parse(text).ForEach {
		name := fieldName(key.Str)
		members[name] = value
		if _, isWanted := entry.wanted[name]; isWanted {
			entry.setHeader(name, value.String())
		}
	}
	for _, field := range jsonFields {
		for _, name := range slices.Backward(field.names) {
			if value := members[name]; value.Type != gjson.JSON && !isAbsent(value.String()) {
				field.set(entry, value.String())
			}
		}
	}
	if entry.URI == "" && isMeantAsCall(entry, members) {
		return ErrNoPath
	}
	return nil
}

// isMeantAsCall tells a format that lacks the path from a server's other output, and from
// the lines that Envoy writes for TCP connections, which have the method's field but no value.
func isMeantAsCall(entry *draft, members map[string]gjson.Result) bool {
	_, hasMethodField := members["method"]
	return entry.Method != "" || entry.Peer.IsValid() && !hasMethodField
}
