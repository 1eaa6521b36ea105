package rules

import (
	"net/netip"
	"slices"
)

// longestNetwork is far more than any address with a zone or a prefix length
// needs. A longer text is not parsed, since the parser copies it into its error.
const longestNetwork = 256

// parseNetwork reads an address or a CIDR. IPv4 written as IPv6 is IPv4.
func parseNetwork(text string) (netip.Prefix, bool) {
	if len(text) > longestNetwork {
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

func (s *networkSet) covers(inner netip.Prefix) bool {
	return slices.ContainsFunc(s.lengths, func(length int) bool {
		return length <= inner.Bits() && s.networks[netip.PrefixFrom(inner.Addr(), length).Masked()]
	})
}
