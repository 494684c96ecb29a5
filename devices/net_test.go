package devices

import (
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/ramify-vmm/ramify/tests/capped"
)

// A fakeLink holds frames in both directions.
type fakeLink struct {
	wake func()
	sent chan []byte

	mu      sync.Mutex
	waiting [][]byte // guarded by mu
	state   []byte   // guarded by mu
}

func (l *fakeLink) Plug(wake func()) { l.wake = wake }

func (l *fakeLink) Send(frame []byte) {
	select {
	case l.sent <- slices.Clone(frame):
	default:
	}
}

func (l *fakeLink) Deliver(take func([]byte) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.waiting) > 0 && take(l.waiting[0]) {
		l.waiting = l.waiting[1:]
	}
}

func (l *fakeLink) Save() []byte { return l.state }

func (l *fakeLink) Restore(state []byte) error {
	if string(state) == "bad" {
		return errors.New("the link refuses")
	}
	l.state = state
	return nil
}

func (l *fakeLink) offer(frames ...[]byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting = append(l.waiting, frames...)
	l.wake()
}

func plugNet(d *driver) (*Net, *fakeLink) {
	link := &fakeLink{sent: make(chan []byte, 8)}
	n := NewNet(d.mem, d.wire.set, link)
	d.attach(&n.transport)
	return n, link
}

func runningNet(t testing.TB, features uint64) (n *Net, link *fakeLink, rx, tx *ring) {
	d := newDriver(t)
	n, link = plugNet(d)
	d.features |= features
	d.initialize(8)
	n.Resume()
	return n, link, d.rings[netReceiveQueue], d.rings[netTransmitQueue]
}

func netHeader(flags, buffers byte) []byte {
	return []byte{0: flags, netBufferCount: buffers, netHeaderSize - 1: 0}
}

func TestNetDescribesItself(t *testing.T) {
	n, _, _, _ := runningNet(t, 0)
	config := make([]byte, 12)
	n.Read(regConfig, config)
	equal(t, "the configuration", config, []byte(NetMAC+"\x00\x00\x00\x00\xf0\xff"))
}

func TestNetSendsFramesAndLosesImpossibleOnes(t *testing.T) {
	capped.Guard(t)
	_, link, _, tx := runningNet(t, 0)
	for _, size := range []int{ethernetHeaderSize - 1, maxFrame + 1} {
		tx.call(tx.give(make([]byte, netHeaderSize+size)))
	}
	for _, size := range []int{60, maxFrame} {
		whole := append(netHeader(0, 0), noise(1, size)...)
		equal(t, "bytes written", tx.call(tx.give(whole[:5]), tx.give(whole[5:])), 0)
		sameBytes(t, "the frame", await(t, "a frame", link.sent), noise(1, size))
	}
}

func TestNetUsesAFramesBuffersAllAtOnce(t *testing.T) {
	n, link, rx, _ := runningNet(t, netFeatureMergeable|netFeatureGuestChecksum)
	rooms := []descriptor{rx.room(1000), rx.room(1000), rx.room(1000)}
	rx.submit(rooms[0])
	rx.submit(rooms[1])
	link.offer(noise(1, 2500))
	rx.settle()
	n.Pause()
	equal(t, "buffers used while one is missing", rx.completed(), 0)
	equal(t, "buffers taken", n.Save().Virtio.Queues[netReceiveQueue].Next, 0)
	n.Resume()
	rx.settle()

	rx.submit(rooms[2]) // the device must have asked for this notification
	for _, want := range []int{1000, 1000, 512} {
		_, written := rx.next()
		equal(t, "bytes written", written, want)
	}
	sameBytes(t, "the buffers", rx.contents(rooms...)[:2512], append(netHeader(netDataValid, 3), noise(1, 2500)...))
}

func TestNetDropsAFrameThatCanNeverFit(t *testing.T) {
	for _, features := range []uint64{0, netFeatureMergeable} {
		_, link, rx, _ := runningNet(t, features)
		first := rx.room(100)
		rx.add(first)
		for range rx.Size - 1 {
			rx.add(rx.room(100))
		}
		link.offer(noise(1, 800), noise(2, 88))
		rx.next()
		sameBytes(t, "the first buffer", rx.contents(first), append(netHeader(0, 1), noise(2, 88)...))
	}
}

func TestNetWritesNothingWhilePausedAndMarksAllThatItWrites(t *testing.T) {
	n, link, rx, _ := runningNet(t, netFeatureMergeable)
	n.Pause()
	first, second := rx.room(page-1), rx.room(page-1)
	rx.add(first)
	rx.submit(second)
	link.offer(noise(1, page))
	equal(t, "the pages written", rx.written(), pagesOf(first.gpa, second.gpa, rx.Used))
}

func TestNetIsRestoredWithItsLinkOrNotAtAll(t *testing.T) {
	n, link, rx, _ := runningNet(t, 0)
	room := rx.room(100)
	rx.submit(room)
	n.Pause()
	link.state = []byte("connections")
	state := throughJSON(t, n.Save())

	child := rx.fork()
	copied, copiedLink := plugNet(child)
	must(t, copied.Restore(state))
	if copied.Restore(NetState{Link: []byte("bad")}) == nil || copied.Restore(NetState{Virtio: VirtioState{InterruptStatus: 8}}) == nil {
		t.Fatal("a bad state was taken")
	}
	equal(t, "the state", copied.Save(), state)
	copied.Resume()
	copiedLink.offer(noise(1, 88))
	child.rings[netReceiveQueue].next()
	sameBytes(t, "the child's frame", child.contents(room)[netHeaderSize:], noise(1, 88))

	must(t, n.Restore(NetState{}))
	equal(t, "the status of a card that the guest never had", rx.get(regStatus), 0)
}
