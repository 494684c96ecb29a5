package devices

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"

	"github.com/ramify-vmm/ramify/dirtylog"
)

// Device status (virtio 2.1).
const (
	statusDriverOK   = 0x04
	statusFeaturesOK = 0x08
	statusNeedsReset = 0x40
	statusFailed     = 0x80
)

// Features that every device offers (virtio 6).
const (
	featureIndirect   = 1 << 28
	featureEventIndex = 1 << 29
	featureVersion1   = 1 << 32
)

// Interrupt status (virtio 4.2.2).
const (
	interruptUsed   = 1
	interruptConfig = 2
)

var (
	le = binary.LittleEndian

	errNotPaused = errors.New("it is not paused")
	// errWithdrawn abandons a request whose queue was reset while the lock was released.
	errWithdrawn = errors.New("the driver withdrew the queue")
)

// model is what sets one kind of virtio device apart. The transport calls its
// functions with the lock held.
type model struct {
	name     string
	id       uint32
	features uint64
	queues   int
	// queueSize is the most descriptors in each. The default is half of maxQueueSize.
	queueSize uint32
	// edge says that its line is edge-triggered. It is then pulsed for each interrupt, acknowledged or not.
	edge bool

	// serve does one bounded batch of work. An error means a broken driver.
	serve func() error
	// config, if set, returns the configuration space.
	config func() []byte
	// configure, if set, takes a word that the driver writes there.
	configure func(offset uint64, value uint32)
	// halt, if set, drops whatever the device holds for a driver that is gone.
	halt func(cause error)
	// between, if set, is called after each batch without the lock, and reports whether another
	// should follow. It may take any time: neither Pause nor Close waits for it.
	between func() bool
}

// VirtioState is the state of a virtio-mmio transport and its queues. The zero
// value is that of a device which no driver has touched, as in a snapshot that is
// older than the device.
type VirtioState struct {
	Status              uint8        `json:"status"`
	InterruptStatus     uint32       `json:"interrupt_status"`
	Features            uint64       `json:"features"` // as the driver wrote them
	DeviceFeatureSelect uint32       `json:"device_feature_select"`
	DriverFeatureSelect uint32       `json:"driver_feature_select"`
	QueueSelect         uint32       `json:"queue_select"`
	Queues              []QueueState `json:"queues"`
}

// transport is the part that all virtio devices share: the registers, the
// queues, and the goroutine that serves them.
//
// One lock guards a whole device. It is held for every write to guest memory
// and released around anything slow (see unlocked), so a driver's reset takes
// effect at once and yet never waits for I/O.
type transport struct {
	model
	wakeup wakeup
	worker sync.WaitGroup

	mu      sync.Mutex
	changed sync.Cond    // on mu; signalled after each batch and each change of life cycle
	regs    VirtioState  // guarded by mu; Queues is unused, as each queue holds its own
	queue   []queue      // elements guarded by mu
	pin     pin          // guarded by mu
	fault   error        // guarded by mu; set while the status has statusNeedsReset
	faults  chan<- error // guarded by mu; nil once it has been sent to
	mirror  []byte       // guarded by mu; may be nil
	resumed bool         // guarded by mu
	busy    bool         // guarded by mu; the worker is within a batch
	closed  bool         // guarded by mu
}

func (t *transport) start(mem *dirtylog.Memory, line Line, m model) {
	t.model = m
	t.features |= featureVersion1 | featureIndirect | featureEventIndex
	t.queueSize = cmp.Or(t.queueSize, maxQueueSize/2)
	t.wakeup.channel = make(chan struct{}, 1)
	t.changed.L = &t.mu
	t.pin.line = line
	t.queue = make([]queue, m.queues)
	for i := range t.queue {
		t.queue[i].mem = mem
	}
	t.worker.Go(func() {
		defer t.wakeup.close()
		for t.wakeup.wait(); t.work(); {
			if t.between == nil || !t.between() {
				t.wakeup.wait()
			}
		}
	})
}

// Pause waits for the work in flight and starts no more. Registers go on working.
func (t *transport) Pause() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.resumed = false
	t.changed.Broadcast()
	for t.busy && !t.resumed {
		t.changed.Wait()
	}
}

// Resume polls every ready queue, which stands in for the notifications that
// came during the pause or before the snapshot.
func (t *transport) Resume() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.resumed = !t.closed; t.running() {
		t.wake()
	}
	t.changed.Broadcast()
}

// Close stops the device for good and waits for the work in flight.
func (t *transport) Close() {
	t.mu.Lock()
	t.closed, t.resumed, t.mirror = true, false, nil
	t.pin.disconnect()
	t.drop(ErrClosed)
	t.wake()
	for t.busy {
		t.changed.Wait()
	}
	t.mu.Unlock()
	if t.between == nil {
		t.worker.Wait()
	}
}

// Fault says what the driver did wrong if the device needs a reset, and is nil otherwise.
func (t *transport) Fault() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.fault
}

// NotifyFault sends the device's next fault to c, which must have room for it. Later
// ones are not sent, since a guest can reset the device and break it without end.
func (t *transport) NotifyFault(c chan<- error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.faults = c
}

func (t *transport) setFault(fault error) {
	t.fault = fault
	select {
	case t.faults <- fault:
		t.faults = nil
	default:
	}
}

func (t *transport) wake() { t.wakeup.send() }

// running reports whether the device may take up new work.
func (t *transport) running() bool {
	const driving = statusFeaturesOK | statusDriverOK
	return t.resumed && t.regs.Status&(driving|statusNeedsReset|statusFailed) == driving
}

func (t *transport) work() (open bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.running() {
		t.busy = true
		t.finish(t.serve())
		t.busy = false
		t.changed.Broadcast()
	}
	return !t.closed
}

// finish ends a batch with at most one interrupt. It runs before Pause returns,
// so an interrupt that is owed is always in the saved interrupt status.
func (t *transport) finish(err error) {
	if errors.Is(err, errWithdrawn) {
		err = nil
	}
	anyDue := false
	for i := range t.queue {
		due, ringErr := t.queue[i].interruptDue(t.regs.Features)
		if anyDue = anyDue || due; due {
			t.regs.InterruptStatus |= interruptUsed
		}
		err = errors.Join(err, ringErr)
	}
	if err != nil {
		t.fail(err)
	}
	t.interrupt(anyDue || err != nil)
}

// interrupt follows each change of the interrupt status. The line rises only once the guest can read why.
func (t *transport) interrupt(fresh bool) {
	if t.mirror != nil {
		le.PutUint32(t.mirror[regInterruptStatus:], t.regs.InterruptStatus)
	}
	if t.pin.set(t.regs.InterruptStatus != 0 && (fresh || !t.edge)); t.edge {
		t.pin.set(false)
	}
}

// A batch holds the lock, for which Pause and the vCPUs wait. It ends once it has
// looked at this many chains of a queue, or written this many bytes.
const (
	batchChains = 256
	batchBytes  = 4 << 20
)

// drain hands one batch of q's chains to handle, which returns how many bytes it
// wrote, for as long as wanted holds.
func (t *transport) drain(q *queue, wanted func() bool, handle func(*chain) (int, error)) error {
	for chains, bytes := 0, 0; chains < batchChains && bytes < batchBytes; chains++ {
		if !t.running() || !q.Ready || !wanted() || q.throttle.holds() {
			return nil
		}
		c, err := q.front(t.regs.Features)
		if c == nil {
			return err
		}
		written, err := handle(c)
		if err != nil {
			return err
		}
		if err := q.complete(c, written); err != nil {
			return err
		}
		q.throttle.charge(c.readable.size + written)
		bytes += written
	}
	t.wake()
	return nil
}

func always() bool { return true }

// unlocked runs slow, which must not write guest memory, without the lock. After
// errWithdrawn the current chain is no longer the device's. Only the worker may
// call it, because Pause waits for nobody else.
func (t *transport) unlocked(q *queue, slow func()) error {
	epoch := q.epoch
	t.mu.Unlock()
	slow()
	t.mu.Lock()
	if q.epoch != epoch {
		return errWithdrawn
	}
	return nil
}

// fail stops the device until the driver resets it (virtio 2.1.2).
func (t *transport) fail(cause error) {
	if t.fault != nil {
		return
	}
	t.setFault(fmt.Errorf("the guest's %s driver broke the device: %w", t.name, cause))
	t.regs.Status |= statusNeedsReset
	if t.regs.Status&statusDriverOK != 0 {
		t.regs.InterruptStatus |= interruptConfig
	}
	t.mirrorAll()
	t.drop(t.fault)
}

func (t *transport) drop(cause error) {
	if t.halt != nil {
		t.halt(cause)
	}
	t.changed.Broadcast()
}

func (t *transport) reset() {
	t.regs, t.fault = VirtioState{}, nil
	for i := range t.queue {
		t.queue[i].load(QueueState{})
	}
	t.drop(ErrReset)
}

func (t *transport) acceptable(features uint64) bool {
	return features&^t.features == 0 && features&featureVersion1 != 0
}

func (t *transport) save() VirtioState {
	state := t.regs
	state.Queues = make([]QueueState, len(t.queue))
	for i := range t.queue {
		state.Queues[i] = t.queue[i].QueueState
	}
	return state
}

// restore reads no guest memory, so the rings may be loaded before or after it.
func (t *transport) restore(state VirtioState) error {
	if err := t.check(state); err != nil {
		return fmt.Errorf("restore the %s device: %w", t.name, err)
	}
	t.reset()
	for i, saved := range state.Queues {
		t.queue[i].load(saved)
	}
	t.regs = state
	t.regs.Queues = nil
	if state.Status&statusNeedsReset != 0 {
		t.setFault(fmt.Errorf("the guest's %s driver broke the device before the snapshot", t.name))
	}
	t.mirrorAll()
	t.pin.force(state.InterruptStatus != 0 && !t.edge) // an edge is in the saved controllers
	return nil
}

// check admits the states that a driver can bring about through the registers.
func (t *transport) check(state VirtioState) error {
	switch {
	case t.closed:
		return ErrClosed
	case t.resumed || t.busy:
		return errNotPaused
	case state.Queues != nil && len(state.Queues) != len(t.queue):
		return fmt.Errorf("the state has %d queues, not %d", len(state.Queues), len(t.queue))
	case state.InterruptStatus&^(interruptUsed|interruptConfig) != 0:
		return fmt.Errorf("unknown interrupt status %#x", state.InterruptStatus)
	case state.Status&statusFeaturesOK != 0 && !t.acceptable(state.Features):
		return fmt.Errorf("the driver uses features %#x, but the device offers %#x", state.Features, t.features)
	}
	for i, saved := range state.Queues {
		if !saved.Ready {
			continue
		}
		if err := saved.check(t.queue[i].mem); err != nil {
			return fmt.Errorf("queue %d: %w", i, err)
		}
	}
	return nil
}
