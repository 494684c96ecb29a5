package mcp

import (
	"fmt"
	"strings"
)

// maxText is how much of a guest's text one result holds.
const maxText = 32 << 10

// An excerpt keeps the start and the end of a text, limit bytes in all.
type excerpt struct {
	limit      int
	head, tail []byte
	size       int64
}

func (e *excerpt) Write(p []byte) (int, error) {
	half := e.limit / 2
	n := min(len(p), half-len(e.head))
	e.head, e.tail, e.size = append(e.head, p[:n]...), append(e.tail, p[n:]...), e.size+int64(len(p))
	e.tail = e.tail[max(0, len(e.tail)-half):]
	return len(p), nil
}

func (e *excerpt) String() string {
	var gap string
	if cut := e.size - int64(len(e.head)+len(e.tail)); cut > 0 {
		gap = fmt.Sprintf("\n[%d of %d bytes were cut here]\n", cut, e.size)
	}
	return strings.ToValidUTF8(string(e.head)+gap+string(e.tail), "\uFFFD")
}
