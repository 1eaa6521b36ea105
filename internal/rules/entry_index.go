package rules

import "github.com/ratelimitd/ratelimitd/internal/descriptor"

// entryPattern picks entries, and stands for an item.
type entryPattern[Item any] struct {
	// The glob is for the values of the key. If joined is set, it is instead for
	// any key and its value with "_" between them, as in envoyproxy/ratelimit.
	key    string
	joined bool
	glob   glob
	item   Item
}

// entryIndex finds the first of a list of patterns that matches an entry. A nil index is empty.
type entryIndex[Item any] struct {
	items  []Item // by rank
	byKey  map[string]*globIndex
	joined *globIndex // nil if no pattern is joined
}

func newEntryIndex[Item any](patterns []entryPattern[Item]) *entryIndex[Item] {
	if len(patterns) == 0 {
		return nil
	}
	x := &entryIndex[Item]{byKey: map[string]*globIndex{}}
	byKey := map[string][]rankedGlob{}
	var joined []rankedGlob
	for i, pattern := range patterns {
		x.items = append(x.items, pattern.item)
		ranked := rankedGlob{glob: pattern.glob, rank: rank(i)}
		if pattern.joined {
			joined = append(joined, ranked)
		} else {
			byKey[pattern.key] = append(byKey[pattern.key], ranked)
		}
	}

	for key, globs := range byKey {
		x.byKey[key] = newGlobIndex(globs)
	}
	if len(joined) > 0 {
		x.joined = newGlobIndex(joined)
	}
	return x
}

// first returns the item of the earliest pattern that matches.
func (x *entryIndex[Item]) first(entry descriptor.Entry) (item Item, found bool) {
	if x == nil {
		return item, false
	}
	best := afterAll
	values := x.byKey[entry.Key]
	if values != nil {
		best = values.first(entry.Value, best)
	}
	if x.joined != nil {
		best = x.joined.first(entry.Key+"_"+entry.Value, best)
	}
	if best == afterAll {
		return item, false
	}
	return x.items[best], true
}
