package wire

import "net/netip"

// SubnetBits is the length of the prefix that the addresses below share.
const SubnetBits = 24

// GuestAddr is the address of every guest. Each has a network of its own.
func GuestAddr() netip.Addr { return netip.AddrFrom4([4]byte{10, 0, 2, 15}) }

// GatewayAddr is a guest's router, and also stands for the host's loopback.
func GatewayAddr() netip.Addr { return netip.AddrFrom4([4]byte{10, 0, 2, 2}) }

// ResolverAddr is a guest's name server.
func ResolverAddr() netip.Addr { return netip.AddrFrom4([4]byte{10, 0, 2, 3}) }
