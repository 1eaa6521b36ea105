package rules

import (
	"slices"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
)

// child tries the exact value, then wildcards in file order, then the key alone.
func (n *Node) child(entry descriptor.Entry) *Node {
	if entry.Value != "" {
		if child := n.exact[entry]; child != nil {
			return child
		}
	}
	if child, found := n.wildcards.first(entry); found {
		return child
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

// Exempts reports whether a call that holds the descriptor goes unlimited and uncounted.
func (d *Domain) Exempts(asked descriptor.Descriptor) bool {
	return slices.ContainsFunc(asked, d.index.exempts)
}

func (x *domainIndex) exempts(entry descriptor.Entry) bool {
	_, found := x.exemptValues.first(entry)
	if found {
		return true
	}
	networks := x.exemptNetworks[entry.Key]
	if networks == nil {
		return false
	}
	network, isNetwork := parseNetwork(entry.Value)
	return isNetwork && networks.covers(network)
}

// Cost is the highest of the domain's costs that the descriptor matches.
func (d *Domain) Cost(asked descriptor.Descriptor) (cost uint64, matched bool) {
	for _, entry := range asked {
		entryCost, found := d.index.costs.first(entry)
		if found {
			cost = max(cost, entryCost)
			matched = true
		}
	}
	return cost, matched
}
