package devices

import (
	"context"
	"fmt"
	"io"
	"sync"
)

// Console is a log that keeps the latest bytes written to it. An offset counts
// every byte ever written, so it stays valid when older ones are dropped.
// A slow reader loses bytes; it never holds up the guest.
type Console struct {
	limit int

	mu      sync.Mutex
	ring    []byte        // guarded by mu; grows to limit, and holds offset n at n%limit
	written int64         // guarded by mu
	closed  bool          // guarded by mu
	changed chan struct{} // guarded by mu; nil while no follower waits
}

// NewConsole returns a log that keeps the last limit bytes, and at least one.
func NewConsole(limit int) *Console {
	return &Console{limit: max(limit, 1)}
}

// Write appends to the log. It never fails.
func (c *Console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for rest := p; len(rest) > 0; {
		var n int
		if room := c.limit - len(c.ring); room > 0 {
			n = min(room, len(rest))
			c.ring = append(c.ring, rest[:n]...)
		} else {
			n = copy(c.ring[c.written%int64(c.limit):], rest)
		}
		c.written += int64(n)
		rest = rest[n:]
	}
	c.wake()
	return len(p), nil
}

// Bytes returns a copy of what the log holds.
func (c *Console) Bytes() []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.since(0)
}

// Offset returns the offset that the next byte will have.
func (c *Console) Offset() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.written
}

// Follow copies the log to w as it grows, from offset or else from the oldest
// byte kept. It returns nil once the log is closed and all of it is copied,
// and ctx's error if ctx ends first.
func (c *Console) Follow(ctx context.Context, offset int64, w io.Writer) error {
	for ctx.Err() == nil {
		c.mu.Lock()
		data, closed := c.since(offset), c.closed
		offset = max(offset, c.written)
		if c.changed == nil {
			c.changed = make(chan struct{})
		}
		changed := c.changed
		c.mu.Unlock()

		if len(data) > 0 {
			if _, err := w.Write(data); err != nil {
				return fmt.Errorf("follow the console: %w", err)
			}
		}
		if closed {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// Close tells followers that the log is complete. It can still be read.
func (c *Console) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	c.wake()
}

func (c *Console) since(offset int64) []byte {
	offset = max(offset, c.written-int64(len(c.ring)))
	if offset >= c.written {
		return nil
	}
	data := make([]byte, c.written-offset)
	n := copy(data, c.ring[offset%int64(c.limit):])
	copy(data[n:], c.ring)
	return data
}

func (c *Console) wake() {
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
}
