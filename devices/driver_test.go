package devices

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/ramify-vmm/ramify/dirtylog"
)

const (
	page        = dirtylog.PageSize
	ramSize     = 16 << 20
	heapBase    = 32 * page // above the rings of three queues
	testTimeout = time.Minute

	allFeatures = featureVersion1 | featureIndirect | featureEventIndex
	statusFound = 3 // ACKNOWLEDGE and DRIVER
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func sameBytes(t testing.TB, what string, got, want []byte) {
	t.Helper()
	if !bytes.Equal(got, want) {
		t.Fatalf("%s: the %d bytes are not the %d expected", what, len(got), len(want))
	}
}

func await[T any](t testing.TB, what string, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(testTimeout):
		t.Fatalf("gave up waiting for %s", what)
		panic("unreachable")
	}
}

func background[T any](do func() T) <-chan T {
	c := make(chan T, 1)
	go func() { c <- do() }()
	return c
}

func noise(seed byte, n int) []byte {
	p := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(p)
	return p
}

func throughJSON[S any](t testing.TB, state S) (decoded S) {
	t.Helper()
	text, err := json.Marshal(state)
	must(t, err)
	must(t, json.Unmarshal(text, &decoded))
	equal(t, "state after JSON", decoded, state)
	return decoded
}

func newMemory(t testing.TB, size int64) *dirtylog.Memory {
	t.Helper()
	mem, err := dirtylog.NewMemory(size)
	must(t, err)
	t.Cleanup(func() { must(t, mem.Close()) })
	return mem
}

// wire is the far end of a Line.
type wire struct {
	level         atomic.Bool
	calls, raises atomic.Int32
	raised        chan struct{}
}

func newWire() *wire { return &wire{raised: make(chan struct{}, 1)} }

func (w *wire) set(level bool) {
	w.calls.Add(1)
	if w.level.Swap(level) || !level {
		return
	}
	w.raises.Add(1)
	select {
	case w.raised <- struct{}{}:
	default:
	}
}

// driver plays a guest's virtio driver. Like a real one it notifies only when
// asked to and learns of work only by interrupt, so a lost event hangs a test.
type driver struct {
	t        testing.TB
	mem      *dirtylog.Memory
	wire     *wire
	device   *transport
	features uint64
	rings    []*ring
	heap     uint64
	kicks    int
}

func newDriver(t testing.TB) *driver {
	return &driver{t: t, mem: newMemory(t, ramSize), wire: newWire(), features: allFeatures, heap: heapBase}
}

func (d *driver) attach(device *transport) {
	d.device = device
	d.t.Cleanup(device.Close)
}

// fork returns the same driver in a copy of the machine, which has no device yet.
func (d *driver) fork() *driver {
	child := newDriver(d.t)
	child.features, child.heap = d.features, d.heap
	child.poke(0, d.peek(0, int(d.heap)))
	for _, r := range d.rings {
		copied := *r
		copied.driver = child
		child.rings = append(child.rings, &copied)
	}
	return child
}

func (d *driver) get(offset uint64) uint32 {
	var p [4]byte
	d.device.Read(offset, p[:])
	return le.Uint32(p[:])
}

func (d *driver) set(offset uint64, value uint32) {
	d.device.Write(offset, le.AppendUint32(nil, value))
}

func (d *driver) negotiate() {
	d.set(regStatus, 0)
	d.set(regStatus, statusFound)
	for half := range uint32(2) {
		d.set(regDriverFeatureSelect, half)
		d.set(regDriverFeatures, uint32(d.features>>(32*half)))
	}
	d.set(regStatus, statusFound|statusFeaturesOK)
	d.rings = nil
}

// layout gives each part of a queue pages of its own.
func layout(index int, size uint32) QueueState {
	base := uint64(index+1) * 8 * page
	return QueueState{Size: size, Descriptors: base, Available: base + 2*page, Used: base + 3*page}
}

func (d *driver) addQueue(q QueueState) {
	d.poke(layout(len(d.rings), 0).Descriptors, make([]byte, 8*page))
	d.set(regQueueSelect, uint32(len(d.rings)))
	d.set(regQueueSize, q.Size)
	for offset, gpa := range map[uint64]uint64{regDescriptorsLow: q.Descriptors, regAvailableLow: q.Available, regUsedLow: q.Used} {
		d.set(offset, uint32(gpa))
		d.set(offset+4, uint32(gpa>>32))
	}
	d.set(regQueueReady, 1)
	d.rings = append(d.rings, &ring{driver: d, QueueState: q, index: uint32(len(d.rings))})
}

func (d *driver) ready() { d.set(regStatus, statusFound|statusFeaturesOK|statusDriverOK) }

func (d *driver) initialize(size uint32) {
	d.negotiate()
	for i := range d.device.queues {
		d.addQueue(layout(i, size))
	}
	d.ready()
}

// settle makes a running device do a whole batch, for tests that show that something does not happen.
func (d *driver) settle() {
	t := d.device
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.busy {
		t.changed.Wait()
	}
	if t.running() {
		t.wake()
		t.changed.Wait()
	}
}

// interrupt waits for the line, acknowledges, and returns the interrupt status.
func (d *driver) interrupt() uint32 {
	d.t.Helper()
	for pulsed := false; !pulsed && (d.device.edge || !d.wire.level.Load()); pulsed = d.device.edge {
		await(d.t, "an interrupt", d.wire.raised)
	}
	status := d.get(regInterruptStatus)
	d.set(regInterruptAck, status)
	return status
}

func (d *driver) poke(gpa uint64, p []byte) { must(d.t, d.mem.Write(gpa, p)) }

func (d *driver) peek(gpa uint64, n int) []byte {
	p := make([]byte, n)
	must(d.t, d.mem.Read(gpa, p))
	return p
}

func (d *driver) load(gpa uint64) uint16 {
	value, err := d.mem.Load16(gpa)
	must(d.t, err)
	return value
}

func (d *driver) store(gpa uint64, value uint16) { must(d.t, d.mem.Store16(gpa, value)) }

// give returns a readable descriptor for a copy of p, on pages of its own.
func (d *driver) give(p []byte) descriptor {
	gpa := d.heap
	d.heap += uint64(len(p)/page+1) * page
	d.poke(gpa, p)
	return descriptor{gpa: gpa, size: uint32(len(p))}
}

// room returns a writable descriptor, filled with bytes that are no valid status.
func (d *driver) room(n int) descriptor {
	desc := d.give(bytes.Repeat([]byte{0xee}, n))
	desc.flags = descriptorWrite
	return desc
}

func (d *driver) contents(descs ...descriptor) (p []byte) {
	for _, desc := range descs {
		p = append(p, d.peek(desc.gpa, int(desc.size))...)
	}
	return p
}

func encodeTable(descs ...descriptor) (p []byte) {
	for _, d := range descs {
		p = le.AppendUint16(le.AppendUint16(le.AppendUint32(le.AppendUint64(p, d.gpa), d.size), d.flags), d.next)
	}
	return p
}

func (d *driver) indirect(descs ...descriptor) descriptor {
	for i := range len(descs) - 1 {
		descs[i].flags |= descriptorNext
		descs[i].next = uint16(i + 1)
	}
	desc := d.give(encodeTable(descs...))
	desc.flags = descriptorIndirect
	return desc
}

// written resumes the paused device for one batch, fails unless every page that
// changed is marked, and returns those pages.
func (d *driver) written() map[uint64]bool {
	d.t.Helper()
	before, view := d.peek(0, int(d.heap)), d.mem.Shadow().NewView()
	defer view.Close()
	d.device.Resume()
	d.settle()
	d.device.Pause()
	after, marked, changed := d.peek(0, int(d.heap)), view.Take(), map[uint64]bool{}
	for at := 0; at < len(before); at += page {
		if !bytes.Equal(before[at:at+page], after[at:at+page]) {
			changed[uint64(at/page)] = true
			if !marked.Has(at / page) {
				d.t.Errorf("the page at %#x changed and is not marked", at)
			}
		}
	}
	return changed
}

func pagesOf(gpas ...uint64) map[uint64]bool {
	pages := map[uint64]bool{}
	for _, gpa := range gpas {
		pages[gpa/page] = true
	}
	return pages
}

// ring is the driver's end of a queue. Descriptors are reused in a circle.
type ring struct {
	*driver
	QueueState
	index                 uint32
	free                  uint16
	offered, kicked, seen uint16
}

// add makes a chain available without a notification.
func (r *ring) add(descs ...descriptor) {
	head := r.free
	for i, d := range descs {
		at := r.free
		r.free = (r.free + 1) % uint16(r.Size)
		if i < len(descs)-1 {
			d.flags, d.next = d.flags|descriptorNext, r.free
		}
		r.poke(r.Descriptors+16*uint64(at), encodeTable(d))
	}
	r.offer(head)
}

func (r *ring) offer(head uint16) {
	r.store(r.Available+4+2*uint64(r.offered%uint16(r.Size)), head)
	r.offered++
	r.store(r.Available+2, r.offered)
}

func (r *ring) kick() {
	added := r.offered - r.kicked
	r.kicked = r.offered
	if r.features&featureEventIndex == 0 || r.offered-r.load(r.Used+4+8*uint64(r.Size))-1 < added {
		r.kicks++
		r.set(regQueueNotify, r.index)
	}
}

func (r *ring) submit(descs ...descriptor) {
	r.add(descs...)
	r.kick()
}

func (r *ring) completed() int { return int(r.load(r.Used+2) - r.seen) }

// next waits for a used chain and returns its head and the bytes written.
func (r *ring) next() (head, written int) {
	r.t.Helper()
	for r.store(r.Available+4+2*uint64(r.Size), r.seen); r.completed() == 0; {
		if r.interrupt()&interruptConfig != 0 {
			r.t.Fatal(r.device.Fault())
		}
	}
	entry := r.peek(r.Used+4+8*uint64(r.seen%uint16(r.Size)), 8)
	r.seen++
	return int(le.Uint32(entry)), int(le.Uint32(entry[4:]))
}

func (r *ring) call(descs ...descriptor) (written int) {
	r.t.Helper()
	want := int(r.free)
	r.submit(descs...)
	head, written := r.next()
	if head != want {
		r.t.Fatalf("chain %d was used, want %d", head, want)
	}
	return written
}
