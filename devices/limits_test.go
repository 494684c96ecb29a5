package devices

import (
	"slices"
	"testing"

	"github.com/ramify-vmm/ramify/tests/capped"
)

// batch has a paused device do exactly one batch.
func (d *driver) batch() {
	t := d.device
	t.mu.Lock()
	defer t.mu.Unlock()
	t.resumed = true
	t.finish(t.serve())
	t.resumed = false
}

func TestTheLargestRingAndTheLongestChainAreServed(t *testing.T) {
	capped.Guard(t)
	d := newDriver(t)
	e := plugEntropy(d)
	d.initialize(maxQueueSize)
	e.Resume()
	r, one := d.rings[0], d.room(1)
	equal(t, "bytes written", r.call(slices.Repeat([]descriptor{one}, maxChainLength)...), maxChainLength)
	equal(t, "bytes written", r.call(r.indirect(slices.Repeat([]descriptor{one}, maxChainLength)...)), maxChainLength)
	must(t, e.Fault())

	e.Pause()
	r.add(r.indirect(slices.Repeat([]descriptor{one}, maxChainLength+1)...))
	r.written()
	equal(t, "status after a longer chain", r.get(regStatus)&statusNeedsReset, statusNeedsReset)

	d.initialize(2 * maxQueueSize)
	equal(t, "status after a larger ring", r.get(regStatus)&statusNeedsReset, statusNeedsReset)
}

func TestAChainHoldsLessThan4GiB(t *testing.T) {
	capped.Guard(t)
	for over, want := range []int{1, 0} {
		_, r := pausedEntropy(t)
		chain := slices.Repeat([]descriptor{{size: ramSize, flags: descriptorWrite}}, 4<<30/ramSize)
		chain[0].size -= uint32(1 - over)
		r.add(r.indirect(chain...))
		r.written()
		equal(t, "chains used", r.completed(), want)
	}
}

func TestABatchOfLargeReadsEndsEarly(t *testing.T) {
	capped.Guard(t)
	_, r, disk := pausedBlock(t, batchBytes/2)
	disk.cached = true
	request := r.indirect(r.give(blockHeader(blockRead, 0)), r.room(batchBytes/2), r.room(1))
	for range 3 {
		r.add(request)
	}
	r.batch()
	equal(t, "requests of the first batch", r.completed(), 2)
	r.device.Resume()
	for range 3 {
		r.next()
	}
}

func TestABatchOfFramesThatFitNowhereEndsEarly(t *testing.T) {
	capped.Guard(t)
	d := newDriver(t)
	_, link := plugNet(d)
	d.features |= netFeatureMergeable
	d.initialize(batchChains / 2)
	for range batchChains / 2 {
		d.rings[netReceiveQueue].add(descriptor{flags: descriptorWrite})
	}
	link.offer(slices.Repeat([][]byte{noise(1, 60)}, 10)...)
	d.batch()
	equal(t, "frames left after the first batch", len(link.waiting), 8)
}

// A hollowDisk has a size and no contents.
type hollowDisk struct{ fakeDisk }

func (*hollowDisk) Size() int64           { return 1 << 40 }
func (*hollowDisk) Zero(_, _ int64) error { return nil }

func TestADiscardCoversAtMostItsLimit(t *testing.T) {
	capped.Guard(t)
	d := newDriver(t)
	plugBlock(d, &hollowDisk{}).Resume()
	d.initialize(8)
	for over, want := range []byte{blockOK, blockIOError} {
		status, _ := d.rings[0].request(blockDiscard, 0, d.give(zeroRange(0, uint32(maxZeroSectors+over), 0)))
		equal(t, "status", status, want)
	}
}

func TestAConnectionThatNobodyReadsHoldsOneWindow(t *testing.T) {
	capped.Guard(t)
	g := runningGuest(t)
	conn, s := g.connect(page)
	for range streamWindow / maxPayload {
		s.say(opData, 0, make([]byte, maxPayload))
	}
	g.expectSilence()
	s.say(opData, 0, []byte{1})
	g.expectReset(s.ports)
	equal(t, "bytes held", g.buffered(conn), streamWindow)
}
