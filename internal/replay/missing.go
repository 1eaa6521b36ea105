package replay

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/rules"
)

const forwardedFor = "X-Forwarded-For"

// field is a part of a request that a log may lack.
type field struct {
	name string
	// inEveryRequest is false for a header, which a client may not have sent.
	inEveryRequest bool
	isIn           func(*rules.Request) bool
	fill           func(*rules.Request)
}

// filler stands in for a value that is missing. It is not an address, so as a forwarded hop it changes nothing.
const filler = "filler"

var addressField = field{
	name:           "the client's address",
	inEveryRequest: true,
	isIn: func(r *rules.Request) bool {
		if r.Peer.IsValid() {
			return true
		}
		hops := r.Header.Get(forwardedFor)
		return rules.ParseAddress(strings.TrimSpace(hops[strings.LastIndexByte(hops, ',')+1:])).IsValid()
	},
	fill: func(r *rules.Request) { r.Peer = netip.AddrFrom4([4]byte{192, 0, 2, 1}) },
}

var methodField = field{
	name:           "the method",
	inEveryRequest: true,
	isIn:           func(r *rules.Request) bool { return r.Method != "" },
	fill:           func(r *rules.Request) { r.Method = "GET" },
}

func headerField(name string) field {
	return field{
		name: "the header " + name,
		isIn: func(r *rules.Request) bool { return len(r.Header[name]) > 0 },
		fill: func(r *rules.Request) { r.Header[name] = []string{filler} },
	}
}

// gaps counts the calls that lack a field which a mapping would have used.
type gaps struct {
	mapping *rules.Mapping
	fields  []field
	// shapes groups the calls by which fields they have, so that the mapping is probed once for each group.
	shapes map[string]*shape
	key    []byte
	calls  int
	// unmapped counts the calls of which the mapping made no descriptor.
	unmapped int
}

type shape struct {
	calls int
	// needed are the fields that these calls lack and that would have changed their descriptors.
	needed []*field
}

// maxShapes bounds the groups, for a mapping with very many headers. The calls of further ones go uncounted.
const maxShapes = 1 << 12

func newGaps(mapping *rules.Mapping) *gaps {
	g := &gaps{mapping: mapping, fields: []field{addressField, methodField}, shapes: map[string]*shape{}}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(mapping.Headers))) {
		g.fields = append(g.fields, headerField(name))
	}
	return g
}

func (g *gaps) add(request *rules.Request, isMapped bool) {
	g.calls++
	if !isMapped {
		g.unmapped++
	}
	g.key = g.key[:0]
	for _, f := range g.fields {
		mark := byte('-')
		if f.isIn(request) {
			mark = '+'
		}
		g.key = append(g.key, mark)
	}
	if known := g.shapes[string(g.key)]; known != nil {
		known.calls++
	} else if len(g.shapes) < maxShapes {
		g.shapes[string(g.key)] = &shape{calls: 1, needed: g.neededBy(request)}
	}
}

// neededBy tries each missing field alone, and with all the others, since a descriptor may need two of them.
func (g *gaps) neededBy(request *rules.Request) (needed []*field) {
	var missing []*field
	for i := range g.fields {
		if !g.fields[i].isIn(request) {
			missing = append(missing, &g.fields[i])
		}
	}
	for i, f := range missing {
		others := slices.Concat(missing[:i], missing[i+1:])
		if g.makesADifference(f, filled(request)) || g.makesADifference(f, filled(request, others...)) {
			needed = append(needed, f)
		}
	}
	return needed
}

func (g *gaps) makesADifference(f *field, request *rules.Request) bool {
	return !slices.EqualFunc(g.mapping.Descriptors(request), g.mapping.Descriptors(filled(request, f)), slices.Equal[descriptor.Descriptor])
}

// filled returns a copy of the request that has the fields.
func filled(request *rules.Request, fields ...*field) *rules.Request {
	copied := *request
	copied.Header = maps.Clone(request.Header)
	for _, f := range fields {
		f.fill(&copied)
	}
	return &copied
}

// missing lists the needed fields that most calls lack.
func (g *gaps) missing() (all []Missing) {
	lacking := map[*field]int{}
	for _, s := range g.shapes {
		for _, f := range s.needed {
			lacking[f] += s.calls
		}
	}
	for i, f := range g.fields {
		if calls := lacking[&g.fields[i]]; calls*2 > g.calls {
			all = append(all, Missing{Field: f.name, Calls: calls, inEveryRequest: f.inEveryRequest})
		}
	}
	return all
}

// check fails if most calls lack what every request has, or made no descriptor.
// A missing header alone is no failure while the rules can judge the calls without it.
func (g *gaps) check() error {
	var names []string
	for _, m := range g.missing() {
		if m.inEveryRequest {
			return fmt.Errorf("%s calls lack %s, which the rules need; add it to the log's format", share(m.Calls, g.calls), m.Field)
		}
		names = append(names, m.Field)
	}
	if g.unmapped*2 <= g.calls {
		return nil
	}
	if names == nil {
		// The mapping does not tell which cookies it reads, so they cannot be probed.
		names = []string{"a cookie or header of the http section"}
	}
	return fmt.Errorf("%s calls make no descriptor, since they lack %s; use a JSON log that has it, and leave out the calls that never do",
		share(g.unmapped, g.calls), strings.Join(names, " and "))
}
