package hostio

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strconv"

	"github.com/miekg/dns"
)

// LookUp returns the addresses of a host that has a name or an address.
func LookUp(ctx context.Context, network Network, host string) (addrs []netip.Addr, _ error) {
	if addr, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{addr}, nil
	} else if host == "localhost" {
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}, nil
	}
	longer, _ := network.SearchNames(ctx, host) // without them, the name may still be a whole one
	for _, name := range append([]string{host}, longer...) {
		for _, kind := range []uint16{dns.TypeA, dns.TypeAAAA} {
			found, err := network.Resolve(ctx, name, kind)
			if err != nil {
				return addrs, err
			}
			for _, answer := range found.Answer {
				if addr, ok := addressIn(answer); ok {
					addrs = append(addrs, addr)
				}
			}
		}
		if len(addrs) > 0 {
			return addrs, nil
		}
	}
	return nil, errors.New("the name has no address")
}

func addressIn(record dns.RR) (netip.Addr, bool) {
	switch record := record.(type) {
	case *dns.A:
		return netip.AddrFromSlice(record.A.To4())
	case *dns.AAAA:
		return netip.AddrFromSlice(record.AAAA)
	}
	return netip.Addr{}, false
}

// Dialer returns a function like [net.Dialer.DialContext] that connects through a network.
func Dialer(network Network) func(ctx context.Context, kind, address string) (net.Conn, error) {
	return func(ctx context.Context, kind, address string) (conn net.Conn, _ error) {
		host, portText, _ := net.SplitHostPort(address)
		port, err := strconv.ParseUint(portText, 10, 16)
		if err != nil {
			return nil, err
		}
		addrs, err := LookUp(ctx, network, host)
		for _, addr := range addrs {
			if conn, err = network.Dial(ctx, kind, netip.AddrPortFrom(addr, uint16(port))); err == nil {
				return conn, nil
			}
		}
		return nil, &net.OpError{Op: "dial", Net: kind, Err: err}
	}
}
