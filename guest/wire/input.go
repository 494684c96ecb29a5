package wire

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
)

const (
	// inputWindow is how much input may at first be on its way to the guest or unread in it.
	inputWindow = 256 << 10
	// MaxInputWindow is what the window grows to as input is read. The host then wakes the guest less often.
	MaxInputWindow = 1 << 20
	// creditStep is what one credit frame is worth.
	creditStep = inputWindow / 4
)

// credit counts the bytes of input that the host may still send.
type credit struct {
	bytes   atomic.Int64
	granted chan struct{}
}

func newCredit() *credit {
	c := &credit{granted: make(chan struct{}, 1)}
	c.bytes.Store(inputWindow)
	return c
}

func (c *credit) grant() {
	c.bytes.Add(creditStep)
	select {
	case c.granted <- struct{}{}:
	default:
	}
}

// await reports whether there is credit for a whole chunk before done is closed.
func (c *credit) await(done <-chan struct{}) bool {
	for c.bytes.Load() < maxChunk {
		select {
		case <-c.granted:
		case <-done:
			return false
		}
	}
	select {
	case <-done:
		return false
	default:
		return true
	}
}

// sendInput leaves a broken connection for runStreams to report.
func (x *exchange) sendInput(credit *credit) {
	buf := make([]byte, maxChunk)
	for credit.await(x.done) {
		n, err := x.input.Read(buf)
		credit.bytes.Add(int64(-n))
		if n > 0 && x.frames.send(kindInput, buf[:n]) != nil {
			return
		}
		if errors.Is(err, io.EOF) {
			_ = x.frames.send(kindInputEnd, nil)
			return
		}
		if err != nil {
			// Input that was cut short must not look complete to the guest.
			x.abort(fmt.Errorf("read the input for the guest: %w", err))
			return
		}
	}
}

// An inputBuffer holds a call's input in the guest, and returns credit as it is read.
type inputBuffer struct {
	frames *framer

	mu       sync.Mutex
	changed  sync.Cond
	buf      bytes.Buffer // guarded by mu
	window   int          // guarded by mu
	consumed int          // guarded by mu; since the last credit
	err      error        // guarded by mu; what follows buf
}

func newInputBuffer(frames *framer) *inputBuffer {
	in := &inputBuffer{frames: frames, window: inputWindow}
	in.changed.L = &in.mu
	return in
}

func (in *inputBuffer) put(p []byte) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.buf.Len()+len(p) > in.window {
		return fmt.Errorf("%w: input beyond its credit", ErrProtocol)
	}
	in.buf.Write(p)
	in.changed.Signal()
	return nil
}

// end makes Read return err after what is buffered. The first end counts.
func (in *inputBuffer) end(err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.err == nil {
		in.err = err
	}
	in.changed.Signal()
}

func (in *inputBuffer) Read(p []byte) (int, error) {
	n, err := in.take(p)
	if credits := in.consume(n); credits > 0 {
		_ = in.frames.sendEmpty(kindCredit, credits) // a broken connection ends the input
	}
	return n, err
}

// consume returns the number of credits that are due. It saves them up for a quarter of the window.
func (in *inputBuffer) consume(n int) (credits int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.consumed += n; in.consumed < in.window/4 {
		return 0
	}
	freed := in.consumed / creditStep * creditStep
	growth := min(freed, MaxInputWindow-in.window)
	in.consumed, in.window = in.consumed-freed, in.window+growth
	return (freed + growth) / creditStep
}

func (in *inputBuffer) take(p []byte) (int, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for in.buf.Len() == 0 {
		if in.err != nil {
			return 0, in.err
		}
		in.changed.Wait()
	}
	return in.buf.Read(p)
}
