package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/guest/wire"
)

const (
	// readAhead is how far a process may write ahead of its fastest reader.
	readAhead = 256 << 10
	// maxLag is how much output waits for any other.
	maxLag = 4 << 20
	// chunkCost is what a chunk takes beside its bytes.
	chunkCost = 64
)

var errTooSlow = fmt.Errorf("this reader has fallen %d MiB behind another, so attach again: %w", maxLag>>20, unix.ENOBUFS)

// A fanOut gives a process's output to those who are attached to it. With none, the output is dropped.
type fanOut struct {
	mu      sync.Mutex
	changed sync.Cond
	readers []*reader // guarded by mu
	ended   bool      // guarded by mu
}

// A reader's fields are guarded by its fanOut's mu.
type reader struct {
	queue  []chunk
	queued int
	failed error
}

type chunk struct {
	data     []byte
	toStderr bool
}

func newFanOut() *fanOut {
	f := new(fanOut)
	f.changed.L = &f.mu
	return f
}

func (f *fanOut) change(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
	f.changed.Broadcast()
}

// A fanOutStream is the standard output or the standard error.
type fanOutStream struct {
	*fanOut
	isStderr bool
}

func (f fanOutStream) Write(p []byte) (int, error) {
	f.change(func() {
		for len(f.readers) > 0 && !slices.ContainsFunc(f.readers, func(r *reader) bool { return r.queued < readAhead }) {
			f.changed.Wait()
		}
		next := chunk{slices.Clone(p), f.isStderr}
		for _, r := range slices.Clone(f.readers) {
			if r.queue, r.queued = append(r.queue, next), r.queued+len(p)+chunkCost; r.queued > maxLag {
				f.drop(r, errTooSlow)
			}
		}
	})
	return len(p), nil
}

// drop needs mu.
func (f *fanOut) drop(r *reader, why error) {
	f.readers = slices.DeleteFunc(f.readers, func(other *reader) bool { return other == r })
	r.queue, r.failed = nil, why
}

func (f *fanOut) end() { f.change(func() { f.ended = true }) }

// attach returns a reader, for which the caller must call deliver.
func (f *fanOut) attach() *reader {
	r := new(reader)
	f.change(func() { f.readers = append(f.readers, r) })
	return r
}

// deliver calls first, and then writes a reader's output until its end.
func (f *fanOut) deliver(ctx context.Context, r *reader, first func() error, out wire.Attachment) error {
	detach := func() { f.change(func() { f.drop(r, context.Canceled) }) }
	defer detach()
	defer context.AfterFunc(ctx, detach)()
	err := first()
	for err == nil {
		var next chunk
		if next, err = f.take(r); errors.Is(err, io.EOF) {
			return nil
		} else if err == nil && next.toStderr {
			_, err = out.Stderr.Write(next.data)
		} else if err == nil {
			_, err = out.Stdout.Write(next.data)
		}
	}
	return err
}

// take joins small chunks, since each frame costs the guest an exit.
func (f *fanOut) take(r *reader) (next chunk, err error) {
	f.change(func() {
		for len(r.queue) == 0 && r.failed == nil && !f.ended {
			f.changed.Wait()
		}
		if err = r.failed; err == nil && len(r.queue) == 0 {
			err = io.EOF
		}
		for len(r.queue) > 0 && (next.data == nil || r.queue[0].toStderr == next.toStderr && len(next.data)+len(r.queue[0].data) <= bufferSize) {
			first := r.queue[0]
			r.queue[0], r.queue, r.queued = chunk{}, r.queue[1:], r.queued-len(first.data)-chunkCost
			if next.data == nil {
				next = chunk{slices.Clip(first.data), first.toStderr} // other readers share it
			} else {
				next.data = append(next.data, first.data...)
			}
		}
	})
	return next, err
}
