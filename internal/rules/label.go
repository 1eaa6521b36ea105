package rules

import (
	"cmp"
	"fmt"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
)

// label names the nodes below parent and their limits. It runs last, because what may be shown depends on the domain's plans.
func (d *Domain) label(parent *Node) {
	withKey := map[string]int{}
	for _, n := range parent.Children {
		withKey[n.Key]++
		n.Domain = d
		n.Label = d.ownLabel(n, withKey[n.Key])
		if parent.Parent != nil {
			n.Label = parent.Label + "," + n.Label
		}
		for limit := range n.Limits {
			limit.Label = cmp.Or(limit.Name, n.Label)
		}
		d.label(n)
	}
}

// ownLabel is the node's part of a label. It depends on no rule with another key, so that series outlast
// changes to those. position is among the siblings with its key. A digest of a secret value would
// be steadier, but anyone who can read the metrics could test guesses against it.
func (d *Domain) ownLabel(n *Node, position int) string {
	// Envoy Gateway repeats the key as the value for routes and fixed matches.
	repeatsKey := n.Value == n.Key
	hasOpenSibling := n.Parent.exact[descriptor.Entry{Key: n.Key}] != nil
	switch {
	case n.Value == "", repeatsKey && !hasOpenSibling:
		return n.Key
	case d.Secrets.Shows(n.Key):
		return n.Key + "=" + d.Secrets.Value(n.Entry)
	case n.Key == "masked_remote_address" && d.Secrets.Shows("remote_address"):
		return n.Key + "=" + descriptor.Printable(n.Value)
	}
	return fmt.Sprintf("%s#%d", n.Key, position)
}

// Digest identifies the node in any load of the rules that has it, without showing its values.
func (n *Node) Digest() descriptor.Digest {
	parts := []string{n.Domain.Name}
	for _, step := range n.Path() {
		parts = append(parts, step.Key, step.Value)
	}
	return descriptor.Sum(parts...)
}

// Node returns the node with that digest, if there is one and it counts anything.
func (s *Set) Node(digest descriptor.Digest) *Node {
	s.nodesOnce.Do(func() {
		s.nodes = map[descriptor.Digest]*Node{}
		for _, domain := range s.Domains {
			for node := range domain.Nodes() {
				if node.Counts {
					s.nodes[node.Digest()] = node
				}
			}
		}
	})
	return s.nodes[digest]
}

// SecretsOf says which values may be shown in a domain, whether or not the set has it.
func (s *Set) SecretsOf(domain string) *descriptor.Secrets {
	if known := s.Domains[domain]; known != nil {
		return known.Secrets
	}
	return s.Secrets
}
