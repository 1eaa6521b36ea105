package accesslog

import (
	"strings"

	"github.com/ratelimitd/ratelimitd/internal/rules"
)

// istioClientField is where DOWNSTREAM_REMOTE_ADDRESS is among the fields that Istio appends.
const istioClientField = 3

// readEnvoy reads Envoy's default format, and Istio's longer form of it:
//
//	[TIME] "REQUEST" STATUS ... "FORWARDED-FOR" "AGENT" "ID" "HOST" "UPSTREAM"
//	[TIME] "REQUEST" STATUS ... "FAILURE" ... "FORWARDED-FOR" "AGENT" "ID" "HOST" "UPSTREAM" CLUSTER LOCAL LOCAL CLIENT SNI ROUTE
//
// Envoy does not escape quotes, so the headers are found as the first quoted fields that stand side by side.
func readEnvoy(text string, entry *draft) error {
	stamp, rest, _ := strings.Cut(text, `] "`)
	stamp, startsWithBracket := strings.CutPrefix(stamp, "[")
	if !startsWithBracket || rest == "" || strings.Contains(stamp, "[") {
		return errOtherFormat
	}
	request, rest, _ := strings.Cut(rest, `" `)
	fields := strings.Split(rest, `" "`)
	if len(fields) < 5 {
		return errOtherFormat
	}
	last := fields[len(fields)-1]
	_, appended, isWhole := strings.Cut(last, `"`)
	if !isWhole {
		return errCutShort
	}

	entry.setTime(stamp)
	entry.setRequestLine(request)
	entry.setHeader("X-Forwarded-For", fields[0][strings.LastIndexByte(fields[0], '"')+1:])
	entry.setHeader("User-Agent", fields[1])
	entry.setHeader("X-Request-Id", fields[2])
	entry.setHeader("Host", fields[3])
	if ofIstio := strings.Fields(appended); len(ofIstio) > istioClientField {
		entry.Peer = rules.ParseAddress(ofIstio[istioClientField])
	}
	return nil
}
