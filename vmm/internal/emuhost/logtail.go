package emuhost

import (
	"bytes"
	"io"
	"strings"
	"sync"
)

const (
	tailBytes = 16 << 10
	tailLines = 40
)

// A logTail passes text on to a log from several goroutines, and remembers its end.
type logTail struct {
	mu   sync.Mutex
	log  io.Writer // guarded by mu
	last []byte    // guarded by mu
}

// Write never fails: a log that cannot be written must not block the programs that write to it.
func (t *logTail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	_, _ = t.log.Write(p)
	t.last = append(t.last, p...)
	t.last = t.last[max(0, len(t.last)-tailBytes):]
	return len(p), nil
}

// tail returns the last lines, indented, to end an error message.
func (t *logTail) tail() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	text := string(bytes.TrimSpace(bytes.ReplaceAll(t.last, []byte("\r"), nil)))
	if text == "" {
		return "; its console is empty"
	}
	lines := strings.Split(text, "\n")
	return "; its console ends:\n  " + strings.Join(lines[max(0, len(lines)-tailLines):], "\n  ")
}
