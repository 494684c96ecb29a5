package devices

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/ramify-vmm/ramify/tests/capped"
)

// fakeDisk panics on an access outside its bounds.
type fakeDisk struct {
	data     []byte
	accesses int
	cached   bool
	before   func() error
	// flushes, unless nil, gives each flush its result.
	flushes chan error
}

func (f *fakeDisk) Flush() func() error {
	if f.flushes == nil {
		return nil
	}
	return func() error { return <-f.flushes }
}

func (f *fakeDisk) Size() int64 { return int64(len(f.data)) }

func (f *fakeDisk) ReadAt(p []byte, at int64) (int, error) {
	return f.move(p, f.data[at:int(at)+len(p)])
}

func (f *fakeDisk) ReadCached(pieces [][]byte, at int64) bool {
	for i := 0; f.cached && i < len(pieces); i++ {
		at += int64(copy(pieces[i], f.data[at:int(at)+len(pieces[i])]))
	}
	return f.cached
}

func (f *fakeDisk) WritePieces(pieces [][]byte, at int64) error {
	p := slices.Concat(pieces...)
	_, err := f.move(f.data[at:int(at)+len(p)], p)
	return err
}

func (f *fakeDisk) move(to, from []byte) (int, error) {
	f.accesses++
	if f.before != nil {
		if err := f.before(); err != nil {
			return 0, err
		}
	}
	return copy(to, from), nil
}

// stall makes the first access wait for release.
func (f *fakeDisk) stall() (entered <-chan struct{}, release func()) {
	in, out := make(chan struct{}), make(chan struct{})
	f.before = func() error {
		f.before = nil
		close(in)
		<-out
		return nil
	}
	return in, func() { close(out) }
}

func plugBlock(d *driver, disk Disk) *Block {
	b := NewBlock(d.mem, d.wire.set, disk)
	d.attach(&b.transport)
	return b
}

func pausedBlock(t testing.TB, size int) (*Block, *ring, *fakeDisk) {
	d, disk := newDriver(t), &fakeDisk{data: noise(1, size)}
	b := plugBlock(d, disk)
	d.initialize(16)
	return b, d.rings[0], disk
}

func blockHeader(kind uint32, sector uint64) []byte {
	return le.AppendUint64(le.AppendUint64(nil, uint64(kind)), sector)
}

func (r *ring) request(kind uint32, sector uint64, data ...descriptor) (status byte, written int) {
	r.t.Helper()
	last := r.room(1)
	written = r.call(r.indirect(slices.Concat([]descriptor{r.give(blockHeader(kind, sector))}, data, []descriptor{last})...))
	return r.contents(last)[0], written
}

// pauseAround calls Pause, and runs during while that call is waiting.
func pauseAround(d *driver, during func()) {
	paused := background(func() bool { d.device.Pause(); return true })
	d.device.mu.Lock()
	for d.device.resumed {
		d.device.changed.Wait()
	}
	d.device.mu.Unlock()
	select {
	case <-paused:
		during()
		d.t.Fatal("Pause returned with work in flight")
	default:
	}
	during()
	await(d.t, "Pause", paused)
}

func TestBlockDescribesItself(t *testing.T) {
	b, r, _ := pausedBlock(t, 10*sectorSize+100)
	b.Resume()
	equal(t, "features", r.get(regDeviceFeatures), 3<<28|3<<13|1<<9|0b110)
	equal(t, "configuration", []uint32{r.get(0x100), r.get(0x104), r.get(0x108), r.get(0x10c), r.get(0x110)}, []uint32{10, 0, 8192, 510, 0})
	id := r.room(blockIDSize)
	r.request(blockGetID, 0, id)
	equal(t, "ID", string(bytes.TrimRight(r.contents(id), "\x00")), "ramify")
}

func TestBlockMovesItsLargestRequestInFewAccesses(t *testing.T) {
	capped.Guard(t)
	b, r, disk := pausedBlock(t, maxBlockRequest+3*sectorSize)
	b.Resume()
	data := noise(2, maxBlockRequest)
	want := slices.Concat(disk.data[:3*sectorSize], data)
	var from, to []descriptor
	for segment := range slices.Chunk(data, maxSegmentSize) {
		from, to = append(from, r.give(segment)), append(to, r.room(len(segment)))
	}
	status, written := r.request(blockWrite, 3, from...)
	equal(t, "write", []int{int(status), written}, []int{blockOK, 1})
	status, written = r.request(blockRead, 3, to...)
	equal(t, "read", []int{int(status), written}, []int{blockOK, len(data) + 1})
	b.Pause()
	sameBytes(t, "disk", disk.data, want)
	sameBytes(t, "data read", r.contents(to...), data)
	equal(t, "disk accesses", disk.accesses, 32)
}

func TestBlockAcceptsAnyFraming(t *testing.T) {
	b, r, _ := pausedBlock(t, page)
	b.Resume()
	data := noise(2, sectorSize)
	write := slices.Concat(blockHeader(blockWrite, 1), data)
	r.call(r.give(write[:5]), r.give(nil), r.give(write[5:100]), r.give(write[100:]), r.room(1))
	first, rest := r.room(7), r.room(sectorSize-7+1)
	r.call(r.give(blockHeader(blockRead, 1)), first, rest)
	sameBytes(t, "data and status", r.contents(first, rest), append(data, blockOK))
}

func TestBadBlockRequestFailsAlone(t *testing.T) {
	capped.Guard(t)
	const sectors = 2 * maxBlockRequest / sectorSize
	b, r, disk := pausedBlock(t, sectors*sectorSize)
	b.Resume()
	for name, c := range map[string]struct {
		kind   uint32
		sector uint64
		data   descriptor
		want   byte
	}{
		"across the end":   {blockRead, sectors - 1, r.room(2 * sectorSize), blockIOError},
		"past the end":     {blockWrite, sectors + 1, r.give(make([]byte, sectorSize)), blockIOError},
		"offset overflows": {blockRead, 1 << 55, r.room(sectorSize), blockIOError},
		"end overflows":    {blockRead, math.MaxUint64, r.room(sectorSize), blockIOError},
		"part of a sector": {blockWrite, 0, r.give(make([]byte, 100)), blockIOError},
		"too large":        {blockRead, 0, r.room(maxBlockRequest + sectorSize), blockIOError},
		"unknown":          {99, 0, r.room(0), blockUnsupported},
	} {
		status, _ := r.request(c.kind, c.sector, c.data)
		equal(t, name, status, c.want)
	}
	b.Pause()
	equal(t, "disk accesses", disk.accesses, 0)

	disk.before = func() error { return errors.New("no space left") }
	b.Resume()
	status, _ := r.request(blockRead, 0, r.room(sectorSize))
	equal(t, "failed read", status, blockIOError)
	status, _ = r.request(blockWrite, 0, r.give(make([]byte, sectorSize)))
	equal(t, "failed write", status, blockIOError)
	b.Pause()

	disk.before = nil
	b.Resume()
	status, _ = r.request(blockRead, sectors-1, r.room(sectorSize))
	equal(t, "the next read", status, blockOK)
}

func TestBlockRequestWithoutHeaderOrStatusBreaksTheRing(t *testing.T) {
	for _, c := range []struct{ header, status int }{{blockHeaderSize - 1, 1}, {blockHeaderSize, 0}} {
		_, r, _ := pausedBlock(t, page)
		r.submit(r.give(make([]byte, c.header)), r.room(c.status))
		equal(t, "pages written", r.written(), pagesOf())
		equal(t, "interrupt", r.interrupt(), interruptConfig)
	}
}

func TestBlockMarksPagesAfterTheDiskHasAnswered(t *testing.T) {
	_, r, disk := pausedBlock(t, 2*page)
	view := r.mem.Shadow().NewView()
	disk.before = func() error {
		view.Take() // a snapshot passes by while the request is in flight
		return nil
	}
	data, status := r.room(2*page), r.room(1)
	r.submit(r.give(blockHeader(blockRead, 0)), data, status)
	want := pagesOf(data.gpa, data.gpa+page, status.gpa, r.Used)
	equal(t, "pages written", r.written(), want)
	marked := view.Take()
	for number := range want {
		equal(t, "marked after the snapshot", marked.Has(int(number)), true)
	}
}

func TestBlockReadsWhatIsCachedInPlaceAndMarksIt(t *testing.T) {
	_, r, disk := pausedBlock(t, 2*page)
	disk.cached = true
	first, rest, status := r.room(page), r.room(page), r.room(1)
	r.submit(r.give(blockHeader(blockRead, 0)), first, rest, status)
	equal(t, "pages written", r.written(), pagesOf(first.gpa, rest.gpa, status.gpa, r.Used))
	sameBytes(t, "data", r.contents(first, rest), disk.data)
	equal(t, "slow accesses", disk.accesses, 0)
}

func TestBlockPauseFinishesOneRequestAndACopyDoesTheRest(t *testing.T) {
	b, r, disk := pausedBlock(t, page)
	entered, release := disk.stall()
	first, second := r.room(sectorSize+1), r.room(sectorSize+1)
	r.add(r.give(blockHeader(blockRead, 0)), first)
	r.add(r.give(blockHeader(blockRead, 1)), second)
	b.Resume()
	await(t, "the disk", entered)
	pauseAround(r.driver, func() {
		equal(t, "a register during I/O", r.get(regDeviceID), blockDeviceID)
		release()
	})
	state := throughJSON(t, b.Save())
	equal(t, "chains used", r.completed(), 1)
	equal(t, "saved interrupt", state.Virtio.InterruptStatus, interruptUsed)

	child := r.fork()
	copied := plugBlock(child, disk)
	must(t, copied.Restore(state))
	copied.Resume()
	child.rings[0].next()
	child.rings[0].next()
	copied.Pause()
	sameBytes(t, "second read", child.contents(second)[:sectorSize], disk.data[sectorSize:2*sectorSize])
	equal(t, "disk accesses", disk.accesses, 2)
	equal(t, "chains used in the paused source", r.completed(), 1)
}

func TestWithdrawnQueueGetsNoLateWrite(t *testing.T) {
	for _, register := range []uint64{regStatus, regQueueReady} {
		b, r, disk := pausedBlock(t, page)
		entered, release := disk.stall()
		r.add(r.give(blockHeader(blockRead, 0)), r.room(sectorSize+1))
		b.Resume()
		await(t, "the disk", entered)
		r.set(register, 0)
		view := r.mem.Shadow().NewView()
		release()
		b.Pause()
		equal(t, "pages written", view.Take().Count(), 0)
		equal(t, "interrupts", r.wire.raises.Load(), 0)
		must(t, b.Fault())
	}
}
