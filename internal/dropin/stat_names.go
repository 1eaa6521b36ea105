package dropin

import (
	"regexp"
	"strings"
	"unicode"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/rules"
)

// maxTrafficName bounds the length of a name that is made of what a call holds. Its StatsD line fits in one datagram.
const maxTrafficName = 1000

// ruleName is the incumbent's name for a rule: the domain, then key_value or key for each level.
func ruleName(domain string, leaf *rules.Node) string {
	name := domain
	for _, node := range leaf.Path() {
		name += "." + entryName(node.Entry)
	}
	return name
}

func entryName(entry descriptor.Entry) string {
	if entry.Value == "" {
		return entry.Key
	}
	return entry.Key + "_" + entry.Value
}

// trafficName is ruleName with the call's values, where the rule asks for them or the call brought its own limit.
// It is empty if the values are too long.
func trafficName(domain string, leaf *rules.Node, asked descriptor.Descriptor) string {
	nodes := leaf.Path()
	sharesThreshold := false
	for _, node := range nodes {
		sharesThreshold = sharesThreshold || node.SharesThreshold
	}
	name := domain
	for i, entry := range asked {
		isOverride := nodes == nil
		if !isOverride && (nodes[i].SharesThreshold || !leaf.DetailedMetric && !nodes[i].ValueToMetric) {
			entry = nodes[i].Entry
		}
		if len(name)+len(entry.Key)+len(entry.Value) > maxTrafficName {
			return ""
		}
		name += "." + entryName(entry)
		// Only here does the incumbent keep the separator before an empty value.
		if entry.Value == "" && leaf.DetailedMetric && !sharesThreshold {
			name += "_"
		}
	}
	return name
}

// ipv4 has no word boundaries, because an address follows the "_" of its key.
var ipv4 = regexp.MustCompile(`\d{1,3}(\.\d{1,3}){3}`)

// sanitize makes the incumbent's replacements. It also replaces control
// characters and bytes that are not UTF-8, with which a caller could forge lines.
func sanitize(name string) string {
	name = strings.Map(func(r rune) rune {
		switch {
		case r == ':' || r == '|':
			return '_'
		case unicode.IsControl(r):
			return unicode.ReplacementChar
		}
		return r
	}, name)
	return ipv4.ReplaceAllStringFunc(name, func(address string) string { return strings.ReplaceAll(address, ".", "_") })
}
