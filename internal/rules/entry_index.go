package rules

import "strings"

// entryPattern picks entries, and stands for an item.
type entryPattern[Item any] struct {
	// The pattern is for the values of the key. If joined is set, it is instead for
	// any key and its value with "_" between them, as in envoyproxy/ratelimit.
	key     string
	joined  bool
	pattern string
	item    Item
}

// entryIndex finds the first of a list of patterns that matches an entry. A nil index is empty.
type entryIndex[Item any] struct {
	items  []Item // by rank
	byKey  map[string]*valueIndex
	joined *globIndex // nil if no pattern is joined
}

// valueIndex has the patterns of one key.
type valueIndex struct {
	// plain is for values that have no canonical form, and canonical for those that do.
	plain, canonical *globIndex
	// literal is for paths as they came.
	literal *globIndex
}

// valueGlobs are what a valueIndex is made from.
type valueGlobs struct {
	plain, canonical, literal []rankedGlob
}

func (g *valueGlobs) add(s *spelling, key, pattern string, at rank) {
	asWritten := rankedGlob{glob: newGlob(pattern), rank: at}
	if onlyMatchesPaths := s.IsPathKey(key) && strings.HasPrefix(pattern, "/"); !onlyMatchesPaths {
		g.plain = append(g.plain, asWritten)
	}
	if s.isLiteral(key, pattern) {
		g.literal = append(g.literal, asWritten)
	}
	for _, canonical := range s.canonicalPatterns(key, pattern) {
		g.canonical = append(g.canonical, rankedGlob{glob: newGlob(canonical), rank: at})
	}
}

func newEntryIndex[Item any](s *spelling, patterns []entryPattern[Item]) *entryIndex[Item] {
	if len(patterns) == 0 {
		return nil
	}
	x := &entryIndex[Item]{byKey: map[string]*valueIndex{}}
	byKey := map[string]*valueGlobs{}
	var joined []rankedGlob
	for i, p := range patterns {
		x.items = append(x.items, p.item)
		if p.joined {
			joined = append(joined, rankedGlob{glob: newGlob(p.pattern), rank: rank(i)})
			continue
		}
		if byKey[p.key] == nil {
			byKey[p.key] = &valueGlobs{}
		}
		byKey[p.key].add(s, p.key, p.pattern, rank(i))
	}

	for key, globs := range byKey {
		x.byKey[key] = &valueIndex{plain: newGlobIndex(globs.plain), canonical: newGlobIndex(globs.canonical), literal: newGlobIndex(globs.literal)}
	}
	x.joined = newGlobIndex(joined)
	return x
}

// first returns the item of the earliest pattern that matches.
func (x *entryIndex[Item]) first(e *canonicalEntry) (item Item, found bool) {
	if x == nil {
		return item, false
	}
	best := afterAll
	values := x.byKey[e.Key]
	if values != nil {
		best = values.first(e)
	}
	if x.joined != nil {
		best = x.joined.first(e.Key+"_"+e.whole, best)
	}
	if best == afterAll {
		return item, false
	}
	return x.items[best], true
}

func (x *valueIndex) first(e *canonicalEntry) rank {
	if e.kind == plainValue {
		return x.plain.first(e.Value, afterAll)
	}
	best := x.canonical.first(e.canonical, afterAll)
	if e.kind == pathValue {
		return x.literal.first(e.Value, best)
	}
	if e.whole != e.canonical {
		return x.canonical.first(e.whole, best)
	}
	return best
}
