package rules

import (
	"maps"
	"slices"
)

// pieceSearch is the middleSearch for many patterns. It files each under its
// rarest piece, and so considers only those whose rarest piece is in the text.
type pieceSearch struct {
	finder *pieceFinder
	filed  []filedPatterns // by pieceID
}

// filedPatterns are the patterns whose rarest piece is the same.
type filedPatterns struct {
	alone  rank              // of the first pattern that has no other piece
	longer []searchedPattern // in order of rank
}

type searchedPattern struct {
	middlePattern
	ids []pieceID // of its pieces
}

func newPieceSearch(patterns []middlePattern) *pieceSearch {
	uses := map[string]int{}
	for _, pattern := range patterns {
		for _, piece := range pattern.pieces {
			uses[piece]++
		}
	}
	pieces := slices.Sorted(maps.Keys(uses))

	s := &pieceSearch{finder: newPieceFinder(pieces), filed: make([]filedPatterns, len(pieces))}
	for i := range s.filed {
		s.filed[i].alone = afterAll
	}
	for _, pattern := range patterns {
		searched := searchedPattern{middlePattern: pattern}
		for _, piece := range pattern.pieces {
			position, _ := slices.BinarySearch(pieces, piece)
			searched.ids = append(searched.ids, pieceID(position))
		}
		rarest := slices.MinFunc(searched.ids, func(a, b pieceID) int { return uses[pieces[a]] - uses[pieces[b]] })
		filed := &s.filed[rarest]
		if len(pattern.pieces) == 1 {
			filed.alone = min(filed.alone, pattern.rank)
		} else {
			filed.longer = append(filed.longer, searched)
		}
	}
	return s
}

func (s *pieceSearch) first(text string, best rank) rank {
	tried := 0
	for piece := range s.finder.find(text) {
		filed := &s.filed[piece]
		best = min(best, filed.alone)
		for i := range filed.longer {
			pattern := &filed.longer[i]
			if pattern.rank >= best {
				break
			}
			if tried == fewPatterns {
				return s.firstOfMany(text, best)
			}
			tried++
			if pattern.matches(text) {
				best = pattern.rank
			}
		}
	}
	return best
}

// partialMatch is a pattern of which some pieces have been found.
type partialMatch struct {
	rank    rank
	missing []pieceID
	from    int // where in the text the next piece may begin
}

// firstOfMany is first for a text that holds pieces of many patterns. It follows
// them all in one pass, since a pass for each would let a caller make matching slow.
func (s *pieceSearch) firstOfMany(text string, best rank) rank {
	// Each queue waits for one piece. It is in order of from, because pieces are found in order of their ends.
	queues := s.candidates(text, best)
	for piece, end := range s.finder.find(text) {
		best = min(best, s.filed[piece].alone)
		start := end - s.finder.length(piece)
		for len(queues[piece]) > 0 && queues[piece][0].from <= start {
			match := queues[piece][0]
			queues[piece] = queues[piece][1:]
			match.missing = match.missing[1:]
			match.from = end
			if len(match.missing) == 0 {
				best = min(best, match.rank)
				continue
			}
			next := match.missing[0]
			queues[next] = append(queues[next], match)
		}
	}
	return best
}

// candidates lists, by their first pieces, the longer patterns below best whose rarest piece is in the text.
func (s *pieceSearch) candidates(text string, best rank) map[pieceID][]partialMatch {
	queues := map[pieceID][]partialMatch{}
	seen := make([]bool, len(s.filed))
	for piece := range s.finder.find(text) {
		if seen[piece] {
			continue
		}
		seen[piece] = true
		for _, pattern := range s.filed[piece].longer {
			if pattern.rank >= best {
				break
			}
			first := pattern.ids[0]
			queues[first] = append(queues[first], partialMatch{rank: pattern.rank, missing: pattern.ids})
		}
	}
	return queues
}
