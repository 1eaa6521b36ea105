package rules

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
)

// parseNetwork reads an address or a CIDR. IPv4 written as IPv6 is IPv4.
func parseNetwork(text string) (netip.Prefix, bool) {
	if len(text) > descriptor.LongestIP {
		return netip.Prefix{}, false
	}
	if address, err := netip.ParseAddr(text); err == nil {
		return host(address), true
	}
	network, err := netip.ParsePrefix(text)
	if network.Addr().Is4In6() && network.Bits() >= 96 {
		network = netip.PrefixFrom(network.Addr().Unmap(), network.Bits()-96)
	}
	return network.Masked(), err == nil
}

// networkOf is parseNetwork for a call's value, whose address may have brackets and a port.
func networkOf(value string) (netip.Prefix, bool) {
	if strings.Contains(value, "/") {
		return parseNetwork(value)
	}
	address := descriptor.ParseIP(value)
	return host(address), address.IsValid()
}

func host(address netip.Addr) netip.Prefix {
	address = address.Unmap()
	return netip.PrefixFrom(address, address.BitLen())
}

func covers(networks []netip.Prefix, inner netip.Prefix) bool {
	return slices.ContainsFunc(networks, func(outer netip.Prefix) bool {
		return outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr())
	})
}

// networkSet is covers for a long list: it looks once for each prefix length that the list has.
type networkSet struct {
	networks map[netip.Prefix]bool
	lengths  []int
}

// add needs a masked network, as parseNetwork returns.
func (s *networkSet) add(network netip.Prefix) {
	if s.networks == nil {
		s.networks = map[netip.Prefix]bool{}
	}
	s.networks[network] = true
	if !slices.Contains(s.lengths, network.Bits()) {
		s.lengths = append(s.lengths, network.Bits())
	}
}

// holds reports whether a call's value is within the networks, as it is written or as the IPv4 address that it translates.
func (s *networkSet) holds(value string) bool {
	network, isNetwork := networkOf(value)
	if !isNetwork {
		return false
	}
	ipv4 := descriptor.Untranslated(network.Addr())
	isTranslated := network.IsSingleIP() && ipv4 != network.Addr()
	return s.covers(network) || isTranslated && s.covers(host(ipv4))
}

func (s *networkSet) covers(inner netip.Prefix) bool {
	return slices.ContainsFunc(s.lengths, func(length int) bool {
		return length <= inner.Bits() && s.networks[netip.PrefixFrom(inner.Addr(), length).Masked()]
	})
}
