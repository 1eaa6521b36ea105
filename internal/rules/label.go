package rules

import (
	"cmp"
	"fmt"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
)

// label names the nodes below parent and their limits. It runs last, because what may be shown depends on the domain's plans.
func (d *Domain) label(parent *Node) {
	for i, n := range parent.Children {
		n.Domain = d
		n.Label = n.Key
		switch {
		case n.Value == "":
		case d.Secrets.Shows(n.Key):
			n.Label += "=" + d.Secrets.Value(n.Entry)
		default:
			n.Label += fmt.Sprintf("#%d", i+1)
		}
		if parent.Parent != nil {
			n.Label = parent.Label + "," + n.Label
		}
		for limit := range n.Limits {
			limit.Label = cmp.Or(limit.Name, n.Label)
		}
		d.label(n)
	}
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
