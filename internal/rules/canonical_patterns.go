package rules

import (
	"regexp"
	"strings"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
)

// aboutSpelling finds what no canonical path has: a query, parameters, dot
// segments, and a separator in disguise where a pattern searches for one.
var aboutSpelling = regexp.MustCompile(`(?i)[?#;]|%3b|/\.\.?(/|$)|\*.*(%2f|%5c|\\|//)`)

// isLiteral reports whether a rule's value is compared with paths as they came.
// Its canonical form would match far more than it says: /search?full=* is not /search.
func (s *spelling) isLiteral(key, pattern string) bool {
	return s.canMatchPaths(key, pattern) && aboutSpelling.MatchString(pattern)
}

func (s *spelling) canMatchPaths(key, pattern string) bool {
	return s.IsPathKey(key) && (strings.HasPrefix(pattern, "/") || strings.HasPrefix(pattern, "*"))
}

// cleanPattern is descriptor.Path's Clean for a rule's value, which may start with a wildcard.
func cleanPattern(pattern string) string {
	if strings.HasPrefix(pattern, "/") {
		return descriptor.ParsePath(pattern).Clean
	}
	return descriptor.ParsePath("/" + pattern).Clean[1:]
}

// withFolder adds /api to /api/*, which matches /api/ and so must match the same path without its slash.
func withFolder(pattern string) []string {
	if folder, hasFolder := strings.CutSuffix(pattern, "/*"); hasFolder && folder != "" {
		return []string{pattern, folder}
	}
	return []string{pattern}
}

// canonicalPattern is a rule's value in the form that canonical values have. It is empty if the value can match none.
func (s *spelling) canonicalPattern(key, pattern string) string {
	switch {
	case s.isLiteral(key, pattern):
		return ""
	case s.canMatchPaths(key, pattern):
		return strings.ToLower(cleanPattern(pattern))
	case s.IsAddressKey(key):
		return s.addressPattern(key, pattern)
	}
	return ""
}

func (s *spelling) addressPattern(key, pattern string) string {
	if e := s.canonical(descriptor.Entry{Key: key, Value: pattern}); e.kind != plainValue {
		return e.whole
	}
	pattern = strings.ToLower(pattern)
	if strings.Contains(pattern, ".") {
		return strings.TrimPrefix(pattern, "::ffff:")
	}
	return pattern
}

// canonicalPatterns together match the canonical values that a rule's value stands for.
func (s *spelling) canonicalPatterns(key, pattern string) []string {
	canonical := s.canonicalPattern(key, pattern)
	switch {
	case canonical == "":
		return nil
	case s.IsPathKey(key):
		return withFolder(canonical)
	}
	return []string{canonical}
}
