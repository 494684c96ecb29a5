package web

import (
	"errors"
	"net/http"

	"golang.org/x/sync/semaphore"
)

const (
	// freeBytes of each buffer are its own, so that large ones never starve small ones.
	freeBytes = 64 << 10
	// sharedBytes is what all buffers together may hold beyond that.
	sharedBytes = 128 << 20
)

var (
	// ErrTooLarge means that a buffer was given more than its limit.
	ErrTooLarge = errors.New("too large to hold")

	errNoRoom = Refuse(http.StatusServiceUnavailable,
		"other requests fill the daemon's %d MiB of buffers; try again, or use a route that streams", sharedBytes>>20)
)

// A Buffer holds bytes for one request, until it is answered. Once a Write has
// not fitted, all later ones fail, so what it holds is always a prefix.
type Buffer struct {
	shared *semaphore.Weighted
	limit  int
	data   []byte
	drawn  int64
	err    error
}

// NewBuffer returns a buffer of up to limit bytes.
func (w *Reply) NewBuffer(limit int) *Buffer {
	b := &Buffer{shared: w.buffers, limit: limit}
	w.onEnd = append(w.onEnd, func() { b.shared.Release(b.drawn) })
	return b
}

func (b *Buffer) Write(p []byte) (int, error) {
	if b.err != nil {
		return 0, b.err
	}
	n := min(len(p), b.limit-len(b.data))
	if n < len(p) {
		b.err = ErrTooLarge
	}
	if more := int64(len(b.data)+n-freeBytes) - b.drawn; more > 0 {
		if b.shared.TryAcquire(more) {
			b.drawn += more
		} else {
			n, b.err = n-int(more), errNoRoom
		}
	}
	b.data = append(b.data, p[:n]...)
	return n, b.err
}

// Bytes returns what the buffer holds.
func (b *Buffer) Bytes() []byte { return b.data }

// Err returns why a Write did not fit, if one did not.
func (b *Buffer) Err() error { return b.err }
