package rules

import (
	"github.com/ratelimitd/ratelimitd/internal/yamlfile"
)

// wholeIPv6 is the ipv6_prefix under which each address is a client of its own.
const wholeIPv6 = 128

// readSpelling has no defaults for a lenient load, since envoyproxy/ratelimit takes every value as it came.
func (l *loader) readSpelling(documents []yamlfile.Fields, ipv6Prefix yamlfile.Value) spelling {
	s := spelling{ipv6Prefix: defaultIPv6Prefix}
	namesPathKeys := false
	for _, document := range documents {
		keys := document.Get("path_keys")
		namesPathKeys = namesPathKeys || keys.Present()
		for _, key := range keys.OneOrMore() {
			if key.Text() == "" || key.Text() == addressKey {
				key.Fail("path_keys lists the keys whose values are paths, such as [endpoint, path]")
			}
			s.pathKeys = append(s.pathKeys, key.Text())
		}
	}
	if !namesPathKeys && !l.options.Lenient {
		s.pathKeys = []string{defaultPathKey}
	}
	if ipv6Prefix.Present() {
		s.ipv6Prefix = readIPv6Prefix(ipv6Prefix)
	}
	if ipv6Prefix.Present() || !l.options.Lenient {
		s.addressKeys = []string{addressKey}
	}
	return s
}

func readIPv6Prefix(value yamlfile.Value) int { return int(value.Whole(1, wholeIPv6)) }

// readPrefixOfHTTP takes the ipv6_prefix that an http section has, which holds for all of its domain.
func (s *spelling) readPrefixOfHTTP(ofHTTP, ofDomain yamlfile.Value) {
	if !ofHTTP.Present() {
		return
	}
	bits := readIPv6Prefix(ofHTTP)
	if ofDomain.Present() && bits != s.ipv6Prefix {
		ofHTTP.Fail("this domain's ipv6_prefix is also set at %s; keep that one", ofDomain.Position())
	}
	s.ipv6Prefix = bits
}

// warnIfLiteral reports whether the value is one that is compared with paths as they came.
func (s *spelling) warnIfLiteral(key string, value yamlfile.Value) bool {
	isLiteral := s.isLiteral(key, value.Text())
	if isLiteral {
		value.Warn("this value has a query, parameters or a disguised separator, so it matches only paths that are spelled the same way")
	}
	return isLiteral
}
