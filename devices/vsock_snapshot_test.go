package devices

import (
	"math"
	"testing"

	"github.com/ramify-vmm/ramify/tests/capped"
)

func TestPausedVsockBuffersAndThenMarksItsWrites(t *testing.T) {
	g := runningGuest(t)
	conn, _ := g.connect(streamWindow)
	g.vsock.Pause()
	view := g.mem.Shadow().NewView()
	must(t, write(conn, noise(1, guestBuffer+1)))
	equal(t, "pages written during the pause", view.Take().Count(), 0)
	second := g.outbox.gpa + 18*page // the first buffer held the request
	equal(t, "pages written", g.written(), pagesOf(second, second+page, g.rx().Used))
}

func TestPauseCannotFallBetweenAConnectAndItsCallback(t *testing.T) {
	g, ports := runningGuest(t), VsockPorts{Host: 53, Guest: 1000}
	release := make(chan struct{})
	g.vsock.Pause()
	g.onConnect = func() { <-release }
	g.vsock.Resume()
	g.tx().submit(g.give(wireFormat(fromGuest(ports, opRequest), nil)))
	equal(t, "port", await(t, "the callback", g.connects), 53)
	pauseAround(g.driver, func() { close(release) })

	child := g.branch()
	child.vsock.Resume()
	child.expectReset(ports)
	child.expectSilence()
	equal(t, "connects in the copy", len(child.connects), 0)
}

func TestConnectMadeDuringThePauseIsReportedInEachCopy(t *testing.T) {
	g, ports := runningGuest(t), VsockPorts{Host: 53, Guest: 1000}
	g.vsock.Pause()
	g.tx().submit(g.give(wireFormat(fromGuest(ports, opRequest), nil)))
	for _, each := range []*guest{g.branch(), g} {
		equal(t, "connects during the pause", len(each.connects), 0)
		each.vsock.Resume()
		each.expectReset(ports)
		equal(t, "port", await(t, "the callback", each.connects), 53)
	}
}

func TestCopyResetsEveryInheritedSocketAndTheSourceGoesOn(t *testing.T) {
	g := runningGuest(t)
	conn, open := g.connect(page)
	_, halfClosed := g.connect(page)
	halfClosed.say(opShutdown, shutSend, nil)
	closing, lingering := g.connect(0)
	must(t, write(closing, []byte("x")))
	must(t, closing.Close())
	lingering.expectShutdown(shutReceive)
	pending := g.dial(t.Context())
	halfOpen, _ := g.expect(opRequest)

	// The grandchild is made while the child still owes all its resets.
	child := g.branch()
	for _, each := range []*guest{child.branch(), child} {
		early := each.dial(t.Context())
		each.vsock.Resume()
		for _, ports := range []VsockPorts{open.ports, halfClosed.ports, lingering.ports, halfOpen} {
			each.expectReset(ports)
		}
		_, fresh := each.accept(early, page)
		equal(t, "new port", fresh.ports.Host, halfOpen.Host+1)
		each.send(fromGuest(halfOpen, opResponse), nil)
		each.expectReset(halfOpen)
		each.expectSilence()
	}

	must(t, write(conn, []byte("on")))
	g.vsock.Resume()
	equal(t, "data in the source", string(open.read(2)), "on")
	g.send(fromGuest(halfOpen, opResponse), nil)
	must(t, await(t, "Dial", pending).err)
}

func TestRollbackBreaksTheHostsEnds(t *testing.T) {
	g := runningGuest(t)
	conn, s := g.connect(page)
	reading := background(func() error { return readError(conn) })
	g.vsock.Pause()
	must(t, write(conn, []byte("from the abandoned future")))
	must(t, g.vsock.Restore(g.vsock.Save()))
	wantError(t, await(t, "Read", reading), ErrReset)
	wantError(t, write(conn, []byte("x")), ErrReset)
	must(t, conn.Close())
	g.vsock.Resume()
	g.expectReset(s.ports)
	g.expectSilence()
}

func TestPortsWrapAroundThoseStillKnown(t *testing.T) {
	g := plugVsock(newDriver(t))
	must(t, g.vsock.Restore(VsockState{
		Virtio:      g.vsock.Save().Virtio,
		NextPort:    lastHostPort,
		Connections: []VsockPorts{{firstHostPort, agentPort}},
	}))
	got := []uint32{g.vsock.freePorts(agentPort).Host, g.vsock.freePorts(agentPort).Host}
	equal(t, "ports", got, []uint32{lastHostPort, firstHostPort + 1})
}

func TestOwedResetsAreBoundedAndNoneIsLost(t *testing.T) {
	capped.Guard(t)
	g := plugVsock(newDriver(t))
	g.vsock.Resume()
	g.boot(0)
	for port := range uint32(maxPortPairs) {
		g.send(fromGuest(VsockPorts{Guest: port}, opData), nil)
	}
	g.tx().submit(g.give(wireFormat(fromGuest(VsockPorts{Guest: maxPortPairs}, opData), nil)))
	g.settle()
	equal(t, "packets taken past the limit", g.tx().completed(), 0)

	child := g.branch()
	child.vsock.Resume()
	child.refill(guestRing)
	child.tx().next()
	for port := range uint32(maxPortPairs + 1) {
		child.expectReset(VsockPorts{Guest: port})
	}
}

func TestHostileVsockStateIsRefused(t *testing.T) {
	g := runningGuest(t)
	g.connect(page)
	g.vsock.Pause()
	good := g.vsock.Save()
	for name, damage := range map[string]func(*VsockState){
		"low port":    func(s *VsockState) { s.NextPort = 0 },
		"any port":    func(s *VsockState) { s.NextPort = math.MaxUint32 },
		"connections": func(s *VsockState) { s.Connections = make([]VsockPorts, maxPortPairs+1) },
		"queues":      func(s *VsockState) { s.Virtio.Queues = s.Virtio.Queues[:1] },
	} {
		state := g.vsock.Save()
		damage(&state)
		if g.vsock.Restore(state) == nil {
			t.Errorf("%s: restored", name)
		}
		equal(t, name, g.vsock.Save(), good)
	}
}
