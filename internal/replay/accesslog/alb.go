package accesslog

import (
	"slices"
	"strings"
)

var albTypes = []string{"http", "https", "h2", "grpcs", "ws", "wss"}

const (
	// These count from the start of the line.
	albTimeField   = 1
	albClientField = 3
	// albReceivedField counts from the field after the user agent.
	albReceivedField = 7
)

// readALB reads the log of AWS's Application Load Balancer:
//
//	TYPE TIME BALANCER CLIENT:PORT ... "METHOD URL PROTOCOL" "AGENT" CIPHER TLS GROUP "TRACE" "SNI" "CERTIFICATE" RULE RECEIVED ...
func readALB(text string, entry *draft) error {
	kind, _, _ := strings.Cut(text, " ")
	if !slices.Contains(albTypes, kind) {
		return errOtherFormat
	}
	head, rest, _ := strings.Cut(text, ` "`)
	fields := strings.Fields(head)
	if len(fields) <= albClientField || !strings.HasPrefix(fields[2], "app/") {
		return errOtherFormat
	}
	request, rest, _ := cutQuoted(rest)
	agent, rest, isWhole := cutQuoted(strings.TrimPrefix(rest, `"`))
	if !isWhole {
		return errCutShort
	}

	// The first time is that of the response, which for a WebSocket may be hours after the request.
	entry.setTime(fields[albTimeField])
	if tail := strings.Fields(rest); len(tail) > albReceivedField {
		entry.setTime(tail[albReceivedField])
	}
	// There is always a port, so it can be cut off an IPv6 address that has no brackets.
	client := fields[albClientField]
	client = client[:max(0, strings.LastIndexByte(client, ':'))]
	entry.setClient(strings.Trim(client, "[]"))
	entry.setRequestLine(withoutDefaultPort(request))
	entry.setHeader("User-Agent", agent)
	return nil
}

// withoutDefaultPort drops the port that ALB writes into the URL even if the client did not.
func withoutDefaultPort(request string) string {
	start, rest, _ := strings.Cut(request, "://")
	host, path, hasPath := strings.Cut(rest, "/")
	if !hasPath {
		return request
	}
	host = strings.TrimSuffix(strings.TrimSuffix(host, ":80"), ":443")
	return start + "://" + host + "/" + path
}
