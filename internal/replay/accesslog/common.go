package accesslog

import (
	"slices"
	"strconv"
	"strings"

	"github.com/ratelimitd/ratelimitd/internal/rules"
)

// commonHeaders are the quoted fields that may follow the size, side by side. The last is in nginx's "main" format.
var commonHeaders = []string{"Referer", "User-Agent", "X-Forwarded-For"}

// readCommon reads the common log format, and what Apache, nginx, ingress-nginx and Traefik add to it:
//
//	[VIRTUAL-HOST] CLIENT - USER [TIME] "REQUEST" STATUS SIZE ["REFERER" "AGENT" ["FORWARDED-FOR"]] ...
func readCommon(text string, entry *draft) error {
	head, rest, hasRequest := strings.Cut(text, `] "`)
	// A user's name may hold brackets and spaces.
	timeStart := strings.LastIndex(head, " [")
	if !hasRequest || timeStart < 0 {
		return errOtherFormat
	}
	request, rest, isWhole := cutQuoted(rest)
	if !isWhole {
		return errCutShort
	}
	entry.setTime(head[timeStart+len(" ["):])
	entry.setRequestLine(request)

	_, rest, hasField := strings.Cut(rest, `"`)
	for _, header := range commonHeaders {
		if !hasField {
			break
		}
		var value string
		value, rest, isWhole = cutQuoted(rest)
		if !isWhole {
			return errCutShort
		}
		entry.setHeader(header, value)
		rest, hasField = strings.CutPrefix(rest, `"`)
	}

	hosts, _, _ := strings.Cut(head[:timeStart], " - ")
	readHosts(hosts, entry)
	return nil
}

// readHosts reads the client, and the virtual host that may come before it.
func readHosts(hosts string, entry *draft) {
	if strings.Contains(hosts, ",") {
		entry.setClient(hosts)
		return
	}
	words := strings.Fields(hosts)
	for i, word := range slices.Backward(words) {
		entry.Peer = rules.ParseAddress(word)
		if !entry.Peer.IsValid() {
			continue
		}
		if i == 1 {
			// Apache adds the port that it listens on, which is not a part of the header.
			name, _, _ := strings.Cut(words[0], ":")
			entry.setHeader("Host", name)
		}
		return
	}
}

// cutQuoted takes the text after an opening quote, and ends the field at a quote before a space or the end.
func cutQuoted(text string) (field, rest string, isWhole bool) {
	for i := 0; i < len(text); i++ {
		switch {
		case text[i] == '\\':
			i++
		case text[i] == '"' && (i+1 == len(text) || text[i+1] == ' '):
			return unescape(text[:i]), strings.TrimPrefix(text[i+1:], " "), true
		}
	}
	// Traefik does not escape a backslash, so one may come just before the closing quote.
	field, isWhole = strings.CutSuffix(text, `"`)
	return field, "", isWhole
}

// unescape undoes nginx's \x22 and Apache's \". What has no such form is left as it is.
func unescape(field string) string {
	plain, err := strconv.Unquote(`"` + field + `"`)
	if err != nil {
		return field
	}
	return plain
}
