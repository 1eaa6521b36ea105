package rules

import (
	"cmp"
	"slices"
	"strings"
)

// domainIndex answers for a domain's exempt and costs lists.
type domainIndex struct {
	exemptValues   *entryIndex[struct{}]
	exemptNetworks map[string]*networkSet // by key
	costs          *entryIndex[uint64]
}

// buildIndexes must be called once the domain is read, and before anything is matched.
func (d *Domain) buildIndexes() {
	d.Root.wildcards = indexWildcards(d.Root.Children)
	for node := range d.Nodes() {
		node.wildcards = indexWildcards(node.Children)
	}
	d.index = domainIndex{
		exemptValues:   indexValues(d.exempt),
		exemptNetworks: indexNetworks(d.exempt),
		costs:          indexCosts(d.costs),
	}
}

func indexWildcards(nodes []*Node) *entryIndex[*Node] {
	var patterns []entryPattern[*Node]
	for _, node := range nodes {
		if node.IsWildcard() {
			joined := strings.Contains(node.Key, "*")
			patterns = append(patterns, entryPattern[*Node]{key: node.Key, joined: joined, glob: node.pattern, item: node})
		}
	}
	return newEntryIndex(patterns)
}

func indexValues(tests []entryTest) *entryIndex[struct{}] {
	var patterns []entryPattern[struct{}]
	for _, test := range tests {
		if test.value != nil {
			patterns = append(patterns, entryPattern[struct{}]{key: test.key, glob: test.value})
		}
	}
	return newEntryIndex(patterns)
}

func indexNetworks(tests []entryTest) map[string]*networkSet {
	byKey := map[string]*networkSet{}
	for _, test := range tests {
		for _, network := range test.networks {
			if byKey[test.key] == nil {
				byKey[test.key] = &networkSet{}
			}
			byKey[test.key].add(network)
		}
	}
	return byKey
}

// indexCosts puts the highest cost first, so that the first match is the one to charge.
func indexCosts(tests []entryTest) *entryIndex[uint64] {
	anyValue := glob{"", ""}
	var patterns []entryPattern[uint64]
	for _, test := range tests {
		values := test.value
		if values == nil {
			values = anyValue
		}
		patterns = append(patterns, entryPattern[uint64]{key: test.key, glob: values, item: test.cost})
	}
	slices.SortFunc(patterns, func(a, b entryPattern[uint64]) int { return cmp.Compare(b.item, a.item) })
	return newEntryIndex(patterns)
}
