package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
)

// readyLine is what the daemon logs once its socket responds.
const readyLine = "the daemon is ready"

// A Daemon is a "ramify serve" in the foreground. [Home.Close] ends it.
type Daemon struct {
	Process *os.Process

	stderr watcher
	done   chan struct{}
	err    error // set before done is closed
}

// Serve starts "ramify serve args..." and returns once it responds; ctx bounds
// only that wait. Unless it is nil, start is called in place of the command's
// Start, so it can wrap or confine the daemon. It must leave Stderr alone.
func (h *Home) Serve(ctx context.Context, start func(*exec.Cmd) error, args ...string) (*Daemon, error) {
	if start == nil {
		start = (*exec.Cmd).Start
	}
	d := &Daemon{stderr: watcher{ready: make(chan struct{})}, done: make(chan struct{})}
	cmd := h.Command(context.Background(), append([]string{"serve"}, args...)...)
	cmd.Stderr = &d.stderr
	if err := start(cmd); err != nil {
		return nil, fmt.Errorf("start the daemon: %w", err)
	}
	d.Process = cmd.Process
	go func() {
		defer close(d.done)
		d.err = cmd.Wait()
	}()

	select {
	case <-d.stderr.ready:
		return d, nil
	case <-d.done:
		return nil, errors.Join(fmt.Errorf("the daemon ended while starting:\n%s", d.Stderr()), d.err)
	case <-ctx.Done():
		d.Kill()
		return nil, fmt.Errorf("wait for the daemon: %w\n%s", ctx.Err(), d.Stderr())
	}
}

// Address returns the host and port of a daemon that listens on 127.0.0.1.
func (d *Daemon) Address() string { return loopbackAddress.FindString(d.Stderr()) }

var loopbackAddress = regexp.MustCompile(`127\.0\.0\.1:[1-9]\d*`)

// Wait waits for the daemon's end, and fails unless it exited with 0.
func (d *Daemon) Wait() error {
	<-d.done
	return d.err
}

// Kill sends the daemon SIGKILL and waits for its end. Its workers live on.
func (d *Daemon) Kill() {
	_ = d.Process.Kill() // fails only if it has ended
	<-d.done
}

// Stderr returns what the daemon has logged so far.
func (d *Daemon) Stderr() string {
	d.stderr.mu.Lock()
	defer d.stderr.mu.Unlock()
	return d.stderr.text.String()
}

// A watcher keeps what is written to it, and closes ready at readyLine.
type watcher struct {
	ready chan struct{}

	mu   sync.Mutex
	text strings.Builder // guarded by mu
	seen bool            // guarded by mu
}

func (w *watcher) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.text.Write(p)
	if !w.seen && strings.Contains(w.text.String(), readyLine) {
		w.seen = true
		close(w.ready)
	}
	return len(p), nil
}
