package agent

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/ramify-vmm/ramify/guest/wire"
)

// An attached is a call that follows a process.
type attached struct {
	pid  int
	done chan struct{}
	exit wire.Exit
	err  error
}

// attach returns once the call is attached, or has failed.
func attach(stdout io.Writer, call func(wire.Attachment) (wire.Exit, error)) *attached {
	a, started := &attached{done: make(chan struct{})}, make(chan int, 1)
	go func() {
		defer close(a.done)
		a.exit, a.err = call(wire.Attachment{Stdout: stdout, Attached: func(pid int, _ bool) error { started <- pid; return nil }})
	}()
	select {
	case a.pid = <-started:
	case <-a.done:
	}
	return a
}

func (g *guest) launch(stdout io.Writer, script string) *attached {
	return attach(stdout, func(out wire.Attachment) (wire.Exit, error) {
		return wire.ProcessClient{Agent: g.Client}.StartProcess(g.t.Context(), wire.Launch{Command: shell(script), Tag: "t", Input: true}, out)
	})
}

func (g *guest) rejoin(ctx context.Context, stdout io.Writer, pid int) *attached {
	return attach(stdout, func(out wire.Attachment) (wire.Exit, error) {
		return wire.ProcessClient{Agent: g.Client}.AttachProcess(ctx, wire.Selector{PID: pid}, out)
	})
}

func TestAProcessOutlivesItsConnection(t *testing.T) {
	g := newGuest(t)
	processes, byTag := wire.ProcessClient{Agent: g.Client}, wire.Selector{Tag: "t"}
	first := g.launch(nil, "cat; kill -TERM $$")
	second := g.launch(nil, "true")
	if <-second.done; !errors.Is(second.err, syscall.EEXIST) {
		t.Errorf("a second process with the tag got %v", second.err)
	}
	g.reset()
	<-first.done

	var out bytes.Buffer
	again := g.rejoin(t.Context(), &out, first.pid)
	must(t, processes.WriteProcess(t.Context(), byTag, strings.NewReader("in"), true))
	if <-again.done; out.String() != "in" || again.exit.Signal != syscall.SIGTERM || again.err != nil {
		t.Errorf("got %q, %+v, %v", &out, again.exit, again.err)
	}
	if err := processes.SignalProcess(t.Context(), byTag, syscall.SIGKILL); !errors.Is(err, syscall.ESRCH) {
		t.Errorf("a process that has ended got %v", err)
	}
}

func TestOnlyAReaderFarBehindAnotherLosesOutput(t *testing.T) {
	g := newGuest(t)
	var fast bytes.Buffer
	slow, stalled := io.Pipe()
	writer := g.launch(&fast, "read x; seq 2000000")
	behind := g.rejoin(t.Context(), stalled, writer.pid)
	must(t, wire.ProcessClient{Agent: g.Client}.WriteProcess(t.Context(), wire.Selector{PID: writer.pid}, strings.NewReader("\n"), false))
	if <-writer.done; fast.String() != numberedLines(2000000) || writer.err != nil {
		t.Errorf("the fast reader got %d bytes, and %v", fast.Len(), writer.err)
	}
	go func() {
		<-behind.done
		_ = stalled.Close()
	}()
	if _, _ = io.Copy(io.Discard, slow); !errors.Is(behind.err, syscall.ENOBUFS) {
		t.Errorf("the slow reader got %v", behind.err)
	}
}

func TestAWriteThatNobodyReadsEndsWithItsCall(t *testing.T) {
	r, w, err := os.Pipe()
	must(t, err)
	defer r.Close()
	defer w.Close()
	p := listedProcess{writing: make(chan struct{}, 1)}
	ctx, cancel := context.WithCancel(t.Context())
	cancelAtFirstByte := func() { _, _ = r.Read(make([]byte, 1)); cancel() }
	go cancelAtFirstByte()
	if err := p.write(ctx, w, bytes.NewReader(make([]byte, 1<<20))); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	go func() { _, _ = io.Copy(io.Discard, r) }()
	must(t, p.write(t.Context(), w, strings.NewReader("more")))
}
