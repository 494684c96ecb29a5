package devices

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"sync"
)

// streamWindow bounds what a connection buffers in each direction.
const streamWindow = 256 << 10

// Conn is the host's end of a connection to the guest. While the device is
// paused, reads and writes use its buffers and then wait.
//
// Read returns all that has arrived, and only then [io.EOF] or the reason why
// the connection broke. Close ends blocked calls with [ErrClosed] and does not
// wait: what was written before it is still delivered.
type Conn interface {
	io.ReadWriteCloser
	// CloseWrite gives the guest an end of file after what has been written.
	CloseWrite() error
}

type phase int

const (
	unannounced phase = iota
	requested
	established
)

// stream implements Conn. Its counters wrap, as the protocol's do (virtio 5.10.6.3).
type stream struct {
	device  *Vsock
	ports   VsockPorts
	writing sync.Mutex // keeps each Write in one piece; taken before device.mu

	// The device's mu guards everything below.
	changed sync.Cond
	phase   phase
	err     error // why the device forgot the stream; nil until then
	queued  bool  // it is in the device's sendQueue

	in            bytes.Buffer
	consumed      uint32 // bytes that the host has read
	advertised    uint32 // consumed, as the guest last heard it
	creditAsked   bool
	out           bytes.Buffer
	sent          uint32
	guestWindow   uint32
	guestConsumed uint32

	hostShut  uint32 // the directions that the host has shut
	toldShut  uint32 // those of which the guest has been told
	guestShut uint32
}

func (s *stream) Read(p []byte) (int, error) {
	s.device.mu.Lock()
	defer s.device.mu.Unlock()
	for {
		switch {
		case s.hostShut&shutReceive != 0:
			return 0, ErrClosed
		case s.in.Len() > 0 || len(p) == 0:
			n := copy(p, s.in.Next(len(p)))
			s.consumed += uint32(n)
			s.flush()
			return n, nil
		case s.guestShut&shutSend != 0:
			return 0, io.EOF
		case s.err != nil:
			return 0, s.err
		}
		s.changed.Wait()
	}
}

func (s *stream) Write(p []byte) (written int, err error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.device.mu.Lock()
	defer s.device.mu.Unlock()
	for {
		switch {
		case s.hostShut&shutSend != 0:
			return written, ErrClosed
		case s.guestShut&shutReceive != 0:
			return written, io.ErrClosedPipe
		case s.err != nil:
			return written, s.err
		}
		n := min(len(p)-written, streamWindow-s.out.Len())
		s.out.Write(p[written : written+n])
		s.flush()
		if written += n; written == len(p) {
			return written, nil
		}
		if s.err == nil && s.out.Len() == streamWindow {
			s.changed.Wait()
		}
	}
}

func (s *stream) CloseWrite() error {
	s.shut(shutSend)
	return nil
}

func (s *stream) Close() error {
	s.shut(shutBoth)
	return nil
}

func (s *stream) shut(directions uint32) {
	s.device.mu.Lock()
	defer s.device.mu.Unlock()
	s.hostShut |= directions
	if directions&shutReceive != 0 {
		s.in = bytes.Buffer{}
	}
	s.flush()
	s.changed.Broadcast()
}

// enqueue queues the stream if it has a packet to send. One that is out
// of credit takes none, and so holds up no other.
func (s *stream) enqueue() {
	if !s.queued && s.nextOp() != 0 {
		s.queued = true
		s.device.sendQueue = append(s.device.sendQueue, s)
	}
}

// flush is enqueue for callers other than the worker. Sending from here saves a wake-up of that. The lock
// is held throughout, so Pause cannot fall between a packet and its interrupt.
func (s *stream) flush() {
	if s.enqueue(); s.queued && s.device.running() {
		s.device.finish(s.device.deliver())
	}
}

// end makes the device forget the stream. What has arrived can still be read.
func (s *stream) end(cause error) {
	v := s.device
	delete(v.streams, s.ports)
	if s.queued {
		v.sendQueue = slices.DeleteFunc(v.sendQueue, func(other *stream) bool { return other == s })
	}
	s.err, s.out, s.queued = cause, bytes.Buffer{}, false
	s.changed.Broadcast()
}

// abort ends the stream and, if the guest knows of it, the guest's socket.
func (s *stream) abort(cause error) {
	s.end(cause)
	if s.phase != unannounced {
		s.device.oweReset(s.ports)
		s.device.wake()
	}
}

// credit is how many more bytes the guest has room for.
func (s *stream) credit() int {
	return max(int(s.guestWindow)-int(s.sent-s.guestConsumed), 0)
}

// creditDue batches updates, since each may cost an interrupt. Linux sends no
// more than its own window however large ours is, so the smaller one counts.
func (s *stream) creditDue() bool {
	return s.guestShut&shutSend == 0 && s.consumed-s.advertised > min(streamWindow, s.guestWindow)/2
}

// shutDue is what the guest may be told of hostShut: the end of file has to
// wait for the data, but a guest blocked in a write must not.
func (s *stream) shutDue() uint32 {
	if s.out.Len() > 0 {
		return s.hostShut &^ shutSend
	}
	return s.hostShut
}

// nextOp returns the operation of the packet to send next, or zero for none.
func (s *stream) nextOp() uint16 {
	switch {
	case s.err != nil || s.phase == requested:
		return 0
	case s.phase == unannounced:
		return opRequest
	case s.out.Len() > 0 && s.credit() > 0:
		return opData
	case s.shutDue() != s.toldShut:
		return opShutdown
	case s.creditAsked || s.creditDue():
		return opCreditUpdate
	}
	return 0
}

// send writes the next packet into a receive buffer of the guest.
func (s *stream) send(to *buffer) (int, error) {
	p := packetTo(s.ports, s.nextOp())
	p.window, p.consumed = streamWindow, s.consumed
	s.advertised, s.creditAsked = s.consumed, false

	var payload []byte
	switch p.op {
	case opRequest:
		s.phase = requested
	case opData:
		payload = s.out.Next(min(s.credit(), to.size-packetHeaderSize, maxPayload))
		s.sent += uint32(len(payload))
		s.changed.Broadcast()
	case opShutdown:
		s.toldShut = s.shutDue()
		p.flags = s.toldShut
		if s.toldShut == shutBoth {
			// The guest's socket now waits for nothing, in this machine or in a
			// copy, and whatever it still sends gets a reset.
			s.end(ErrClosed)
		}
	}
	return writePacket(to, p, payload)
}

// receive takes a packet from the guest. A breach of the protocol costs the
// guest this connection alone.
func (s *stream) receive(p packet, from *buffer) error {
	s.guestWindow, s.guestConsumed = p.window, p.consumed
	switch {
	case p.op == opReset && s.phase == established:
		s.end(ErrReset)
	case p.op == opReset:
		s.end(ErrRefused)
	case p.socketType != socketStream:
		s.abort(fmt.Errorf("%w: the guest sent socket type %d", ErrReset, p.socketType))
	case p.op == opResponse && s.phase == requested:
		s.phase = established
	case s.phase != established:
		s.abort(fmt.Errorf("%w: the guest sent operation %d before it accepted", ErrReset, p.op))
	case p.op == opData:
		if err := s.receiveData(int(p.length), from); err != nil {
			return err
		}
	case p.op == opShutdown:
		s.receiveShutdown(p.flags & shutBoth)
	case p.op == opCreditRequest:
		s.creditAsked = true
	case p.op != opCreditUpdate:
		s.abort(fmt.Errorf("%w: the guest sent operation %d", ErrReset, p.op))
	}
	s.enqueue()
	s.changed.Broadcast()
	return nil
}

func (s *stream) receiveData(n int, from *buffer) error {
	switch {
	case n > from.size-packetHeaderSize:
		s.abort(fmt.Errorf("%w: the guest sent a truncated packet", ErrReset))
	case n > streamWindow-s.in.Len():
		s.abort(fmt.Errorf("%w: the guest sent more than its credit", ErrReset))
	case s.guestShut&shutSend != 0:
		s.abort(fmt.Errorf("%w: the guest sent data after its end of file", ErrReset))
	case s.hostShut&shutReceive == 0:
		s.in.Grow(n)
		payload := s.in.AvailableBuffer()[:n]
		if err := from.readAt(payload, packetHeaderSize); err != nil {
			return err
		}
		s.in.Write(payload)
	}
	return nil
}

func (s *stream) receiveShutdown(directions uint32) {
	s.guestShut |= directions
	if s.guestShut&shutReceive != 0 {
		s.out = bytes.Buffer{}
	}
	if s.guestShut == shutBoth {
		s.abort(io.ErrClosedPipe) // the reset completes a clean close (virtio 5.10.6.5)
	}
}
