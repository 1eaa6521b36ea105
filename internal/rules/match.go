package rules

import (
	"slices"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
)

// Match is a descriptor's place in the rules.
type Match struct {
	// Node is that of the last entry, or nil if no rule matches.
	Node *Node
	// Canonical is the descriptor in the one spelling that all of its own have in common.
	Canonical descriptor.Descriptor
	// Counted is what its counters and its record belong to: Canonical, but for the patterns of share_threshold.
	Counted descriptor.Descriptor
}

// Resolution is all that the rules say about one descriptor of a call.
type Resolution struct {
	Match
	// IsDisputed means that servers differ on where one of its paths leads. Others then
	// has each further rule that the path could be routed to, and those apply as well.
	IsDisputed bool
	Others     []Match
	// IsExempt means that a call that holds the descriptor goes unlimited and uncounted.
	IsExempt bool
	// Cost, if HasCost, is the highest of the domain's costs that the descriptor matches.
	Cost    uint64
	HasCost bool
}

// usualEntries is how many entries are matched without an allocation.
const usualEntries = 4

// Resolve puts a descriptor in canonical form and matches it. Calls and commands all go through it.
func (d *Domain) Resolve(asked descriptor.Descriptor) (r Resolution) {
	entries := d.appendCanonical(make([]canonicalEntry, 0, usualEntries), asked)
	r.Match = d.match(entries, asked)
	for i := range entries {
		e := &entries[i]
		r.IsDisputed = r.IsDisputed || e.readings != nil
		r.IsExempt = r.IsExempt || d.exempts(e)
		if cost, hasCost := d.costOf(e); hasCost {
			r.Cost = max(r.Cost, cost)
			r.HasCost = true
		}
	}
	if r.IsDisputed {
		r.Others = d.matchReadings(entries, r.Match)
	}
	return r
}

// CanonicalAccount is the entry that holds a plan, in the form that it has as a descriptor of its own.
func (d *Domain) CanonicalAccount(account descriptor.Entry) descriptor.Entry {
	if !d.IsPathKey(account.Key) && !d.IsAddressKey(account.Key) {
		return account
	}
	return d.Resolve(descriptor.Descriptor{account}).Canonical[0]
}

func (d *Domain) appendCanonical(entries []canonicalEntry, asked descriptor.Descriptor) []canonicalEntry {
	for _, entry := range asked {
		entries = append(entries, d.canonical(entry))
	}
	return entries
}

// match walks the tree one entry a level, without backtracking. The result shares the memory of like where it can.
func (d *Domain) match(entries []canonicalEntry, like descriptor.Descriptor) Match {
	node, canonical := &d.Root, like
	for i := range entries {
		if node != nil {
			node = node.child(&entries[i])
		}
		canonical = withValue(canonical, i, node.canonicalValue(&entries[i]))
	}
	counted := canonical
	for step, i := node, len(entries)-1; step != nil && i >= 0; step, i = step.Parent, i-1 {
		if step.SharesThreshold {
			counted = withValue(counted, i, step.Value)
		}
	}
	return Match{Node: node, Canonical: canonical, Counted: counted}
}

// withValue never changes the descriptor that it is given.
func withValue(d descriptor.Descriptor, i int, value string) descriptor.Descriptor {
	if d[i].Value != value {
		d = slices.Clone(d)
		d[i].Value = value
	}
	return d
}

// matchReadings leaves out the rules that name no path: any reading has a counter of its own there, which limits nothing.
func (d *Domain) matchReadings(entries []canonicalEntry, usual Match) (others []Match) {
	for i := range entries {
		varied := slices.Clone(entries)
		for _, path := range entries[i].readings {
			varied[i] = d.reading(&entries[i], path)
			other := d.match(varied, usual.Canonical)
			isNew := other.Node != usual.Node && !slices.ContainsFunc(others, func(m Match) bool { return m.Node == other.Node })
			if isNew && other.Node != nil && other.Node.Counts && other.Node.Path()[i].Value != "" {
				others = append(others, other)
			}
		}
	}
	return others
}

// child tries the exact value, then wildcards in file order, then the key alone.
func (n *Node) child(e *canonicalEntry) *Node {
	if child := n.exactChild(e); child != nil {
		return child
	}
	if child, found := n.wildcards.first(e); found {
		return child.twinFor(e)
	}
	return n.exact[descriptor.Entry{Key: e.Key}]
}

// exactChild prefers the rule that is spelled as the value is, and one for an address to one for its prefix.
func (n *Node) exactChild(e *canonicalEntry) *Node {
	if e.Value == "" {
		return nil
	}
	child := n.exact[e.Entry]
	if child != nil || e.kind == plainValue {
		return child
	}
	if e.bare != e.Value {
		child = n.exact[descriptor.Entry{Key: e.Key, Value: e.bare}]
	}
	if child == nil && e.whole != e.canonical {
		child = n.byCanonical[descriptor.Entry{Key: e.Key, Value: e.whole}]
	}
	if child == nil {
		child = n.byCanonical[descriptor.Entry{Key: e.Key, Value: e.canonical}].twinFor(e)
	}
	return child
}

// twinFor picks, of the rules that have n's value in canonical form, the one in the path's own letter case. n may be nil.
func (n *Node) twinFor(e *canonicalEntry) *Node {
	if n == nil || n.twins == nil {
		return n
	}
	inOwnCase := plainEntry(e.Key, e.whole)
	if twin, found := n.twins.first(&inOwnCase); found {
		return twin
	}
	return n
}

// canonicalValue is what a value that matched n is known as. n is nil if it matched nothing.
// A rule that spells the value out keeps its spelling, so that it has one counter however the rules around it change.
func (n *Node) canonicalValue(e *canonicalEntry) string {
	switch {
	case n == nil || n.Value == "" || e.kind == plainValue:
		return e.canonical
	case !n.IsWildcard() || e.Value == n.Value:
		return n.Value
	case n.isLiteral:
		return e.Value
	}
	return e.canonical
}
