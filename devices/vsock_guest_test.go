package devices

import (
	"context"
	"errors"
	"testing"
)

const (
	guestRing   = 64
	guestBuffer = 4000
	agentPort   = 52
)

// guest plays a guest's vsock driver, one packet at a time.
type guest struct {
	*driver
	vsock     *Vsock
	connects  chan uint32
	onConnect func()
	outbox    descriptor
}

func plugVsock(d *driver) *guest {
	g := &guest{driver: d, connects: make(chan uint32, 1)}
	g.vsock = NewVsock(d.mem, d.wire.set, func(port uint32) {
		select {
		case g.connects <- port:
		default:
		}
		if g.onConnect != nil {
			g.onConnect()
		}
	})
	d.attach(&g.vsock.transport)
	return g
}

func runningGuest(t testing.TB) *guest {
	g := plugVsock(newDriver(t))
	g.vsock.Resume()
	g.boot(guestRing)
	return g
}

func (g *guest) rx() *ring { return g.rings[vsockReceiveQueue] }
func (g *guest) tx() *ring { return g.rings[vsockTransmitQueue] }

func (g *guest) boot(buffers int) {
	g.initialize(guestRing)
	g.outbox = g.give(make([]byte, packetHeaderSize+maxPayload))
	g.refill(buffers)
}

func (g *guest) refill(buffers int) {
	for range buffers {
		g.rx().submit(g.room(packetHeaderSize + guestBuffer))
	}
}

// branch pauses the guest and returns a paused copy of it.
func (g *guest) branch() *guest {
	g.vsock.Pause()
	child := plugVsock(g.fork())
	child.outbox = g.outbox
	must(g.t, child.vsock.Restore(throughJSON(g.t, g.vsock.Save())))
	return child
}

func fromGuest(ports VsockPorts, op uint16) packet {
	return packet{
		sourceCID: 3, destinationCID: 2, sourcePort: ports.Guest, destinationPort: ports.Host,
		socketType: socketStream, op: op, window: streamWindow,
	}
}

func wireFormat(p packet, payload []byte) []byte {
	p.length += uint32(len(payload))
	header := p.encode()
	return append(header[:], payload...)
}

// send returns once the device has taken the packet.
func (g *guest) send(p packet, payload []byte) {
	g.t.Helper()
	raw := wireFormat(p, payload)
	g.poke(g.outbox.gpa, raw)
	g.tx().call(descriptor{gpa: g.outbox.gpa, size: uint32(len(raw))})
}

// receive waits for a packet and gives its buffer back.
func (g *guest) receive() (packet, []byte) {
	g.t.Helper()
	head, written := g.rx().next()
	buffer, err := table{gpa: g.rx().Descriptors, length: guestRing}.at(g.mem, uint16(head))
	must(g.t, err)
	raw := g.peek(buffer.gpa, written)
	g.rx().offer(uint16(head))
	g.rx().kick()
	p := decodePacket((*[packetHeaderSize]byte)(raw))
	if p.sourceCID != 2 || p.destinationCID != 3 || int(p.length) != written-packetHeaderSize {
		g.t.Fatalf("malformed packet of %d bytes: %+v", written, p)
	}
	return p, raw[packetHeaderSize:]
}

func (g *guest) expect(op uint16) (VsockPorts, packet) {
	g.t.Helper()
	p, _ := g.receive()
	if p.op != op {
		g.t.Fatalf("got %+v, want operation %d", p, op)
	}
	return VsockPorts{Host: p.sourcePort, Guest: p.destinationPort}, p
}

func (g *guest) expectSilence() {
	g.t.Helper()
	g.settle()
	equal(g.t, "packets waiting", g.rx().completed(), 0)
}

type dialed struct {
	conn Conn
	err  error
}

func (g *guest) dial(ctx context.Context) <-chan dialed {
	return background(func() dialed {
		conn, err := g.vsock.Dial(ctx, agentPort)
		return dialed{conn, err}
	})
}

// socket is the guest's end of a connection.
type socket struct {
	*guest
	ports            VsockPorts
	window, consumed uint32
}

func (g *guest) connect(window uint32) (Conn, *socket) {
	g.t.Helper()
	return g.accept(g.dial(g.t.Context()), window)
}

func (g *guest) accept(pending <-chan dialed, window uint32) (Conn, *socket) {
	g.t.Helper()
	ports, _ := g.expect(opRequest)
	s := &socket{guest: g, ports: ports, window: window}
	s.say(opResponse, 0, nil)
	result := await(g.t, "Dial", pending)
	must(g.t, result.err)
	return result.conn, s
}

func (s *socket) say(op uint16, flags uint32, payload []byte) {
	s.t.Helper()
	p := fromGuest(s.ports, op)
	p.flags, p.window, p.consumed = flags, s.window, s.consumed
	s.send(p, payload)
}

// read receives n bytes. It grants credit only when the window is full, and fails if that is overrun.
func (s *socket) read(n int) (data []byte) {
	s.t.Helper()
	var held uint32
	for len(data) < n {
		p, payload := s.receive()
		if held += p.length; p.op != opData || p.sourcePort != s.ports.Host || held > s.window {
			s.t.Fatalf("got %+v, with %d bytes in a window of %d", p, held, s.window)
		}
		if data = append(data, payload...); held == s.window || len(data) >= n {
			s.consumed, held = s.consumed+held, 0
			s.say(opCreditUpdate, 0, nil)
		}
	}
	return data
}

func (s *socket) expectShutdown(flags uint32) {
	s.t.Helper()
	ports, p := s.expect(opShutdown)
	equal(s.t, "connection shut", ports, s.ports)
	equal(s.t, "directions shut", p.flags, flags)
}

func (g *guest) expectReset(want VsockPorts) {
	g.t.Helper()
	ports, _ := g.expect(opReset)
	equal(g.t, "connection reset", ports, want)
}

func write(conn Conn, p []byte) error {
	_, err := conn.Write(p)
	return err
}

func readError(conn Conn) error {
	_, err := conn.Read(make([]byte, 1))
	return err
}

func wantError(t testing.TB, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("the error is %v, want %v", got, want)
	}
}
