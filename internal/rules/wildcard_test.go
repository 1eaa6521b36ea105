package rules

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/rig"
)

// naivePattern is the plainest reading of a wildcard, to hold the indexes to.
func naivePattern(pattern string) *regexp.Regexp {
	return regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + "$")
}

// randomText draws on few letters, so that texts and patterns often overlap.
func randomText(random *rand.Rand, letters string, shortest, longest int) string {
	text := make([]byte, shortest+random.IntN(longest-shortest+1))
	for i := range text {
		text[i] = letters[random.IntN(len(letters))]
	}
	return string(text)
}

// randomPattern makes patterns that often share their ends, which is where a large index has most to do.
func randomPattern(random *rand.Rand, longestEnd, longestPiece int) string {
	parts := []string{randomText(random, "ab_", 0, longestEnd)}
	for range random.IntN(4) {
		parts = append(parts, randomText(random, "ab_", longestPiece/2, longestPiece))
	}
	if len(parts) == 1 {
		return randomText(random, "ab_*", 2, 8)
	}
	parts = append(parts, randomText(random, "ab_", 0, longestEnd))
	return strings.Join(parts, "*")
}

type naiveRule struct {
	descriptor.Entry
	pattern *regexp.Regexp
}

func newNaiveRule(entry descriptor.Entry) naiveRule {
	switch {
	case !strings.Contains(entry.Key, "*"):
		return naiveRule{entry, naivePattern(entry.Value)}
	case entry.Value == "":
		return naiveRule{entry, naivePattern(entry.Key)}
	}
	return naiveRule{entry, naivePattern(entry.Key + "_" + entry.Value)}
}

func (r naiveRule) matchesAsWildcard(entry descriptor.Entry) bool {
	if strings.Contains(r.Key, "*") {
		return r.pattern.MatchString(entry.Key + "_" + entry.Value)
	}
	return strings.Contains(r.Value, "*") && r.Key == entry.Key && r.pattern.MatchString(entry.Value)
}

// naiveMatch is the position of the rule that the entry picks, or -1.
func naiveMatch(rules []naiveRule, entry descriptor.Entry) int {
	for _, picks := range []func(naiveRule) bool{
		func(r naiveRule) bool { return entry.Value != "" && r.Entry == entry },
		func(r naiveRule) bool { return r.matchesAsWildcard(entry) },
		func(r naiveRule) bool { return r.Key == entry.Key && r.Value == "" },
	} {
		position := slices.IndexFunc(rules, picks)
		if position >= 0 {
			return position
		}
	}
	return -1
}

func domainOf(t testing.TB, list string, items []string) *Domain {
	text := "domain: d\n" + list + ":\n- " + strings.Join(items, "\n- ")
	set, err := Parse(options, "f", []byte(text))
	rig.Check(t, err)
	return set.Domains["d"]
}

func ruleText(entry descriptor.Entry) string {
	return fmt.Sprintf("{key: %q, value: %q}", entry.Key, entry.Value)
}

func TestWildcardsMatchAsIfTriedInFileOrder(t *testing.T) {
	for seed := range uint64(150) {
		random := rand.New(rand.NewPCG(seed, 0))
		longestEnd := random.IntN(4)
		longestPiece := 1 + random.IntN(7)
		var rules []naiveRule
		var items []string
		for range 1 + random.IntN(150) {
			entry := descriptor.Entry{Key: randomText(random, "aaab", 1, 1), Value: randomPattern(random, longestEnd, longestPiece)}
			switch random.IntN(20) {
			case 0:
				entry.Value = ""
			case 1, 2:
				entry.Key = randomPattern(random, 1, longestPiece)
				entry.Value = randomText(random, "ab*", 0, 2)
			}
			if !slices.Contains(items, ruleText(entry)) {
				rules = append(rules, newNaiveRule(entry))
				items = append(items, ruleText(entry))
			}
		}
		d := domainOf(t, "descriptors", items)

		for range 100 {
			entry := descriptor.Entry{Key: randomText(random, "aaab", 1, 1), Value: randomText(random, "aabb__*", 0, 30)}
			node := d.Resolve(descriptor.Descriptor{entry}).Node
			got := slices.Index(d.Root.Children, node)
			want := naiveMatch(rules, entry)
			if got != want {
				t.Fatalf("seed %d: %+v picks rule %d, want %d, of\n%s", seed, entry, got, want, strings.Join(items, "\n"))
			}
		}
	}
}

func TestACallCostsTheHighestEntryThatItMatches(t *testing.T) {
	type naiveCost struct {
		key     string
		pattern *regexp.Regexp
		cost    uint64
	}
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 1))
		var costs []naiveCost
		var items []string
		for range 1 + random.IntN(40) {
			key := randomText(random, "ab*", 1, 1)
			value := randomText(random, "aabb*", 0, 5)
			cost := random.Uint64N(20)
			item := fmt.Sprintf("{key: %q, value: %q, cost: %d}", key, value, cost)
			if random.IntN(30) == 0 {
				value = "*"
				item = fmt.Sprintf("{key: %q, cost: %d}", key, cost)
			}
			costs = append(costs, naiveCost{key, naivePattern(value), cost})
			items = append(items, item)
		}
		d := domainOf(t, "costs", items)

		for range 100 {
			var asked descriptor.Descriptor
			var matching []uint64
			for range 2 {
				entry := descriptor.Entry{Key: randomText(random, "ab*", 1, 1), Value: randomText(random, "ab", 0, 5)}
				asked = append(asked, entry)
				for _, c := range costs {
					if c.key == entry.Key && c.pattern.MatchString(entry.Value) {
						matching = append(matching, c.cost)
					}
				}
			}
			resolved := d.Resolve(asked)
			got, matched := resolved.Cost, resolved.HasCost
			if matched != (len(matching) > 0) || got != slices.Max(append(matching, 0)) {
				t.Fatalf("seed %d: %+v costs %d (%v), but matches the costs %v", seed, asked, got, matched, matching)
			}
		}
	}
}

func TestAnAddressIsExemptIfAnyNetworkCoversIt(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	randomNetwork := func() netip.Prefix {
		text := fmt.Sprintf("10.0.%d.%d/%d", random.IntN(64), random.IntN(256), 24+random.IntN(9))
		if random.IntN(2) == 0 {
			text = fmt.Sprintf("2001:db8::%x/%d", random.IntN(1<<14), 120+random.IntN(9))
		}
		return netip.MustParsePrefix(text).Masked()
	}
	var networks []netip.Prefix
	var items []string
	for range 200 {
		network := randomNetwork()
		networks = append(networks, network)
		items = append(items, fmt.Sprintf("{key: ip, cidr: %q}", network))
	}
	d := domainOf(t, "exempt", items)

	for range 2000 {
		network := randomNetwork()
		got := d.Resolve(descriptor.Descriptor{{Key: "ip", Value: network.String()}}).IsExempt
		if got != covers(networks, network) {
			t.Fatalf("%v: exempt is %v", network, got)
		}
	}
}

const manyRules = 100_000

// ruleShape is a rule, and a call that matches it. Each # stands for the rule's number.
type ruleShape struct {
	name        string
	rule, asked descriptor.Entry
}

func pathShape(name, rule, asked string) ruleShape {
	return ruleShape{name, descriptor.Entry{Key: "path", Value: rule}, descriptor.Entry{Key: "path", Value: asked}}
}

func routeShape(name, rule, asked string) ruleShape {
	return ruleShape{name, descriptor.Entry{Key: rule, Value: rule}, descriptor.Entry{Key: asked, Value: asked}}
}

var ruleShapes = []ruleShape{
	pathShape("exact", "/api/x#/items", "/api/x#/items"),
	pathShape("prefix", "/api/x#/*", "/api/x#/items"),
	pathShape("suffix", "*/x#", "/api/items/x#"),
	pathShape("shared_prefix", "/api/*/x#", "/api/items/x#"),
	pathShape("shared_suffix", "/x#/*/items", "/x#/api/items"),
	pathShape("middle", "*/x#/*", "/api/x#/items"),
	pathShape("overlapping_middles", "*x#*", "/api/x#/items"),
	pathShape("shared_middle", "*/api/*x#/*", "/api/x#/items"),
	pathShape("two_middles", "*x#/*items*", "/api/x#/items"),
	routeShape("route_exact", "httproute/default/r#/rule/0/match/0/*", "httproute/default/r#/rule/0/match/0/*"),
	routeShape("route_wildcard", "httproute/default/r#/rule/0/match/0/*", "httproute/default/r#/rule/0/match/0/www"),
}

func numbered(entry descriptor.Entry, number int) descriptor.Entry {
	digits := fmt.Sprint(number)
	return descriptor.Entry{Key: strings.ReplaceAll(entry.Key, "#", digits), Value: strings.ReplaceAll(entry.Value, "#", digits)}
}

// items writes the shape out as the items of a list, each with the extra fields.
func (s ruleShape) items(extra string) []string {
	items := make([]string, manyRules)
	for i := range items {
		entry := numbered(s.rule, i)
		items[i] = fmt.Sprintf("{key: %q, value: %q%s}", entry.Key, entry.Value, extra)
	}
	return items
}

// benchmarkCalls asks about every rule in a shuffled order, so that the processor's caches do not flatter.
func benchmarkCalls(b *testing.B, shape descriptor.Entry, matches func(descriptor.Descriptor) bool) {
	var calls descriptor.Descriptor
	for _, number := range rand.New(rand.NewPCG(1, 1)).Perm(manyRules) {
		calls = append(calls, numbered(shape, number))
	}
	for i := 0; b.Loop(); i = (i + 1) % manyRules {
		if !matches(calls[i : i+1]) {
			b.Fatalf("%+v matches nothing", calls[i])
		}
	}
}

func BenchmarkMatch(b *testing.B) {
	for _, shape := range ruleShapes {
		b.Run(shape.name, func(b *testing.B) {
			d := domainOf(b, "descriptors", shape.items(""))
			benchmarkCalls(b, shape.asked, func(asked descriptor.Descriptor) bool {
				return d.Resolve(asked).Node != nil
			})
		})
	}
}

// The value is the worst that a caller could choose: it holds a part of every rule, over and over.
func BenchmarkMatchOfAHugeValue(b *testing.B) {
	var value strings.Builder
	for i := 0; value.Len() < 8<<20; i++ {
		fmt.Fprintf(&value, "x%d/", i%manyRules)
	}
	for _, shape := range ruleShapes {
		b.Run(shape.name, func(b *testing.B) {
			d := domainOf(b, "descriptors", shape.items(""))
			asked := descriptor.Descriptor{{Key: "path", Value: value.String()}}
			for b.Loop() {
				d.Resolve(asked)
			}
		})
	}
}

func BenchmarkCost(b *testing.B) {
	shape := pathShape("prefix", "/api/x#/*", "/api/x#/items")
	d := domainOf(b, "costs", shape.items(", cost: 5"))
	benchmarkCalls(b, shape.asked, func(asked descriptor.Descriptor) bool {
		return d.Resolve(asked).HasCost
	})
}

func exemptIn(d *Domain) func(descriptor.Descriptor) bool {
	return func(asked descriptor.Descriptor) bool { return d.Resolve(asked).IsExempt }
}

func BenchmarkExempts(b *testing.B) {
	b.Run("values", func(b *testing.B) {
		shape := pathShape("prefix", "/api/x#/*", "/api/x#/items")
		benchmarkCalls(b, shape.asked, exemptIn(domainOf(b, "exempt", shape.items(""))))
	})
	b.Run("networks", func(b *testing.B) {
		items := make([]string, manyRules)
		for i := range items {
			items[i] = fmt.Sprintf(`{key: ip, cidr: "2001:db8:%d:%d::/64"}`, i/1000, i%1000)
		}
		asked := descriptor.Entry{Key: "ip", Value: "2001:db8:50:500::1"}
		benchmarkCalls(b, asked, exemptIn(domainOf(b, "exempt", items)))
	})
}
