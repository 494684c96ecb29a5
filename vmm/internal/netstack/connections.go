package netstack

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
)

const (
	// maxRemembered leaves room beside the open connections for as many stale ones, and more.
	maxRemembered = 4 * maxConnections

	// Linux answers one probe of a connection in half a second, and may just
	// have answered another segment in its place.
	probes        = 4
	probeInterval = 600 * time.Millisecond
)

// A connection is the remote address, the guest's address, and their ports in the same order.
type connection [12]byte

// What is known of a connection.
const (
	guestClosed = 1 << iota
	remoteClosed
	stale // it is older than the last restore
)

// connections are those that the guest holds open. They are read off the frames
// that it has really sent and taken, since the stack is ahead of it or behind.
type connections map[connection]uint8

func (all *connections) observe(packet header.IPv4, fromGuest bool) {
	segment := header.TCP(packet.Payload())
	if packet.TransportProtocol() != header.TCPProtocolNumber || packet.FragmentOffset() != 0 || len(segment) < header.TCPMinimumSize {
		return
	}
	flags := segment.Flags()
	if !flags.Intersects(header.TCPFlagSyn | header.TCPFlagFin | header.TCPFlagRst) {
		return
	}
	source, destination := packet.SourceAddressSlice(), packet.DestinationAddressSlice()
	c, closed := connection(slices.Concat(source, destination, segment[:4])), uint8(remoteClosed)
	if fromGuest {
		c, closed = connection(slices.Concat(destination, source, segment[2:4], segment[:2])), guestClosed
	}
	known, open := (*all)[c]
	switch {
	case flags.Contains(header.TCPFlagSyn|header.TCPFlagAck) && (open || len(*all) < maxRemembered):
		if *all == nil {
			*all = connections{}
		}
		(*all)[c] = 0
	case flags.Contains(header.TCPFlagRst), flags.Contains(header.TCPFlagFin) && (known|closed)&^stale == guestClosed|remoteClosed:
		delete(*all, c)
	case flags.Contains(header.TCPFlagFin) && open:
		(*all)[c] = known | closed
	}
}

func (all connections) stale() (found []connection) {
	for c, known := range all {
		if known&stale != 0 {
			found = append(found, c)
		}
	}
	return found
}

func (all connections) encode() (state []byte) {
	if len(all) == 0 {
		return nil
	}
	for _, c := range slices.SortedFunc(maps.Keys(all), func(a, b connection) int { return bytes.Compare(a[:], b[:]) }) {
		state = append(state, c[:]...)
	}
	return state
}

// decodeConnections takes them all for stale.
func decodeConnections(state []byte) (connections, error) {
	const size = len(connection{})
	if len(state)%size != 0 || len(state) > maxRemembered*size {
		return nil, fmt.Errorf("%d bytes are no list of up to %d connections", len(state), maxRemembered)
	}
	all := connections{}
	for c := range slices.Chunk(state, size) {
		all[connection(c)] = stale
	}
	return all, nil
}

// probe returns a SYN. A reset counts only with the very sequence number that the
// guest expects. A SYN makes the guest tell that number (RFC 5961, section 4), and
// the stack, which does not know the connection, answers with the reset (RFC 9293,
// section 3.5.1).
func (c connection) probe() []byte {
	const size, ttl = header.IPv4MinimumSize + header.TCPMinimumSize, 64
	remote, guest := tcpip.AddrFrom4Slice(c[:4]), tcpip.AddrFrom4Slice(c[4:8])
	packet := make(header.IPv4, size)
	packet.Encode(&header.IPv4Fields{TotalLength: size, TTL: ttl, Protocol: uint8(header.TCPProtocolNumber), SrcAddr: remote, DstAddr: guest})
	packet.SetChecksum(^packet.CalculateChecksum())
	segment := header.TCP(packet.Payload())
	segment.Encode(&header.TCPFields{DataOffset: header.TCPMinimumSize, Flags: header.TCPFlagSyn})
	copy(segment, c[8:])
	segment.SetChecksum(^segment.CalculateChecksum(header.PseudoHeaderChecksum(header.TCPProtocolNumber, remote, guest, header.TCPMinimumSize)))
	return packet
}
