// Package yamlfile reads YAML that people write: it takes scalars as they were
// typed, and collects every problem with its position instead of stopping at the first.
package yamlfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// Ceilings on what is read.
const (
	MaxFileSize = 16 << 20
	MaxDepth    = 100
	MaxNodes    = 2_000_000 // with aliases expanded
	maxProblems = 200
)

// Schema lists the fields of each kind of map, by the words that name it in a message.
type Schema map[string][]string

// Reader collects the problems of any number of files.
type Reader struct {
	Schema Schema
	// Lenient makes warnings of misplaced and repeated fields, which are then ignored.
	Lenient            bool
	Problems, Warnings Problems

	nodes int
}

// Err lists the problems in file order, or is nil.
func (r *Reader) Err() error {
	if len(r.Problems) == 0 {
		return nil
	}
	slices.SortStableFunc(r.Problems, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column))
	})
	return r.Problems
}

// Fail notes a problem. One that an alias repeats is noted once.
func (r *Reader) Fail(at Position, format string, args ...any) { note(&r.Problems, at, format, args) }

// Warn notes something that is legal and probably not meant.
func (r *Reader) Warn(at Position, format string, args ...any) { note(&r.Warnings, at, format, args) }

func note(list *Problems, at Position, format string, args []any) {
	if problem := (Problem{at, fmt.Sprintf(format, args...)}); len(*list) < maxProblems && !slices.Contains(*list, problem) {
		*list = append(*list, problem)
	}
}

// File returns the file's documents that are not empty.
func (r *Reader) File(path string) []Value {
	file, err := os.Open(path)
	var data []byte
	if err == nil {
		defer file.Close()
		data, err = io.ReadAll(io.LimitReader(file, MaxFileSize+1))
	}
	if err != nil {
		r.Fail(Position{path, 1, 1}, "cannot read it: %v", cmp.Or(errors.Unwrap(err), err))
		return nil
	}
	return r.Documents(path, data)
}

// Documents is File for text that is already in memory.
func (r *Reader) Documents(name string, data []byte) (documents []Value) {
	start := Position{name, 1, 1}
	if len(data) > MaxFileSize {
		r.Fail(start, "the file is larger than %d MiB; split it", MaxFileSize>>20)
		return nil
	}
	if len(data) == 0 { // as it is in the middle of being rewritten
		r.Fail(start, "the file is empty")
	}
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents
		} else if err != nil {
			r.syntaxError(start, data, err)
			return documents
		}
		if excess := r.measure(&document, 0); excess != "" {
			r.Fail(Position{name, max(1, document.Line), 1}, "%s", excess)
			return documents
		}
		for _, root := range document.Content {
			if value := (Value{r, name, "the document", root}); value.Present() {
				documents = append(documents, value)
			}
		}
	}
}

func (r *Reader) syntaxError(at Position, data []byte, err error) {
	message := err.Error()
	if syntax, ok := errors.AsType[*yaml.LoadError](err); ok {
		at.Line, at.Column, message = max(1, syntax.Mark.Line), max(1, syntax.Mark.Column), syntax.Message
		if syntax.Stage == yaml.ReaderStage {
			at.Line = 1 + bytes.Count(data[:min(syntax.Mark.Index, len(data))], []byte("\n"))
			r.Fail(at, "%s; save the file as UTF-8 text", message)
			return
		}
	}
	fix := "check the indentation, and quote values that hold any of : # * { [ ,"
	if lines := bytes.Split(data, []byte("\n")); at.Line <= len(lines) {
		switch line := lines[at.Line-1]; {
		case bytes.HasPrefix(line, []byte("```")):
			fix = "remove the Markdown fence"
		case bytes.Contains(line, []byte("\t")):
			fix = "the line has a tab; indent with spaces"
		case bytes.Contains(data, []byte("\u00a0")): // the parser notices only lines later
			before, _, _ := bytes.Cut(data, []byte("\u00a0"))
			fix = fmt.Sprintf("line %d has a no-break space; use plain spaces", 1+bytes.Count(before, []byte("\n")))
		}
	}
	r.Fail(at, "%s; %s", message, fix)
}

// measure names the ceiling that the document exceeds, if any. After it, no walk can run away.
func (r *Reader) measure(node *yaml.Node, depth int) string {
	if r.nodes += 1 + len(node.Value)/64; r.nodes > MaxNodes {
		return fmt.Sprintf("the rules hold more than %d values once aliases are expanded", MaxNodes)
	}
	if depth > MaxDepth {
		return fmt.Sprintf("the document nests deeper than %d levels, or an alias holds itself", MaxDepth)
	}
	if node.Alias != nil {
		return r.measure(node.Alias, depth+1)
	}
	for _, child := range node.Content {
		if excess := r.measure(child, depth+1); excess != "" {
			return excess
		}
	}
	return ""
}

// Fields are the known fields of one map.
type Fields struct {
	Value
	present map[string]Value
}

// Get returns a field. If it is absent, problems with it are reported at the map.
func (f Fields) Get(name string) Value {
	if value, ok := f.present[name]; ok {
		return value
	}
	return Value{f.reader, f.file, name, &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null", Line: f.node.Line, Column: f.node.Column}}
}

// Need is Get for a field that must be there, such as the example shows.
func (f Fields) Need(name, example string) Value {
	value := f.Get(name)
	if !value.Present() && f.present != nil {
		value.Fail("%s is missing; add one, such as %[1]s: %s", name, example)
	}
	return value
}

// Fields reads a map of the given kind. Names that start with "x-" are skipped, to hold anchors.
func (v Value) Fields(kind string) Fields {
	fields := Fields{Value: v}
	if v.resolved().Kind == yaml.MappingNode {
		fields.present = map[string]Value{}
	}
	schema := v.reader.Schema
	for key, value := range v.Pairs() {
		name := key.resolved().Value
		if slices.Contains(schema[kind], name) {
			fields.present[name] = value
			continue
		}
		var homes []string
		for _, other := range slices.Sorted(maps.Keys(schema)) {
			if slices.Contains(schema[other], name) {
				homes = append(homes, other)
			}
		}
		switch {
		case strings.HasPrefix(name, "x-"):
		case strings.Contains(name, "\u00a0"):
			key.Fail("the line has a no-break space; use plain spaces")
		case homes != nil:
			key.Tolerate("%s has no effect in %s; it belongs in %s", name, kind, strings.Join(homes, " or "))
		default:
			key.Fail("%s has no field %.60q; %s", kind, name, Suggest(name, schema[kind]))
		}
	}
	return fields
}
