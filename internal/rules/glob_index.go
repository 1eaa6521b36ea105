package rules

import (
	"math"
	"slices"
	"strings"
)

// glob is a pattern split at each "*". Its first part is its prefix, its last
// is its suffix, and those between them are its pieces.
type glob []string

func newGlob(pattern string) glob { return strings.Split(pattern, "*") }

func (g glob) prefix() string { return g[0] }

func (g glob) suffix() string { return g[len(g)-1] }

// pieces leaves out the empty ones, since "**" means no more than "*".
func (g glob) pieces() []string {
	between := slices.Clone(g[1 : len(g)-1])
	return slices.DeleteFunc(between, func(piece string) bool { return piece == "" })
}

// rank is a pattern's position in its list. Of the patterns that match, the lowest rank wins.
type rank int32

// afterAll is a rank that every pattern beats.
const afterAll rank = math.MaxInt32

type rankedGlob struct {
	glob
	rank rank
}

// globIndex finds the first of many globs that matches a text, without trying
// each in turn. It narrows them by prefix, then by suffix, then by their pieces. A nil index is empty.
type globIndex struct {
	literals map[string]rank // the globs without a "*"

	// Each prefix has a tree of the suffixes that go with it.
	prefixes   affixForest[affixID]
	suffixes   affixForest[middleIndex]
	prefixRoot affixID
}

// newGlobIndex needs the globs in order of rank.
func newGlobIndex(globs []rankedGlob) *globIndex {
	if len(globs) == 0 {
		return nil
	}
	x := &globIndex{literals: map[string]rank{}}
	x.prefixes.side = atStart
	x.suffixes.side = atEnd

	var wildcards []rankedGlob
	for _, g := range globs {
		if len(g.glob) > 1 {
			wildcards = append(wildcards, g)
			continue
		}
		_, repeated := x.literals[g.prefix()]
		if !repeated {
			x.literals[g.prefix()] = g.rank
		}
	}
	if len(wildcards) == 0 {
		return x
	}

	suffixTrees := map[string]affixID{}
	for prefix, withPrefix := range groupGlobs(wildcards, glob.prefix) {
		middles := map[string]middleIndex{}
		for suffix, withBoth := range groupGlobs(withPrefix, glob.suffix) {
			middles[suffix] = newMiddleIndex(withBoth)
		}
		suffixTrees[prefix] = x.suffixes.addTree(middles)
	}
	x.prefixRoot = x.prefixes.addTree(suffixTrees)
	return x
}

func groupGlobs(globs []rankedGlob, by func(glob) string) map[string][]rankedGlob {
	groups := map[string][]rankedGlob{}
	for _, g := range globs {
		key := by(g.glob)
		groups[key] = append(groups[key], g)
	}
	return groups
}

// first returns the lowest rank below best of a glob that matches the text, or else best.
func (x *globIndex) first(text string, best rank) rank {
	if x == nil {
		return best
	}
	literal, isLiteral := x.literals[text]
	if isLiteral {
		best = min(best, literal)
	}
	if len(x.prefixes.nodes) == 0 {
		return best
	}
	for afterPrefix, suffixRoot := range x.prefixes.matches(x.prefixRoot, text) {
		for between, middle := range x.suffixes.matches(suffixRoot, afterPrefix) {
			best = middle.first(between, best)
		}
	}
	return best
}
