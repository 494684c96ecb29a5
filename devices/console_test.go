package devices

import (
	"bytes"
	"context"
	"io"
	"testing"
)

func TestConsoleKeepsTheLatestBytes(t *testing.T) {
	const limit = 10
	c := NewConsole(limit)
	var all []byte
	for i, n := range []int{3, 0, 9, 1, 10, 25, 7} {
		p := noise(byte(i), n)
		all = append(all, p...)
		_, err := c.Write(p)
		must(t, err)
		sameBytes(t, "log", c.Bytes(), all[max(len(all)-limit, 0):])
		equal(t, "offset", c.Offset(), int64(len(all)))
	}
	c.Close()
	for offset, want := range map[int64]int{-1: limit, 0: limit, c.Offset() - 4: 4, c.Offset() + 1: 0} {
		var got bytes.Buffer
		must(t, c.Follow(t.Context(), offset, &got))
		sameBytes(t, "followed", got.Bytes(), all[len(all)-want:])
	}
}

func TestConsoleFollowerSeesNewBytesUntilTheEnd(t *testing.T) {
	for _, want := range []error{nil, context.Canceled} {
		c := NewConsole(4)
		ctx, cancel := context.WithCancel(t.Context())
		r, w := io.Pipe()
		done := background(func() error { return c.Follow(ctx, 0, w) })
		for _, line := range []string{"one", "two", "six"} {
			_, err := c.Write([]byte(line))
			must(t, err)
			got := make([]byte, len(line))
			_, err = io.ReadFull(r, got)
			must(t, err)
			equal(t, "followed", string(got), line)
		}
		if want == nil {
			c.Close()
		} else {
			cancel()
		}
		wantError(t, await(t, "Follow", done), want)
		cancel()

		must(t, r.Close())
		wantError(t, c.Follow(t.Context(), 0, w), io.ErrClosedPipe)
	}
}
