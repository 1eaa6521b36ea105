package rules

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
)

const (
	defaultPathKey    = "endpoint"
	addressKey        = "remote_address"
	defaultIPv6Prefix = 64
)

// spelling says which of a domain's values have a canonical form. The zero spelling leaves all as they came.
type spelling struct {
	pathKeys, addressKeys []string
	ipv6Prefix            int
}

// IsPathKey reports whether the key's values are paths, if they start with a slash.
func (s *spelling) IsPathKey(key string) bool { return slices.Contains(s.pathKeys, key) }

// IsAddressKey reports whether the key's values are the addresses of clients.
func (s *spelling) IsAddressKey(key string) bool { return slices.Contains(s.addressKeys, key) }

type valueKind uint8

const (
	plainValue valueKind = iota
	pathValue
	addressValue
	// networkValue is a CIDR that holds more than one client.
	networkValue
)

// canonicalEntry is an entry as it came, with the forms of its value that are matched. For a plain value they are all the same.
type canonicalEntry struct {
	descriptor.Entry
	kind valueKind
	// bare is the value without a path's query.
	bare string
	// whole is a clean path in its own letter case, or an address before it is cut to a prefix.
	whole string
	// canonical is what the value counts as, unless a rule spells it out.
	canonical string
	// readings are the other paths that a server could take the value for.
	readings []string
}

func plainEntry(key, value string) canonicalEntry {
	return canonicalEntry{Entry: descriptor.Entry{Key: key, Value: value}, bare: value, whole: value, canonical: value}
}

// canonical is the one step that every value goes through before it is matched.
func (s *spelling) canonical(entry descriptor.Entry) canonicalEntry {
	e := plainEntry(entry.Key, entry.Value)
	switch {
	case s.IsPathKey(entry.Key):
		e.readPath()
	case s.IsAddressKey(entry.Key):
		e.readAddress(s.ipv6Prefix)
	}
	return e
}

func (e *canonicalEntry) readPath() {
	if !strings.HasPrefix(e.Value, "/") {
		e.readURL()
		return
	}
	path := descriptor.ParsePath(e.Value)
	e.kind = pathValue
	e.bare = path.Bare
	e.whole = path.Clean
	e.canonical = path.Canonical
	e.readings = path.Readings()
}

// readURL leaves a whole URL as it is, since its host may be what is limited. A server routes it by its path all the same.
func (e *canonicalEntry) readURL() {
	written, isURL := descriptor.PathOfURL(e.Value)
	if isURL {
		path := descriptor.ParsePath(written)
		e.readings = append(path.Readings(), path.Clean)
	}
}

func (e *canonicalEntry) readAddress(ipv6Prefix int) {
	if strings.Contains(e.Value, "/") {
		e.readNetwork(ipv6Prefix)
		return
	}
	if isPlainIPv4(e.Value) {
		e.kind = addressValue
		return
	}
	address := descriptor.ParseIP(e.Value)
	if address.IsValid() {
		e.setHost(descriptor.HostOf(address), ipv6Prefix)
	}
}

// isPlainIPv4 spares the usual address all further work. The parser takes only one spelling of it.
func isPlainIPv4(value string) bool {
	if len(value) > len("255.255.255.255") {
		return false
	}
	address, _ := netip.ParseAddr(value)
	return address.Is4()
}

func (e *canonicalEntry) setHost(host netip.Addr, ipv6Prefix int) {
	e.kind = addressValue
	e.whole = host.String()
	e.canonical = e.whole
	if client := descriptor.ClientOf(host, ipv6Prefix); !client.IsSingleIP() {
		e.canonical = client.String()
	}
}

// readNetwork takes a prefix as listings show it, and as a gateway that masks addresses sends it.
func (e *canonicalEntry) readNetwork(ipv6Prefix int) {
	network, isNetwork := parseNetwork(e.Value)
	if !isNetwork {
		return
	}
	if network.IsSingleIP() {
		e.setHost(descriptor.HostOf(network.Addr()), ipv6Prefix)
		return
	}
	e.kind = networkValue
	e.whole = network.String()
	e.canonical = e.whole
	client := descriptor.ClientOf(network.Addr(), ipv6Prefix)
	holdsIPv4Clients := descriptor.HostOf(network.Addr()).Is4()
	if client.Bits() <= network.Bits() && !holdsIPv4Clients {
		e.kind = addressValue
		e.canonical = client.String()
	}
}

// reading is the entry as a server takes it that reads its value as that path.
func (s *spelling) reading(e *canonicalEntry, path string) canonicalEntry {
	return s.canonical(descriptor.Entry{Key: e.Key, Value: path})
}

// IsNetwork reports whether the entry's value is a CIDR that holds more than one client.
func (s *spelling) IsNetwork(entry descriptor.Entry) bool {
	return s.canonical(entry).kind == networkValue
}

// IsAddress reports whether the entry's value is the address or the prefix of one client.
func (s *spelling) IsAddress(entry descriptor.Entry) bool {
	return s.canonical(entry).kind == addressValue
}
