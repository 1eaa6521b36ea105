package rules

import (
	"slices"
	"strings"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
)

// FormerSpellings lists the descriptors, other than the counted one, that this one's record may have
// been stored under: by a release that took values as they came, or before its key was in path_keys.
//
// Such records are looked up rather than moved. A secret value or a query is stored
// as a digest, which has no canonical form, and older replicas still read and write them.
func (d *Domain) FormerSpellings(asked descriptor.Descriptor, match Match) []descriptor.Descriptor {
	if slices.Equal(asked, match.Canonical) && d.ipv6Prefix != wholeIPv6 {
		return nil
	}
	asItCame, bare, cleaned := match.Counted, match.Counted, match.Counted
	node := &d.Root
	for i, entry := range asked {
		e := d.canonical(entry)
		if node != nil {
			node = node.child(&e)
		}
		if match.Counted[i] != match.Canonical[i] || node.isOnlyWayIn() {
			continue
		}
		asItCame = withValue(asItCame, i, e.Value)
		bare = withValue(bare, i, e.bare)
		cleaned = withValue(cleaned, i, d.cleanedByHTTPCheck(&e))
	}

	var former []descriptor.Descriptor
	for _, spelled := range []descriptor.Descriptor{asItCame, bare, cleaned} {
		isSame := func(other descriptor.Descriptor) bool { return slices.Equal(other, spelled) }
		if !isSame(match.Counted) && !slices.ContainsFunc(former, isSame) {
			former = append(former, spelled)
		}
	}
	return former
}

// isOnlyWayIn reports whether another spelling of the rule's value would have matched nothing, and so has no record.
func (n *Node) isOnlyWayIn() bool {
	return n != nil && n.Parent.wildcards == nil && n.Parent.exact[descriptor.Entry{Key: n.Key}] == nil
}

// cleanedByHTTPCheck is the form that an http section used to give a value.
func (d *Domain) cleanedByHTTPCheck(e *canonicalEntry) string {
	switch {
	case e.kind != addressValue || !strings.Contains(e.whole, ":"):
		return e.whole
	case d.ipv6Prefix == wholeIPv6:
		return e.whole + "/128"
	}
	return e.canonical
}
