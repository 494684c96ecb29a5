package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/internal/worker"
)

const (
	// lastWordsTimeout bounds the asking of a worker that may be beyond answering.
	lastWordsTimeout = 5 * time.Second
	// verdictTimeout is how long a broken stream waits for the VM's end to explain it.
	verdictTimeout = time.Second
	// keptConsole is how much of each console the daemon has a copy of.
	keptConsole = 32 << 10
)

// awaitVerdict gives a VM's watcher time to end ctx, with a cause that says more
// than the breaking of a stream does.
func awaitVerdict(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-time.After(verdictTimeout):
	}
}

// Exec runs a command in a VM. It does not wait for the VM's operations.
func (m *Manager) Exec(ctx context.Context, ref string, cmd wire.Command) (exit api.Exit, err error) {
	v, err := m.find(ref)
	if err != nil {
		return exit, err
	}
	err = v.use(ctx, func(ctx context.Context) error {
		result, err := v.worker.Exec(ctx, cmd)
		exit = api.Exit{ExitCode: result.Code, TimedOut: result.TimedOut}
		_, refused := errors.AsType[*wire.GuestError](err)
		switch {
		case err == nil:
			return nil
		case refused, errors.Is(err, wire.ErrInvalid), errors.Is(err, wire.ErrTooLarge):
			return refuse(ErrInvalid, "%v", err)
		}
		awaitVerdict(ctx)
		return fmt.Errorf("run a command in VM %s: %w", v.name, err)
	})
	return exit, err
}

// Ping returns when a VM's guest has answered.
func (m *Manager) Ping(ctx context.Context, ref string) error {
	v, err := m.find(ref)
	if err != nil {
		return err
	}
	return v.use(ctx, func(ctx context.Context) error {
		ctx, cancel := m.withAnswerTimeout(ctx)
		defer cancel()
		return blame(ctx, v.worker.Ping(ctx))
	})
}

// Console writes a VM's console to w, and with follow goes on until the VM ends.
func (m *Manager) Console(ctx context.Context, ref string, w io.Writer, follow bool) error {
	v, err := m.find(ref)
	if err != nil {
		return err
	}
	sent := &tailWriter{w: w}
	err = v.use(ctx, func(ctx context.Context) error {
		err := v.worker.Console(ctx, sent, follow)
		if err == nil && !follow || sent.err != nil {
			return err
		}
		awaitVerdict(ctx)
		return err
	})
	if v.life.Err() == nil || sent.err != nil {
		return err
	}
	_, err = w.Write(sent.rest(v.read().Console))
	return err
}

// A tailWriter remembers the end of what it passed on.
type tailWriter struct {
	w    io.Writer
	tail []byte
	err  error
}

func (t *tailWriter) Write(p []byte) (n int, err error) {
	n, t.err = t.w.Write(p)
	t.tail = append(t.tail, p[:n]...)
	t.tail = t.tail[max(0, len(t.tail)-keptConsole):]
	return n, t.err
}

// rest returns the part of a whole console that has not been passed on. The
// console is bounded and its start moves, so it is found by content.
func (t *tailWriter) rest(console []byte) []byte {
	if i := bytes.LastIndex(console, t.tail); i >= 0 && len(t.tail) > 0 {
		return console[i+len(t.tail):]
	}
	return console
}

func (m *Manager) withAnswerTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, m.cfg.AnswerTimeout,
		fmt.Errorf("the guest did not answer within %s (RAMIFY_BOOT_TIMEOUT sets that when the daemon starts)", m.cfg.AnswerTimeout))
}

// greet waits until a guest has answered and has its own identity and clock.
// If it does not, the error shows its console.
func (m *Manager) greet(ctx context.Context, w *worker.Worker, hostname string) error {
	greeting, cancel := m.withAnswerTimeout(ctx)
	defer cancel()
	err := blame(greeting, w.Greet(greeting, hostname))
	if err == nil || ctx.Err() != nil {
		return err
	}

	ctx, cancel = context.WithTimeout(ctx, lastWordsTimeout)
	defer cancel()
	var console bytes.Buffer
	if w.Console(ctx, &console, false) != nil {
		return err
	}
	return withConsole(err, console.Bytes())
}
