package devices

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/ramify-vmm/ramify/dirtylog"
)

const (
	vsockDeviceID = 19

	// The third queue, for events, is never used. A transport-reset event would
	// race with the first new connection; resets in the receive queue cannot.
	vsockReceiveQueue  = 0
	vsockTransmitQueue = 1
	vsockQueues        = 3

	maxConnections = 1024
	// maxPortPairs bounds the open connections and the resets owed together,
	// since a restore turns the former into the latter.
	maxPortPairs = 4 * maxConnections

	// Host ports lie far above those to which a guest connects. The port with all
	// bits set means "any".
	firstHostPort = 1 << 30
	lastHostPort  = math.MaxUint32 - 1
)

var (
	// ErrRefused means that nothing in the guest listens on the port.
	ErrRefused = errors.New("connection refused by the guest")
	// ErrReset means that the guest broke a connection, or that a restore did.
	ErrReset = errors.New("connection reset")
	// ErrClosed means that the connection, its direction or its device was closed.
	ErrClosed = errors.New("use of a closed connection or device")
)

// VsockPorts identifies a connection.
type VsockPorts struct {
	Host  uint32 `json:"host"`
	Guest uint32 `json:"guest"`
}

// VsockState is the state of a [Vsock].
type VsockState struct {
	Virtio VirtioState `json:"virtio"`
	// NextPort keeps new connections apart from those that the guest remembers.
	NextPort uint32 `json:"next_port"`
	// Connections lists every socket on which the guest may be waiting for the
	// host: those open, half opened or half closed, and those owed a reset.
	Connections []VsockPorts `json:"connections,omitempty"`
}

// Vsock is a virtio socket device with stream sockets, which the host opens
// with Dial. The guest's CID is 3. It is a [Device].
type Vsock struct {
	transport
	onConnect func(port uint32)

	streams   map[VsockPorts]*stream // guarded by mu
	sendQueue []*stream              // guarded by mu; streams with a packet to send, served in turn
	resets    []VsockPorts           // guarded by mu; owed to the guest, and sent before all else
	nextPort  uint32                 // guarded by mu
}

// NewVsock returns a paused socket device.
//
// A guest's connect to the host is refused, and calls onConnect, if that is not nil,
// with the port. Pause waits for onConnect, so a snapshot holds either a connect
// that has been reported or one that will be after the restore. Hence onConnect must
// return promptly and must not call the device's methods.
func NewVsock(mem *dirtylog.Memory, line Line, onConnect func(port uint32)) *Vsock {
	v := &Vsock{onConnect: onConnect, streams: map[VsockPorts]*stream{}, nextPort: firstHostPort}
	v.start(mem, line, model{
		name:   "vsock",
		id:     vsockDeviceID,
		queues: vsockQueues,
		serve:  v.exchange,
		config: func() []byte { return le.AppendUint64(nil, guestCID) },
		halt:   v.breakAll,
	})
	return v
}

// Save returns the state of the paused device. Its connections go on after Resume.
func (v *Vsock) Save() VsockState {
	v.mu.Lock()
	defer v.mu.Unlock()
	connections := append([]VsockPorts(nil), v.resets...)
	for ports := range v.streams {
		connections = append(connections, ports)
	}
	slices.SortFunc(connections, func(a, b VsockPorts) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.Guest, b.Guest))
	})
	return VsockState{Virtio: v.save(), NextPort: v.nextPort, Connections: connections}
}

// Restore loads a state into the paused device and sets the line to match. The
// device's present connections end with [ErrReset], and after Resume the guest
// gets a reset for each saved one.
func (v *Vsock) Restore(state VsockState) error {
	if n := len(state.Connections); n > maxPortPairs {
		return fmt.Errorf("restore the vsock device: %d connections exceed the limit of %d", n, maxPortPairs)
	}
	if state.NextPort < firstHostPort || state.NextPort > lastHostPort {
		return fmt.Errorf("restore the vsock device: %d is not a host port", state.NextPort)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if err := v.restore(state.Virtio); err != nil {
		return err
	}
	v.resets, v.nextPort = slices.Clone(state.Connections), state.NextPort
	return nil
}

// Dial connects to a port of the guest. It waits, for as long as ctx allows,
// until the device is resumed, its driver is ready and the guest has responded.
// If nothing listens there, the error is [ErrRefused].
func (v *Vsock) Dial(ctx context.Context, port uint32) (Conn, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	s, err := v.connect(ctx, port)
	if err != nil {
		return nil, fmt.Errorf("connect to the guest's port %d: %w", port, err)
	}
	return s, nil
}

func (v *Vsock) connect(ctx context.Context, port uint32) (*stream, error) {
	s := &stream{device: v}
	s.changed.L = &v.mu
	stop := context.AfterFunc(ctx, func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.changed.Broadcast()
		s.changed.Broadcast()
	})
	defer stop()

	if err := v.awaitDriver(ctx); err != nil {
		return nil, err
	}
	if len(v.streams) >= maxConnections {
		return nil, fmt.Errorf("%d connections are open already; close some", maxConnections)
	}
	s.ports = v.freePorts(port)
	v.streams[s.ports] = s
	s.flush()

	for s.phase != established {
		if s.err != nil {
			return nil, s.err
		}
		if err := ctx.Err(); err != nil {
			s.abort(err)
			return nil, err
		}
		s.changed.Wait()
	}
	return s, nil
}

func (v *Vsock) awaitDriver(ctx context.Context) error {
	for {
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case v.closed:
			return ErrClosed
		case v.fault != nil && v.resumed: // while paused, a restore may yet fix it
			return v.fault
		case v.running() && len(v.resets) < maxConnections:
			return nil
		}
		v.changed.Wait()
	}
}

func (v *Vsock) freePorts(guest uint32) VsockPorts {
	for {
		ports := VsockPorts{Host: v.nextPort, Guest: guest}
		if v.nextPort++; v.nextPort > lastHostPort {
			v.nextPort = firstHostPort
		}
		if v.streams[ports] == nil && !slices.Contains(v.resets, ports) {
			return ports
		}
	}
}

func (v *Vsock) breakAll(cause error) {
	for _, s := range v.streams {
		s.end(cause)
	}
	v.resets = nil
}

func (v *Vsock) oweReset(ports VsockPorts) {
	if !slices.Contains(v.resets, ports) {
		v.resets = append(v.resets, ports)
	}
}

// exchange takes the guest's packets first, so that the replies share their interrupt.
func (v *Vsock) exchange() error {
	if err := v.drain(&v.queue[vsockTransmitQueue], v.canReply, v.consume); err != nil {
		return err
	}
	return v.deliver()
}

// canReply holds back a guest that provokes resets and takes none. Each packet
// costs at most one.
func (v *Vsock) canReply() bool { return len(v.streams)+len(v.resets) < maxPortPairs }

// deliver asks for a receive buffer only when it has a packet for it, so a
// driver that refills an idle queue need not notify the device.
func (v *Vsock) deliver() error {
	heldBack := !v.canReply()
	err := v.drain(&v.queue[vsockReceiveQueue], v.hasPacket, v.produce)
	if heldBack && v.canReply() {
		v.wake()
	}
	return err
}

func (v *Vsock) hasPacket() bool {
	// A stream can lose its reason to send while it waits, as when its credit shrinks.
	for len(v.sendQueue) > 0 && v.sendQueue[0].nextOp() == 0 {
		v.takeTurn()
	}
	return len(v.resets)+len(v.sendQueue) > 0
}

func (v *Vsock) takeTurn() *stream {
	s := v.sendQueue[0]
	v.sendQueue, s.queued = slices.Delete(v.sendQueue, 0, 1), false
	return s
}

func (v *Vsock) produce(c *chain) (int, error) {
	if c.writable.size <= packetHeaderSize {
		return 0, fmt.Errorf("a receive buffer of %d bytes has no room for data", c.writable.size)
	}
	if len(v.resets) > 0 {
		ports := v.resets[0]
		v.resets = v.resets[1:]
		return writePacket(&c.writable, packetTo(ports, opReset), nil)
	}
	s := v.takeTurn()
	defer s.enqueue()
	return s.send(&c.writable)
}

func (v *Vsock) consume(c *chain) (int, error) {
	var header [packetHeaderSize]byte
	if err := c.readable.readAt(header[:], 0); err != nil {
		return 0, err
	}
	p := decodePacket(&header)
	if p.sourceCID != guestCID || p.destinationCID != hostCID {
		return 0, nil
	}
	ports := VsockPorts{Host: p.destinationPort, Guest: p.sourcePort}
	if s := v.streams[ports]; s != nil {
		return 0, s.receive(p, &c.readable)
	}
	if p.op == opRequest && p.socketType == socketStream && v.onConnect != nil {
		if err := v.unlocked(&v.queue[vsockTransmitQueue], func() { v.onConnect(ports.Host) }); err != nil {
			return 0, err
		}
	}
	if p.op != opReset {
		v.oweReset(ports)
	}
	return 0, nil
}
