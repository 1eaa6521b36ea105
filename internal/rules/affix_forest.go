package rules

import (
	"iter"
	"maps"
	"slices"
	"strings"
)

// side is the end of a text that an affixForest reads from.
type side uint8

const (
	atStart side = iota
	atEnd
)

// byteAt counts from the side.
func (s side) byteAt(text string, index int) byte {
	if s == atEnd {
		return text[len(text)-1-index]
	}
	return text[index]
}

// split takes length bytes off the side.
func (s side) split(text string, length int) (taken, rest string) {
	if s == atEnd {
		return text[len(text)-length:], text[:len(text)-length]
	}
	return text[:length], text[length:]
}

func (s side) sharedLength(a, b string) int {
	length := 0
	for length < min(len(a), len(b)) && s.byteAt(a, length) == s.byteAt(b, length) {
		length++
	}
	return length
}

// affixForest holds radix trees of prefixes, or of suffixes, with a value for each affix.
// A search reads no more of a text than the longest affix, however long the text is.
//
// The trees share flat lists, because with many rules the time of a search
// goes into fetching memory, and linked nodes take several times as long.
type affixForest[V any] struct {
	side   side
	nodes  []affixNode[V]
	labels strings.Builder
}

// affixID is a node's position in affixForest.nodes. A tree is known by that of its root.
type affixID int32

type affixNode[V any] struct {
	// The label is what the node adds to its parent's affix, and branch is the first byte that is read of it.
	labelStart, labelEnd int32
	branch               byte

	hasValue   bool
	childCount uint16
	firstChild affixID // the others follow it
	value      V
}

// addTree adds a tree of at least one affix.
func (f *affixForest[V]) addTree(values map[string]V) affixID {
	root := affixID(len(f.nodes))
	f.nodes = append(f.nodes, affixNode[V]{})
	f.fill(root, slices.Collect(maps.Keys(values)), 0, values)
	return root
}

// fill makes a node for the affixes, of which the nodes above it have read depth bytes.
func (f *affixForest[V]) fill(id affixID, affixes []string, depth int, values map[string]V) {
	shared := affixes[0]
	for _, affix := range affixes[1:] {
		shared, _ = f.side.split(shared, f.side.sharedLength(shared, affix))
	}
	byBranch := map[byte][]string{}
	for _, affix := range affixes {
		if affix != shared {
			branch := f.side.byteAt(affix, len(shared))
			byBranch[branch] = append(byBranch[branch], affix)
		}
	}

	_, label := f.side.split(shared, depth)
	node := &f.nodes[id]
	node.labelStart = int32(f.labels.Len())
	f.labels.WriteString(label)
	node.labelEnd = int32(f.labels.Len())
	node.value, node.hasValue = values[shared]
	node.childCount = uint16(len(byBranch))
	node.firstChild = affixID(len(f.nodes))

	child := node.firstChild
	f.nodes = append(f.nodes, make([]affixNode[V], len(byBranch))...)
	for _, branch := range slices.Sorted(maps.Keys(byBranch)) {
		f.nodes[child].branch = branch
		f.fill(child, byBranch[branch], len(shared), values)
		child++
	}
}

// matches yields, for each affix of the tree that the text has, the rest of the text and the affix's value.
func (f *affixForest[V]) matches(root affixID, text string) iter.Seq2[string, V] {
	return func(yield func(string, V) bool) {
		for node := &f.nodes[root]; node != nil; node = f.child(node, text) {
			label := f.labels.String()[node.labelStart:node.labelEnd]
			taken, rest := f.side.split(text, min(len(label), len(text)))
			if taken != label {
				return
			}
			if node.hasValue && !yield(rest, node.value) {
				return
			}
			text = rest
		}
	}
}

// child is the only child that the text could go on with, or nil.
func (f *affixForest[V]) child(parent *affixNode[V], text string) *affixNode[V] {
	if text == "" {
		return nil
	}
	branch := f.side.byteAt(text, 0)
	children := f.nodes[parent.firstChild:][:parent.childCount]
	for i := range children {
		if children[i].branch == branch {
			return &children[i]
		}
	}
	return nil
}
