package dropin

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// mogrifier is the incumbent's word for a pattern that moves parts of a statistic's name into DogStatsD tags.
type mogrifier struct {
	pattern  *regexp.Regexp
	template taggedName // with $1 for the pattern's first group
}

type taggedName struct {
	name string
	tags []string // each key:value
}

func (e *environment) mogrifiers() (all []mogrifier) {
	for id := range strings.SplitSeq(e.text("USE_DOG_STATSD_MOGRIFIERS", ""), ",") {
		if id = strings.TrimSpace(id); id != "" {
			all = append(all, e.mogrifier("DOG_STATSD_MOGRIFIER_"+strings.ToUpper(id)))
		}
	}
	return all
}

func (e *environment) mogrifier(prefix string) mogrifier {
	m := mogrifier{
		pattern:  parsed(e, prefix+"_PATTERN", "", "a regular expression", regexp.Compile),
		template: taggedName{name: e.text(prefix+"_NAME", "")},
	}
	if e.text(prefix+"_PATTERN", "") == "" || m.template.name == "" {
		e.fail("USE_DOG_STATSD_MOGRIFIERS needs %s_PATTERN and %[1]s_NAME", prefix)
	}
	tags := e.pairs(prefix+"_TAGS", ":")
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		m.template.tags = append(m.template.tags, key+":"+tags[key])
	}
	return m
}

// mogrify applies the first mogrifier that matches.
func mogrify(mogrifiers []mogrifier, name string) taggedName {
	for _, m := range mogrifiers {
		groups := m.pattern.FindStringSubmatch(name)
		if groups == nil {
			continue
		}
		result := taggedName{name: fillGroups(m.template.name, groups)}
		for _, tag := range m.template.tags {
			result.tags = append(result.tags, fillGroups(tag, groups))
		}
		return result
	}
	return taggedName{name: name}
}

var groupReference = regexp.MustCompile(`\$\d+`)

// fillGroups differs from Regexp.Expand as the incumbent does: "$1_x" is group 1 and
// then "_x", and a group that the pattern lacks stays as it is written.
func fillGroups(template string, groups []string) string {
	return groupReference.ReplaceAllStringFunc(template, func(reference string) string {
		number, err := strconv.Atoi(reference[1:])
		if err != nil || number >= len(groups) {
			return reference
		}
		// A comma in a caller's value would start a tag of the caller's choice.
		return strings.ReplaceAll(groups[number], ",", "_")
	})
}
