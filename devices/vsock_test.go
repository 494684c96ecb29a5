package devices

import (
	"context"
	"encoding/hex"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/tests/capped"
)

func TestPacketLayout(t *testing.T) {
	p := packet{1, 2, 3, 4, 5, 6, 7, 8, 9, 10}
	raw := p.encode()
	equal(t, "header", hex.EncodeToString(raw[:]),
		"0100000000000000"+"0200000000000000"+"03000000"+"04000000"+"05000000"+"0600"+"0700"+"08000000"+"09000000"+"0a000000")
	equal(t, "round trip", decodePacket(&raw) == p, true)
}

func TestDialWaitsForTheDriver(t *testing.T) {
	g := plugVsock(newDriver(t))
	equal(t, "CID", g.get(regConfig), 3)
	ctx, cancel := context.WithCancel(t.Context())
	patient, impatient := g.dial(t.Context()), g.dial(ctx)
	g.vsock.Resume()
	cancel()
	wantError(t, await(t, "Dial", impatient).err, context.Canceled)
	g.boot(guestRing)
	_, s := g.accept(patient, page)
	equal(t, "port", s.ports.Guest, agentPort)
	g.expectSilence()
}

func TestRefusedDial(t *testing.T) {
	g := runningGuest(t)
	pending := g.dial(t.Context())
	ports, _ := g.expect(opRequest)
	g.send(fromGuest(ports, opReset), nil)
	wantError(t, await(t, "Dial", pending).err, ErrRefused)
	g.expectSilence()
}

func TestCancelledDialResetsTheGuestsSocket(t *testing.T) {
	g := runningGuest(t)
	ctx, cancel := context.WithCancel(t.Context())
	pending := g.dial(ctx)
	ports, _ := g.expect(opRequest)
	cancel()
	wantError(t, await(t, "Dial", pending).err, context.Canceled)
	g.expectReset(ports)
}

func TestConnectionsAreBounded(t *testing.T) {
	capped.Guard(t)
	g := runningGuest(t)
	var last *socket
	for range maxConnections {
		_, last = g.connect(page)
	}
	if err := await(t, "Dial", g.dial(t.Context())).err; err == nil || !strings.Contains(err.Error(), "close some") {
		t.Fatalf("a Dial past the limit: %v", err)
	}
	last.say(opReset, 0, nil)
	g.connect(page)
}

func TestHostWritesWithinCreditAcrossPauses(t *testing.T) {
	g := runningGuest(t)
	conn, s := g.connect(10_000)
	want := noise(1, 1_000_000)
	done := background(func() error { return errors.Join(write(conn, want), conn.Close()) })
	var got []byte
	for len(got) < len(want)-streamWindow-100_000 {
		got = append(got, s.read(50_000)...)
		g.vsock.Pause()
		g.vsock.Save()
		g.vsock.Resume()
	}
	s.window = 1 << 20 // so that no packet announces the Close before the last byte
	s.say(opCreditUpdate, 0, nil)
	sameBytes(t, "data", append(got, s.read(len(want)-len(got))...), want)
	must(t, await(t, "Write", done))
}

func TestGuestWritesWithinCreditAcrossPauses(t *testing.T) {
	for _, window := range []uint32{streamWindow, 10_000} {
		g := runningGuest(t)
		conn, s := g.connect(window)
		want := noise(1, 1_000_000)
		got := background(func() []byte { p, _ := io.ReadAll(conn); return p })
		for sent, consumed := 0, 0; sent < len(want); {
			n := min(len(want)-sent, maxPayload, int(window)-(sent-consumed))
			if n == 0 {
				_, p := g.expect(opCreditUpdate)
				consumed = int(p.consumed)
				continue
			}
			s.say(opData, 0, want[sent:sent+n])
			sent += n
			g.vsock.Pause()
			g.vsock.Resume()
		}
		s.say(opShutdown, shutSend, nil)
		sameBytes(t, "data", await(t, "Read", got), want)
	}
}

func TestCreditSurvivesTheCountersWrapping(t *testing.T) {
	s := stream{guestWindow: 100, sent: 10, guestConsumed: 1<<32 - 20}
	equal(t, "credit", s.credit(), 70)
	s.guestWindow = 20
	equal(t, "credit in a shrunken window", s.credit(), 0)
}

func TestCreditRequestGetsAResponse(t *testing.T) {
	conn, s := runningGuest(t).connect(page)
	s.say(opData, 0, []byte("ab"))
	must(t, readError(conn))
	s.expectSilence()
	s.say(opCreditRequest, 0, nil)
	_, p := s.expect(opCreditUpdate)
	equal(t, "credit", []uint32{p.window, p.consumed}, []uint32{streamWindow, 1})
}

func TestHalfCloseThenTheGuestCloses(t *testing.T) {
	conn, s := runningGuest(t).connect(3)
	must(t, write(conn, []byte("question")))
	must(t, conn.CloseWrite())
	wantError(t, write(conn, []byte("x")), ErrClosed)
	equal(t, "question", string(s.read(8)), "question")
	s.expectShutdown(shutSend)

	s.say(opData, 0, []byte("response"))
	s.say(opShutdown, shutBoth, nil)
	s.expectReset(s.ports)
	response, err := io.ReadAll(conn)
	must(t, err)
	equal(t, "response", string(response), "response")
	must(t, conn.Close())
	s.expectSilence()
	equal(t, "connections left", len(s.vsock.Save().Connections), 0)
}

func TestGuestShutsOneDirectionAtATime(t *testing.T) {
	conn, s := runningGuest(t).connect(page)
	s.say(opShutdown, shutSend, nil)
	wantError(t, readError(conn), io.EOF)
	must(t, write(conn, []byte("on")))
	equal(t, "data", string(s.read(2)), "on")
	s.say(opShutdown, shutReceive, nil)
	wantError(t, write(conn, []byte("x")), io.ErrClosedPipe)
	s.expectReset(s.ports)
}

func TestCloseUnblocksCallsAndStillDelivers(t *testing.T) {
	g := runningGuest(t)
	conn, s := g.connect(1)
	data := noise(1, 2*streamWindow)
	var accepted int
	reading := background(func() error { return readError(conn) })
	writing := background(func() (err error) { accepted, err = conn.Write(data); return err })
	_, first := g.receive()
	must(t, conn.Close())
	wantError(t, await(t, "Read", reading), ErrClosed)
	wantError(t, await(t, "Write", writing), ErrClosed)
	if accepted < streamWindow || accepted > streamWindow+1 {
		t.Fatalf("a buffer of %d bytes accepted %d", streamWindow, accepted)
	}

	s.expectShutdown(shutReceive)
	s.window = 1 << 20
	s.say(opCreditUpdate, 0, nil)
	sameBytes(t, "data", append(first, s.read(accepted-1)...), data[:accepted])
	s.expectShutdown(shutBoth)
	g.vsock.mu.Lock()
	defer g.vsock.mu.Unlock()
	equal(t, "streams left", len(g.vsock.streams), 0)
}

func TestStalledConnectionsHoldUpNoOther(t *testing.T) {
	g := runningGuest(t)
	stalled, deaf := g.connect(0)
	must(t, write(stalled, make([]byte, streamWindow)))
	for range streamWindow / maxPayload {
		deaf.say(opData, 0, make([]byte, maxPayload))
	}
	conn, s := g.connect(page)
	must(t, write(conn, []byte("ping")))
	equal(t, "data", string(s.read(4)), "ping")
	s.say(opData, 0, []byte("p"))
	must(t, readError(conn))
}

func TestRefillingAnIdleReceiveQueueNeedsNoNotification(t *testing.T) {
	g := runningGuest(t)
	conn, _ := g.connect(page)
	before := g.kicks
	for range 3 * guestRing {
		must(t, write(conn, []byte("x")))
		g.expect(opData)
	}
	equal(t, "notifications", g.kicks-before, 0)
}

func TestBreachOfProtocolCostsOneConnection(t *testing.T) {
	for name, breach := range map[string]func(*socket){
		"second response": func(s *socket) { s.say(opResponse, 0, nil) },
		"request":         func(s *socket) { s.say(opRequest, 0, nil) },
		"unknown":         func(s *socket) { s.say(99, 0, nil) },
		"past the credit": func(s *socket) {
			for range streamWindow/maxPayload + 1 {
				s.say(opData, 0, make([]byte, maxPayload))
			}
		},
		"truncated": func(s *socket) {
			p := fromGuest(s.ports, opData)
			p.length = 100
			s.send(p, nil)
		},
		"socket type": func(s *socket) {
			p := fromGuest(s.ports, opData)
			p.socketType = 2
			s.send(p, nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			g := runningGuest(t)
			other, bystander := g.connect(page)
			conn, s := g.connect(page)
			breach(s)
			g.expectReset(s.ports)
			_, err := io.ReadAll(conn)
			wantError(t, err, ErrReset)
			must(t, write(other, []byte("ok")))
			equal(t, "data", string(bystander.read(2)), "ok")
		})
	}
}

func TestStrayPackets(t *testing.T) {
	g, ports := runningGuest(t), VsockPorts{7, 8}
	forged := fromGuest(ports, opRequest)
	forged.destinationCID = 9
	g.send(forged, nil)
	g.send(fromGuest(ports, opReset), nil)
	g.expectSilence()
	g.send(fromGuest(ports, opData), []byte("x"))
	g.expectReset(ports)
	equal(t, "connects", len(g.connects), 0)
}

func TestEndOfTheDeviceEndsItsConnections(t *testing.T) {
	for name, c := range map[string]struct {
		end  func(*guest)
		want func(*guest) error
	}{
		"reset": {func(g *guest) { g.set(regStatus, 0) }, func(*guest) error { return ErrReset }},
		"close": {func(g *guest) { g.vsock.Close() }, func(*guest) error { return ErrClosed }},
		"fault": {func(g *guest) { g.tx().submit(g.give([]byte{1})) }, func(g *guest) error { return g.vsock.Fault() }},
	} {
		g := runningGuest(t)
		conn, _ := g.connect(0)
		reading := background(func() error { return readError(conn) })
		writing := background(func() error { return write(conn, make([]byte, 2*streamWindow)) })
		c.end(g)
		wantError(t, await(t, "Read", reading), c.want(g))
		wantError(t, await(t, "Write", writing), c.want(g))
		if name != "reset" {
			wantError(t, await(t, "Dial", g.dial(t.Context())).err, c.want(g))
		}
	}
}
