package devices

// Packets of the socket device (virtio 5.10.6).
const (
	hostCID  = 2
	guestCID = 3

	socketStream = 1

	opRequest       = 1
	opResponse      = 2
	opReset         = 3
	opShutdown      = 4
	opData          = 5
	opCreditUpdate  = 6
	opCreditRequest = 7

	shutReceive = 1
	shutSend    = 2
	shutBoth    = shutReceive | shutSend

	packetHeaderSize = 44
	maxPayload       = 64 << 10
)

// packet is the header of a packet, in either direction.
type packet struct {
	sourceCID, destinationCID   uint64
	sourcePort, destinationPort uint32
	length                      uint32
	socketType, op              uint16
	flags                       uint32
	window                      uint32 // buf_alloc: the size of the sender's receive buffer
	consumed                    uint32 // fwd_cnt: the bytes that have ever left that buffer
}

func packetTo(ports VsockPorts, op uint16) packet {
	return packet{
		sourceCID: hostCID, destinationCID: guestCID,
		sourcePort: ports.Host, destinationPort: ports.Guest,
		socketType: socketStream, op: op,
	}
}

func decodePacket(raw *[packetHeaderSize]byte) packet {
	return packet{
		sourceCID:       le.Uint64(raw[0:]),
		destinationCID:  le.Uint64(raw[8:]),
		sourcePort:      le.Uint32(raw[16:]),
		destinationPort: le.Uint32(raw[20:]),
		length:          le.Uint32(raw[24:]),
		socketType:      le.Uint16(raw[28:]),
		op:              le.Uint16(raw[30:]),
		flags:           le.Uint32(raw[32:]),
		window:          le.Uint32(raw[36:]),
		consumed:        le.Uint32(raw[40:]),
	}
}

func (p packet) encode() (raw [packetHeaderSize]byte) {
	le.PutUint64(raw[0:], p.sourceCID)
	le.PutUint64(raw[8:], p.destinationCID)
	le.PutUint32(raw[16:], p.sourcePort)
	le.PutUint32(raw[20:], p.destinationPort)
	le.PutUint32(raw[24:], p.length)
	le.PutUint16(raw[28:], p.socketType)
	le.PutUint16(raw[30:], p.op)
	le.PutUint32(raw[32:], p.flags)
	le.PutUint32(raw[36:], p.window)
	le.PutUint32(raw[40:], p.consumed)
	return raw
}

// writePacket fills a receive buffer and returns the number of bytes written.
func writePacket(to *buffer, p packet, payload []byte) (int, error) {
	p.length = uint32(len(payload))
	header := p.encode()
	size := packetHeaderSize + len(payload)
	return size, to.Fill(0, size, func(pieces [][]byte) error {
		rest := header[:]
		for _, piece := range pieces {
			n := copy(piece, rest)
			rest, payload = rest[n:], payload[copy(piece[n:], payload):]
		}
		return nil
	})
}
