package rules

import "strings"

// fewPatterns is how many patterns are tried one by one, each with its own pass over the text.
const fewPatterns = 8

// middlePattern is what a glob asks of the text between its prefix and its suffix.
type middlePattern struct {
	rank   rank
	pieces []string
}

// matches reports whether the text holds the pieces in order.
func (p *middlePattern) matches(text string) bool {
	for _, piece := range p.pieces {
		_, after, found := strings.Cut(text, piece)
		if !found {
			return false
		}
		text = after
	}
	return true
}

// middleSearch finds the first of some middlePatterns.
type middleSearch interface {
	// first returns the lowest rank below best of a pattern that matches the text, or else best.
	first(text string, best rank) rank
}

// middleIndex holds the globs that have one prefix and one suffix in common.
type middleIndex struct {
	withoutPieces rank         // of the first glob that any text between them matches
	withPieces    middleSearch // nil if there are none before that one
}

// newMiddleIndex needs the globs in order of rank.
func newMiddleIndex(globs []rankedGlob) middleIndex {
	x := middleIndex{withoutPieces: afterAll}
	var patterns patternList
	for _, g := range globs {
		pieces := g.pieces()
		if len(pieces) == 0 {
			x.withoutPieces = g.rank
			break
		}
		patterns = append(patterns, middlePattern{rank: g.rank, pieces: pieces})
	}
	switch {
	case len(patterns) > fewPatterns:
		x.withPieces = newPieceSearch(patterns)
	case len(patterns) > 0:
		x.withPieces = patterns
	}
	return x
}

func (x middleIndex) first(text string, best rank) rank {
	best = min(best, x.withoutPieces)
	if x.withPieces == nil {
		return best
	}
	return x.withPieces.first(text, best)
}

// patternList is the middleSearch for a few patterns, in order of rank.
type patternList []middlePattern

func (list patternList) first(text string, best rank) rank {
	for i := range list {
		if list[i].rank < best && list[i].matches(text) {
			return list[i].rank
		}
	}
	return best
}
