package descriptor

import (
	"net/netip"
	"strings"
)

// LongestIP is far more than any address with a zone, a port or a prefix length
// needs. A longer text is not parsed, since the parser copies it into its error.
const LongestIP = 256

// ParseIP reads an address as proxies write it, with any brackets, zone and port. It is invalid if the text is none.
func ParseIP(text string) netip.Addr {
	if len(text) > LongestIP {
		return netip.Addr{}
	}
	address, err := netip.ParseAddr(text)
	if err != nil {
		address = parseDecoratedIP(strings.TrimSpace(text))
	}
	return address.Unmap().WithZone("")
}

func parseDecoratedIP(text string) netip.Addr {
	address, err := netip.ParseAddr(strings.Trim(text, "[]"))
	if err == nil {
		return address
	}
	// The port may also follow an IPv6 address that has no brackets.
	host, hasPort := strings.CutSuffix(strings.TrimRight(text, "0123456789"), ":")
	if hasPort {
		address, _ = netip.ParseAddr(strings.Trim(host, "[]"))
	}
	return address
}

// The IPv6 networks whose addresses stand for IPv4 clients.
var (
	nat64      = netip.MustParsePrefix("64:ff9b::/96")    // RFC 6052
	localNAT64 = netip.MustParsePrefix("64:ff9b:1::/48")  // RFC 8215
	translated = netip.MustParsePrefix("::ffff:0:0:0/96") // RFC 2765
	compatible = netip.MustParsePrefix("::/96")           // RFC 4291
	sixToFour  = netip.MustParsePrefix("2002::/16")       // RFC 3056
	teredo     = netip.MustParsePrefix("2001::/32")       // RFC 4380
)

// Untranslated returns the IPv4 address that a translator in front of the gateway has written as IPv6, or else the address itself.
func Untranslated(address netip.Addr) netip.Addr {
	if !address.Is6() {
		return address
	}
	octets := address.As16()
	last := [4]byte(octets[12:])
	switch {
	case nat64.Contains(address), translated.Contains(address):
	case compatible.Contains(address) && last[0] != 0: // ::1 is not 0.0.0.1.
	case localNAT64.Contains(address) && [3]byte(last[1:]) != [3]byte{}: // Every layout but /96 ends in three zeros.
	default:
		return address
	}
	return netip.AddrFrom4(last)
}

// HostOf is Untranslated, and also returns the IPv4 end of a tunnel. The client
// writes a tunnel's address itself, so that is good for counting but not for an exemption.
func HostOf(address netip.Addr) netip.Addr {
	octets := address.As16()
	switch {
	case sixToFour.Contains(address):
		return netip.AddrFrom4([4]byte(octets[2:6]))
	case teredo.Contains(address):
		return netip.AddrFrom4([4]byte{^octets[12], ^octets[13], ^octets[14], ^octets[15]})
	}
	return Untranslated(address)
}

// ClientOf returns the addresses that count as one client with a result of HostOf.
func ClientOf(host netip.Addr, ipv6Prefix int) netip.Prefix {
	// Wherever a local translator puts the IPv4 address, its prefix is shared by strangers.
	if host.Is4() || localNAT64.Contains(host) {
		return netip.PrefixFrom(host, host.BitLen())
	}
	return netip.PrefixFrom(host, ipv6Prefix).Masked()
}
