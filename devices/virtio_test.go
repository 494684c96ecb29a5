package devices

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/tests/capped"
)

// The transport is tested through the entropy device, which adds least to it.
func plugEntropy(d *driver) *Entropy {
	e := NewEntropy(d.mem, d.wire.set)
	d.attach(&e.transport)
	return e
}

func pausedEntropy(t testing.TB) (*Entropy, *ring) {
	d := newDriver(t)
	e := plugEntropy(d)
	d.initialize(8)
	return e, d.rings[0]
}

func TestRegistersIdentifyEachDevice(t *testing.T) {
	for id, plug := range map[uint32]func(*driver){
		2:  func(d *driver) { plugBlock(d, &fakeDisk{}) },
		4:  func(d *driver) { plugEntropy(d) },
		5:  func(d *driver) { plugBalloon(d) },
		19: func(d *driver) { plugVsock(d) },
	} {
		d := newDriver(t)
		plug(d)
		equal(t, "identity", []uint32{d.get(0), d.get(4), d.get(8), d.get(0x34)}, []uint32{0x74726976, 2, id, map[bool]uint32{false: 256, true: 512}[id == blockDeviceID || id == fsDeviceID]})
		var features []uint32
		for half := range uint32(3) {
			d.set(0x14, half)
			features = append(features, d.get(0x10))
		}
		features[0] &^= 1<<24 - 1 // the device's own
		equal(t, "features", features, []uint32{3 << 28, 1, 0})
		d.set(0x30, 3)
		equal(t, "size of a missing queue", d.get(0x34), 0)
		equal(t, "far beyond the window", d.get(math.MaxUint64), 0)
	}
}

func TestUnfitFeaturesAreRefused(t *testing.T) {
	for _, features := range []uint64{featureEventIndex, featureVersion1 | 1<<34} {
		d := newDriver(t)
		plugEntropy(d).Resume()
		d.features = features
		d.initialize(8)
		d.rings[0].submit(d.room(8))
		d.settle()
		equal(t, "FEATURES_OK", d.get(regStatus)&statusFeaturesOK, 0)
		equal(t, "chains used", d.rings[0].completed(), 0)
	}
}

func TestFeaturesAndLayoutAreFixedOnceAccepted(t *testing.T) {
	e, r := pausedEntropy(t)
	before := e.Save()
	for _, offset := range []uint64{regDriverFeatures, regQueueSize, regDescriptorsHigh, regAvailableLow, regUsedLow} {
		r.set(offset, 0xffff)
	}
	r.set(regStatus, statusNeedsReset)
	e.Write(regStatus, []byte{0})
	equal(t, "state", e.Save(), before)
}

func TestEntropyFillsScatteredBuffersUpToItsLimit(t *testing.T) {
	capped.Guard(t)
	e, r := pausedEntropy(t)
	e.Resume()
	a, b, c, large := r.room(16), r.room(16), r.room(16), r.room(2*maxEntropyRequest)
	equal(t, "bytes written", r.call(a, r.indirect(b, c)), 48)
	equal(t, "bytes written", r.call(large), maxEntropyRequest)
	seen := map[string]bool{strings.Repeat("\xee", 16): true}
	for _, part := range []descriptor{a, b, c} {
		seen[string(r.contents(part))] = true
	}
	equal(t, "distinct contents", len(seen), 4)
	sameBytes(t, "past the limit", r.contents(large)[maxEntropyRequest:], bytes.Repeat([]byte{0xee}, maxEntropyRequest))
}

func TestNoEventIsLostAsTheIndicesWrap(t *testing.T) {
	for _, features := range []uint64{allFeatures, featureVersion1} {
		d := newDriver(t)
		e := plugEntropy(d)
		d.features = features
		d.initialize(4)
		r, state, start := d.rings[0], e.Save(), uint16(math.MaxUint16-1000)
		state.Virtio.Queues[0].Next, r.offered, r.kicked, r.seen = start, start, start, start
		r.store(r.Available+ringIndex, start)
		r.store(r.Used+ringIndex, start)
		must(t, e.Restore(state))
		e.Resume()
		buffer := d.room(8)
		for range 2000 {
			equal(t, "bytes written", r.call(buffer), 8)
		}
	}
}

func TestOneInterruptForABatchAndNoneUnasked(t *testing.T) {
	for _, c := range []struct {
		name             string
		features         uint64
		flags, usedEvent uint16
		want             int32
	}{
		{"event at the first", allFeatures, availableNoInterrupt, 0, 1},
		{"event at the last", allFeatures, 0, 4, 1},
		{"event beyond", allFeatures, 0, 5, 0},
		{"event behind", allFeatures, 0, math.MaxUint16, 0},
		{"flag clear", featureVersion1, 0, 5, 1},
		{"flag set", featureVersion1, availableNoInterrupt, 0, 0},
	} {
		d := newDriver(t)
		plugEntropy(d)
		d.features = c.features
		d.initialize(8)
		r := d.rings[0]
		r.store(r.Available, c.flags)
		r.store(r.usedEvent(), c.usedEvent)
		for range 5 {
			r.submit(d.room(8))
		}
		d.written()
		equal(t, c.name+": chains used", r.completed(), 5)
		equal(t, c.name+": calls of the line", d.wire.calls.Load(), c.want)
		d.set(regInterruptAck, interruptUsed)
		equal(t, c.name+": line after the acknowledgement", d.wire.level.Load(), false)
	}
}

func TestEveryWriteToTheRingsIsMarked(t *testing.T) {
	// A page boundary isolates the used index in one run and avail_event in the other.
	for _, beforeBoundary := range []uint64{ringEntries, ringEntries + 8*usedEntry} {
		d := newDriver(t)
		plugEntropy(d)
		q := layout(0, 8)
		q.Used -= beforeBoundary
		d.negotiate()
		d.addQueue(q)
		d.ready()
		buffer := d.room(32)
		d.rings[0].submit(buffer)
		equal(t, "pages written", d.written(), pagesOf(buffer.gpa, q.Used, q.availableEvent()))
	}
}

// With no avail_event after them, the used entries can have a page to themselves.
func TestUsedEntryIsMarkedOnItsOwn(t *testing.T) {
	d := newDriver(t)
	d.features &^= featureEventIndex
	plugEntropy(d)
	q := layout(0, 8)
	q.Used -= ringEntries
	d.negotiate()
	d.addQueue(q)
	d.ready()
	buffer := d.room(32)
	d.rings[0].submit(buffer)
	equal(t, "pages written", d.written(), pagesOf(buffer.gpa, q.Used, q.Used+ringEntries))
}

func TestPollingAnIdleQueueMarksNothing(t *testing.T) {
	_, r := pausedEntropy(t)
	r.submit(r.room(8))
	r.written()
	view := r.mem.Shadow().NewView()
	r.written()
	equal(t, "pages marked", view.Take().Count(), 0)
}

func TestBrokenRingNeedsAResetAndHarmsNothing(t *testing.T) {
	raw := func(descs ...descriptor) func(*ring) {
		return func(r *ring) {
			r.poke(r.Descriptors, encodeTable(descs...))
			r.offer(0)
		}
	}
	for _, c := range []struct {
		fault  string
		damage func(*ring)
	}{
		{"in a ring of 8", func(r *ring) { r.store(r.Available+ringIndex, 9) }},
		{"outside a table", func(r *ring) { r.offer(8) }},
		{"outside a table", raw(descriptor{0, 8, descriptorWrite | descriptorNext, 8})},
		{"loops", raw(descriptor{0, 8, descriptorWrite | descriptorNext, 0})},
		{"loops", raw(descriptor{0, 0, descriptorNext, 0})},
		{"not in RAM", func(r *ring) { r.add(r.room(8), descriptor{ramSize - 4, 8, descriptorWrite, 0}) }},
		{"not in RAM", raw(descriptor{math.MaxUint64 - 3, 8, descriptorWrite, 0})},
		{"not in RAM", raw(descriptor{ramSize - 16, 32, descriptorIndirect, 0})},
		{"4 GiB", func(r *ring) { r.add(r.room(8), descriptor{0, math.MaxUint32, descriptorWrite, 0}) }},
		{"follows a writable", func(r *ring) { r.add(r.room(8), r.give([]byte{1})) }},
		{"points to another", func(r *ring) { r.add(r.indirect(r.indirect(r.room(8)))) }},
		{"has a successor", func(r *ring) { r.add(r.indirect(r.room(8)), r.room(8)) }},
		{"has 0 bytes", raw(descriptor{0, 0, descriptorIndirect, 0})},
		{"has 17 bytes", raw(descriptor{0, 17, descriptorIndirect, 0})},
		{"more than 512", func(r *ring) { r.add(r.indirect(slices.Repeat([]descriptor{r.room(8)}, 513)...)) }},
		{"not negotiated", func(r *ring) {
			r.features = featureVersion1
			r.initialize(8)
			r.add(r.indirect(r.room(8)))
		}},
	} {
		t.Run(c.fault, func(t *testing.T) {
			e, r := pausedEntropy(t)
			c.damage(r)
			equal(t, "pages written", r.written(), pagesOf())
			equal(t, "interrupt", r.interrupt(), interruptConfig)
			if err := e.Fault(); err == nil || !strings.Contains(err.Error(), c.fault) {
				t.Fatalf("the fault is %v", err)
			}
			must(t, e.Restore(throughJSON(t, e.Save())))
			equal(t, "status", r.get(regStatus)&statusNeedsReset, statusNeedsReset)

			r.initialize(8)
			e.Resume()
			equal(t, "bytes written after a reset", r.rings[0].call(r.room(8)), 8)
			must(t, e.Fault())
		})
	}
}

func TestBadLayoutIsRefusedFromDriverAndSnapshot(t *testing.T) {
	for name, damage := range map[string]func(*QueueState){
		"no size":              func(q *QueueState) { q.Size = 0 },
		"odd size":             func(q *QueueState) { q.Size = 6 },
		"large size":           func(q *QueueState) { q.Size = 1024 },
		"misaligned table":     func(q *QueueState) { q.Descriptors += 8 },
		"misaligned available": func(q *QueueState) { q.Available++ },
		"misaligned used":      func(q *QueueState) { q.Used += 2 },
		"table past RAM":       func(q *QueueState) { q.Descriptors = ramSize - 16 },
		"available wraps":      func(q *QueueState) { q.Available = math.MaxUint64 - 1 },
		"event past RAM":       func(q *QueueState) { q.Used = ramSize - ringEntries - 8*usedEntry },
	} {
		e, r := pausedEntropy(t)
		state := e.Save()
		damage(&state.Virtio.Queues[0])
		if e.Restore(state) == nil {
			t.Errorf("%s: restored", name)
		}
		r.negotiate()
		r.addQueue(state.Virtio.Queues[0])
		equal(t, name+": ready", r.get(regQueueReady), 0)
		equal(t, name+": status", r.get(regStatus)&statusNeedsReset, statusNeedsReset)
	}
}

func TestRefusedRestoreChangesNothing(t *testing.T) {
	e, _ := pausedEntropy(t)
	good := e.Save()
	for name, damage := range map[string]func(*VirtioState){
		"missing queue":     func(s *VirtioState) { s.Queues = s.Queues[:0] },
		"extra queue":       func(s *VirtioState) { s.Queues = append(s.Queues, QueueState{}) },
		"unknown feature":   func(s *VirtioState) { s.Features |= 1 << 40 },
		"unknown interrupt": func(s *VirtioState) { s.InterruptStatus = 4 },
	} {
		state := e.Save()
		damage(&state.Virtio)
		if e.Restore(state) == nil {
			t.Errorf("%s: restored", name)
		}
		equal(t, name, e.Save(), good)
	}
	e.Resume()
	if err := e.Restore(good); !errors.Is(err, errNotPaused) {
		t.Errorf("restoring a running device: %v", err)
	}
	e.Close()
	if err := e.Restore(good); !errors.Is(err, ErrClosed) {
		t.Errorf("restoring a closed device: %v", err)
	}
}

func TestSnapshotKeepsInterruptAndUnservedRequest(t *testing.T) {
	e, r := pausedEntropy(t)
	r.submit(r.room(8))
	r.written()
	buffer := r.room(16)
	r.submit(buffer)
	state, child := throughJSON(t, e.Save()), r.fork()

	copied := plugEntropy(child)
	must(t, copied.Restore(state))
	equal(t, "state of the copy", copied.Save(), state)
	equal(t, "restored interrupt", child.interrupt(), interruptUsed)
	equal(t, "chains used before Resume", child.rings[0].completed(), 1)
	for _, d := range []*driver{r.driver, child} {
		d.device.Resume()
		d.rings[0].next()
		_, written := d.rings[0].next()
		equal(t, "bytes written", written, 16)
	}
	if bytes.Equal(r.contents(buffer), child.contents(buffer)) {
		t.Error("source and copy got the same random bytes")
	}
}

func TestRestoreAlwaysDrivesTheLine(t *testing.T) {
	e, r := pausedEntropy(t)
	state := e.Save()
	for _, status := range []uint32{0, 1, 1, 0, 0} {
		state.Virtio.InterruptStatus = status
		r.wire.level.Store(status == 0) // as a restored interrupt controller may have it
		must(t, e.Restore(state))
		equal(t, "line", r.wire.level.Load(), status != 0)
	}
}

func TestAMirrorHasWhatEachReadReturns(t *testing.T) {
	b, r, _ := pausedBlock(t, 10*sectorSize)
	mirror := make([]byte, page)
	b.Mirror(mirror)
	check := func(when string) {
		t.Helper()
		b.Pause()
		for offset := range uint64(0x140 / mmioWidth) {
			if got, want := le.Uint32(mirror[offset*mmioWidth:]), r.get(offset*mmioWidth); got != want {
				t.Errorf("%s, register %#x is %#x and its mirror %#x", when, offset*mmioWidth, want, got)
			}
		}
		b.Resume()
	}
	check("at first")
	r.submit(r.give(make([]byte, blockHeaderSize)), r.room(sectorSize+1))
	await(t, "the interrupt", r.wire.raised)
	check("with an interrupt pending")
	b.Pause()
	pending := b.Save()
	r.set(regInterruptAck, interruptUsed)
	check("once it is acknowledged")
	r.submit(r.give([]byte{0}))
	await(t, "the interrupt of the fault", r.wire.raised)
	check("after a fault")
	r.set(regStatus, 0)
	check("after a reset")
	b.Pause()
	must(t, b.Restore(pending))
	equal(t, "the restored interrupt", le.Uint32(mirror[regInterruptStatus:]), interruptUsed)
}
