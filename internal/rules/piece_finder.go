package rules

import "iter"

// pieceID is a piece's position in the list that a pieceFinder was made from.
type pieceID int32

// stateID is a state's position in pieceFinder.states.
type stateID int32

// rootState stands for the empty text. No piece ends there, and it is no state's child.
const rootState stateID = 0

// pieceFinder finds every occurrence of many pieces in one pass over a text.
// It is an Aho-Corasick automaton, kept in flat lists so that it stays small.
type pieceFinder struct {
	// states are in breadth-first order, so the children of a state lie side by side.
	states []finderState
	// fromRoot spares the search among the root's children, where most of a text is read.
	fromRoot [256]stateID
	lengths  []int32 // by pieceID
}

// finderState stands for a text that is the beginning of at least one piece.
type finderState struct {
	lastByte   byte
	childCount uint16
	firstChild stateID
	// fallback is the state of the longest proper suffix of this state's text.
	fallback stateID
	// found is the state of the longest suffix that is a whole piece, or else the root.
	found stateID
	piece pieceID // meaningful where found is this state itself
}

// pieceRange is the pieces that begin with one state's text, which is depth bytes long.
type pieceRange struct{ from, to, depth int }

// newPieceFinder needs pieces that are sorted, distinct and not empty.
func newPieceFinder(pieces []string) *pieceFinder {
	f := &pieceFinder{states: make([]finderState, 1)}
	for _, piece := range pieces {
		f.lengths = append(f.lengths, int32(len(piece)))
	}

	queue := []pieceRange{{from: 0, to: len(pieces)}}
	for parent := rootState; len(queue) > 0; parent++ {
		f.states[parent].firstChild = stateID(len(f.states))
		for _, group := range queue[0].byNextByte(pieces) {
			f.addChild(parent, pieces, group)
			queue = append(queue, group)
		}
		queue = queue[1:]
	}
	return f
}

// byNextByte groups the pieces that go on past the range's text.
func (r pieceRange) byNextByte(pieces []string) []pieceRange {
	var groups []pieceRange
	for i := r.from; i < r.to; i++ {
		if len(pieces[i]) == r.depth {
			continue
		}
		if len(groups) == 0 || pieces[i][r.depth] != pieces[i-1][r.depth] {
			groups = append(groups, pieceRange{from: i, depth: r.depth + 1})
		}
		groups[len(groups)-1].to = i + 1
	}
	return groups
}

// addChild relies on the breadth-first order: every state above the parent already has its children.
func (f *pieceFinder) addChild(parent stateID, pieces []string, group pieceRange) {
	id := stateID(len(f.states))
	shortest := pieces[group.from]
	child := finderState{lastByte: shortest[group.depth-1]}
	if parent == rootState {
		f.fromRoot[child.lastByte] = id
	} else {
		child.fallback = f.next(f.states[parent].fallback, child.lastByte)
	}
	child.found = f.states[child.fallback].found
	if len(shortest) == group.depth {
		child.found = id
		child.piece = pieceID(group.from)
	}
	f.states = append(f.states, child)
	f.states[parent].childCount++
}

// next is the state after one more byte of text.
func (f *pieceFinder) next(id stateID, b byte) stateID {
	for id != rootState {
		state := &f.states[id]
		for child := state.firstChild; child < state.firstChild+stateID(state.childCount); child++ {
			if f.states[child].lastByte == b {
				return child
			}
		}
		id = state.fallback
	}
	return f.fromRoot[b]
}

// find yields each occurrence of a piece and where it ends, in order of those ends.
func (f *pieceFinder) find(text string) iter.Seq2[pieceID, int] {
	return func(yield func(pieceID, int) bool) {
		id := rootState
		for i := range len(text) {
			id = f.next(id, text[i])
			found := f.states[id].found
			for found != rootState {
				state := &f.states[found]
				if !yield(state.piece, i+1) {
					return
				}
				found = f.states[state.fallback].found
			}
		}
	}
}

func (f *pieceFinder) length(piece pieceID) int { return int(f.lengths[piece]) }
