package yamlfile

import (
	"fmt"
	"strings"
)

// Position is a place in a file.
type Position struct {
	File         string
	Line, Column int
}

func (p Position) String() string { return fmt.Sprintf("%s:%d:%d", p.File, p.Line, p.Column) }

// Problem is one thing to fix.
type Problem struct {
	Position
	Message string
}

func (p Problem) String() string { return p.Position.String() + ": " + p.Message }

// Problems is an error that lists them all, one to a line.
type Problems []Problem

func (p Problems) Error() string {
	lines := make([]string, len(p))
	for i, problem := range p {
		lines[i] = problem.String()
	}
	return strings.Join(lines, "\n")
}

// Nearest returns the candidate that the fewest edits turn word into, and whether a typo could explain it.
func Nearest(word string, candidates []string) (nearest string, likely bool) {
	least := 0
	for i, candidate := range candidates {
		if distance := editDistance(strings.ToLower(word), strings.ToLower(candidate)); i == 0 || distance < least {
			nearest, least = candidate, distance
		}
	}
	return nearest, len(candidates) > 0 && least <= max(2, len(nearest)/4)
}

// Suggest names the likely meaning of word, or else all the choices.
func Suggest(word string, choices []string) string {
	if nearest, likely := Nearest(word, choices); likely {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	return "use one of " + strings.Join(choices, ", ")
}

func editDistance(a, b string) int {
	const compared = 256
	a, b = a[:min(len(a), compared)], b[:min(len(b), compared)]
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
