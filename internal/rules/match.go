package rules

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
)

// glob is a pattern split at each "*".
type glob []string

func (g glob) matches(text string) bool {
	if len(g) == 1 {
		return text == g[0]
	}
	text, ok := strings.CutPrefix(text, g[0])
	for i := 1; ok && i < len(g)-1; i++ {
		_, text, ok = strings.Cut(text, g[i])
	}
	return ok && strings.HasSuffix(text, g[len(g)-1])
}

// child tries the exact value, then wildcards in file order, then the key alone.
func (n *Node) child(entry descriptor.Entry) *Node {
	if entry.Value != "" {
		if child := n.exact[entry]; child != nil {
			return child
		}
	}
	for _, child := range n.wildcards {
		if strings.Contains(child.Key, "*") {
			if child.pattern.matches(entry.Key + "_" + entry.Value) {
				return child
			}
		} else if child.Key == entry.Key && child.pattern.matches(entry.Value) {
			return child
		}
	}
	return n.exact[descriptor.Entry{Key: entry.Key}]
}

// Match walks the tree one entry a level, without backtracking. It returns the
// node of the last entry, or nil, and the descriptor that is counted: the same,
// but for the patterns of share_threshold.
func (d *Domain) Match(asked descriptor.Descriptor) (node *Node, counted descriptor.Descriptor) {
	node, counted = &d.Root, asked
	for i, entry := range asked {
		if node = node.child(entry); node == nil {
			return nil, asked
		}
		if node.SharesThreshold {
			counted = slices.Clone(counted)
			counted[i].Value = node.Value
		}
	}
	return node, counted
}

func (t *entryTest) holds(entry descriptor.Entry) bool {
	if entry.Key != t.key {
		return false
	}
	if t.networks != nil {
		network, ok := parseNetwork(entry.Value)
		return ok && covers(t.networks, network)
	}
	return t.value == nil || t.value.matches(entry.Value)
}

// parseNetwork reads an address or a CIDR. IPv4 written as IPv6 is IPv4.
func parseNetwork(text string) (netip.Prefix, bool) {
	if address, err := netip.ParseAddr(text); err == nil {
		return host(address), true
	}
	network, err := netip.ParsePrefix(text)
	if network.Addr().Is4In6() && network.Bits() >= 96 {
		network = netip.PrefixFrom(network.Addr().Unmap(), network.Bits()-96)
	}
	return network.Masked(), err == nil
}

func host(address netip.Addr) netip.Prefix {
	address = address.Unmap()
	return netip.PrefixFrom(address, address.BitLen())
}

func covers(networks []netip.Prefix, inner netip.Prefix) bool {
	return slices.ContainsFunc(networks, func(outer netip.Prefix) bool {
		return outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr())
	})
}

// Exempts reports whether a call that holds the descriptor goes unlimited and uncounted.
func (d *Domain) Exempts(asked descriptor.Descriptor) bool {
	for i := range d.exempt {
		if slices.ContainsFunc(asked, d.exempt[i].holds) {
			return true
		}
	}
	return false
}

// Cost is the highest of the domain's costs that the descriptor matches.
func (d *Domain) Cost(asked descriptor.Descriptor) (cost uint64, matched bool) {
	for i := range d.costs {
		if slices.ContainsFunc(asked, d.costs[i].holds) {
			cost, matched = max(cost, d.costs[i].cost), true
		}
	}
	return cost, matched
}
