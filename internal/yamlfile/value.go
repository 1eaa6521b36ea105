package yamlfile

import (
	"iter"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"
)

// Value is one YAML value. Its readers return the zero value if it is null, or wrong.
type Value struct {
	reader *Reader
	file   string
	name   string // of the field, for messages
	node   *yaml.Node
}

func (v Value) resolved() *yaml.Node {
	if v.node.Alias != nil {
		return v.node.Alias
	}
	return v.node
}

// Position is where the value was written.
func (v Value) Position() Position { return Position{v.file, v.node.Line, v.node.Column} }

// Fail notes a problem at the value.
func (v Value) Fail(format string, args ...any) { v.reader.Fail(v.Position(), format, args...) }

// Warn notes a warning at the value.
func (v Value) Warn(format string, args ...any) { v.reader.Warn(v.Position(), format, args...) }

// Tolerate is Warn for a lenient reader, and otherwise Fail.
func (v Value) Tolerate(format string, args ...any) {
	if v.reader.Lenient {
		v.Warn(format, args...)
	} else {
		v.Fail(format, args...)
	}
}

// Present reports that the value is not null.
func (v Value) Present() bool { return v.resolved().ShortTag() != "!!null" }

// IsMap reports that the value is a map.
func (v Value) IsMap() bool { return v.resolved().Kind == yaml.MappingNode }

// IsList reports that the value is a list.
func (v Value) IsList() bool { return v.resolved().Kind == yaml.SequenceNode }

// Pairs yields a map's keys and values, with "<<" merged in.
func (v Value) Pairs() iter.Seq2[Value, Value] {
	return func(yield func(Value, Value) bool) {
		if v.Present() && !v.IsMap() {
			v.Fail("%s must be a map of fields, such as {name: value}", v.name)
			return
		}
		var own, merged [][2]Value
		at := map[string]int{}
		for pair := range slices.Chunk(v.resolved().Content, 2) {
			key := Value{v.reader, v.file, "a field's name", pair[0]}
			name := key.resolved().Value
			value := Value{v.reader, v.file, name, pair[1]}
			if i, repeated := at[name]; repeated {
				key.Tolerate("%.60s is also set on line %d; keep one, or start a new list item with a dash", name, own[i][0].node.Line)
				own[i] = [2]Value{key, value}
			} else if pair[0].ShortTag() != "!!merge" {
				at[name], own = len(own), append(own, [2]Value{key, value})
			} else {
				for _, source := range value.OneOrMore() {
					for key, value := range source.Pairs() {
						merged = append(merged, [2]Value{key, value})
					}
				}
			}
		}
		for i, pair := range append(own, merged...) {
			if _, overridden := at[pair[1].name]; i >= len(own) && overridden {
				continue
			}
			if at[pair[1].name] = i; !yield(pair[0], pair[1]) {
				return
			}
		}
	}
}

// List returns a list's items.
func (v Value) List() []Value {
	if v.Present() && !v.IsList() {
		v.Fail(`%s must be a list; start each item with "- "`, v.name)
		return nil
	}
	var items []Value
	for _, node := range v.resolved().Content {
		item := Value{v.reader, v.file, "an item of " + v.name, node}
		if !item.Present() {
			item.Fail("%s is empty; remove the dash", item.name)
			continue
		}
		items = append(items, item)
	}
	return items
}

// OneOrMore is List that also takes a lone item.
func (v Value) OneOrMore() []Value {
	if v.Present() && !v.IsList() {
		return []Value{v}
	}
	return v.List()
}

// Text is a scalar exactly as it was typed: 007 stays 007.
func (v Value) Text() string {
	node := v.resolved()
	switch {
	case node.Kind != yaml.ScalarNode:
		v.Fail("%s must be one value; put it in quotes if it holds any of : { [", v.name)
	case node.Style == 0 && strings.IndexAny(node.Value, "“‘„") == 0:
		v.Fail(`%s is in curly quotes, which would be part of it; use plain ones (")`, v.name)
	case node.Style == 0 && strings.Trim(node.Value, "\u00a0\u200b\ufeff") != node.Value:
		v.Fail("%s starts or ends with a no-break or invisible space; remove it", v.name)
	case v.Present():
		return node.Value
	}
	return ""
}

// Bool takes true and false, and YAML 1.1's yes, no, on and off.
func (v Value) Bool() bool {
	switch text := v.Text(); strings.ToLower(text) {
	case "true", "yes", "y", "on":
		return true
	case "false", "no", "n", "off", "":
	default:
		v.Fail("%s must be true or false, not %.40q", v.name, text)
	}
	return false
}

// Choice returns the index of the word, in any case, or 0 if the value is absent or wrong.
func (v Value) Choice(words ...string) int {
	text := strings.TrimSpace(v.Text())
	index := slices.Index(words, strings.ToLower(text))
	if index < 0 && text != "" {
		v.Fail("%s cannot be %.40q; %s", v.name, text, Suggest(text, slices.DeleteFunc(slices.Clone(words), func(w string) bool { return w == "" })))
	}
	return max(0, index)
}

// Whole reads a number such as 100, "100", 1_000 or 1e6, or returns low.
func (v Value) Whole(low, high uint64) uint64 {
	text := strings.TrimSpace(v.Text())
	if !v.Present() {
		return low
	}
	number, _, err := big.ParseFloat(strings.ReplaceAll(text, "_", ""), 10, 128, big.ToZero)
	if err == nil && number.IsInt() && number.Sign() >= 0 {
		if whole, accuracy := number.Uint64(); accuracy == big.Exact && low <= whole && whole <= high {
			return whole
		}
	}
	v.Fail("%s must be a whole number from %d to %d, not %.40q", v.name, low, high, text)
	return low
}

// Number reads a decimal number, or returns fallback.
func (v Value) Number(fallback float64) float64 {
	if !v.Present() {
		return fallback
	}
	number, err := strconv.ParseFloat(v.Text(), 64)
	if err != nil || math.IsNaN(number) || math.IsInf(number, 0) {
		v.Fail("%s must be a number such as 1.5, not %.40q", v.name, v.Text())
		return fallback
	}
	return number
}

// Duration reads a length of time such as 500ms, 10m or 7d.
func (v Value) Duration(low, high time.Duration) time.Duration {
	if !v.Present() {
		return 0
	}
	duration, err := ParseDuration(v.Text())
	if err != nil {
		v.Fail("%s must be a number with a unit, such as 500ms, 30s, 10m, 24h or 7d, not %.40q", v.name, v.Text())
		return low
	}
	if duration < low || duration > high {
		v.Fail("%s must be from %v to %v", v.name, low, high)
	}
	return duration
}

// ParseDuration is time.ParseDuration that also takes days, as in 7d.
func ParseDuration(text string) (time.Duration, error) {
	text = strings.ToLower(strings.ReplaceAll(text, " ", ""))
	if days, ok := strings.CutSuffix(text, "d"); ok {
		if count, err := strconv.ParseUint(days, 10, 16); err == nil {
			return time.Duration(count) * 24 * time.Hour, nil
		}
	}
	return time.ParseDuration(text)
}

// Scalar returns the value as JSON would hold it: nil, a bool, a float64 or a string.
func (v Value) Scalar() any {
	switch v.resolved().ShortTag() {
	case "!!null":
		return nil
	case "!!bool":
		return v.Bool()
	case "!!int", "!!float":
		if number, err := strconv.ParseFloat(v.Text(), 64); err == nil {
			return number
		}
	}
	return v.Text()
}
