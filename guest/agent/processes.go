package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/guest/wire"
)

// processes is the agent's [wire.Processes].
type processes struct {
	agent *agent

	mu      sync.Mutex
	running []*listedProcess // guarded by mu; oldest first
}

type listedProcess struct {
	wire.Process
	process *process
	output  *fanOut
	writing chan struct{} // holds a value while a call writes the process's input
	exit    wire.Exit     // set before output ends
}

// openInput, as a command's Stdin, leaves the writing to whoever has the command's streams.
type openInput struct{ io.Reader }

func (t *processes) StartProcess(ctx context.Context, launch wire.Launch, out wire.Attachment) (wire.Exit, error) {
	p := &listedProcess{output: newFanOut(), writing: make(chan struct{}, 1), Process: wire.Process{
		Tag: launch.Tag, Args: truncateArgs(launch.Args), Env: truncateArgs(launch.Env), Dir: launch.Dir, Terminal: launch.Terminal != nil,
	}}
	cmd := launch.Command
	at, err := t.agent.resolve(wire.Place{User: cmd.User, Fallback: launch.Fallback, Path: cmd.Dir})
	if err != nil {
		return wire.Exit{}, err
	}
	cmd.User, cmd.Dir, cmd.Env = at.login, at.path, slices.Concat([]string{"LOGNAME=" + at.user.name}, launch.Defaults, cmd.Env)
	// A system's user may have a home that does not exist.
	if launch.Dir == "" && unix.Access(cmd.Dir, unix.F_OK) != nil {
		cmd.Dir = "/"
	}
	if cmd.Stdout, cmd.Stderr = (fanOutStream{p.output, false}), (fanOutStream{p.output, true}); launch.Input {
		cmd.Stdin = openInput{}
	}
	if cmd, _, err = t.agent.prepare(ctx, cmd); err != nil {
		return wire.Exit{}, err
	}
	r := p.output.attach()
	if err := t.start(p, cmd); err != nil {
		return wire.Exit{}, err
	}
	return p.follow(ctx, r, out)
}

func (t *processes) start(p *listedProcess, cmd wire.Command) (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p.Tag != "" && slices.ContainsFunc(t.running, func(other *listedProcess) bool { return other.Tag == p.Tag }) {
		return fmt.Errorf("a process has the tag %.64q already: %w", p.Tag, unix.EEXIST)
	}
	if p.process, err = t.agent.start(cmd, false); err != nil {
		return err
	}
	if p.PID = p.process.leader.pid; p.process.namespace != nil {
		ids := statusField("/proc/"+strconv.Itoa(p.PID), "NSpid")
		own, _ := strconv.Atoi(ids[strings.LastIndexByte(ids, '\t')+1:]) // one that has exited has none
		p.PID = cmp.Or(own, p.PID)
	}
	t.running = append(t.running, p)
	t.agent.tasks.Go(func() {
		result, _ := p.process.wait(context.Background()) // only its context could make it fail
		t.unlist(p)
		p.exit = wire.Exit{Result: result, Signal: p.process.signal}
		p.output.end()
	})
	return nil
}

func (t *processes) unlist(p *listedProcess) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running = slices.DeleteFunc(t.running, func(other *listedProcess) bool { return other == p })
}

func (p *listedProcess) follow(ctx context.Context, r *reader, out wire.Attachment) (wire.Exit, error) {
	if err := p.output.deliver(ctx, r, func() error { return out.Attached(p.PID, p.Terminal) }, out); err != nil {
		return wire.Exit{}, err
	}
	return p.exit, nil
}

func (t *processes) find(which wire.Selector) (*listedProcess, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.running {
		if which.Tag == "" && p.PID == which.PID || which.Tag != "" && p.Tag == which.Tag {
			return p, nil
		}
	}
	return nil, fmt.Errorf("process %.64s: %w", cmp.Or(which.Tag, strconv.Itoa(which.PID)), unix.ESRCH)
}

func (t *processes) AttachProcess(ctx context.Context, which wire.Selector, out wire.Attachment) (wire.Exit, error) {
	p, err := t.find(which)
	if err != nil {
		return wire.Exit{}, err
	}
	return p.follow(ctx, p.output.attach(), out)
}

func (t *processes) ListProcesses(context.Context) (all []wire.Process, _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.running {
		all = append(all, p.Process)
	}
	return all, nil
}

func (t *processes) WriteProcess(ctx context.Context, which wire.Selector, input io.Reader, thenClose bool) error {
	p, err := t.find(which)
	if err != nil {
		return err
	}
	to := p.process.streams.stdin
	switch {
	case p.Terminal && thenClose:
		return errors.New("a terminal's input cannot be closed; send it Ctrl-D, which is the byte 4")
	case p.Terminal:
		to = p.process.streams.terminal.master
	case to == nil:
		return errors.New("the process was started without a standard input")
	}
	if err := p.write(ctx, to, input); errors.Is(err, os.ErrClosed) || errors.Is(err, os.ErrDeadlineExceeded) {
		return errors.New("the process's standard input is closed")
	} else if err != nil {
		return err
	}
	if thenClose {
		_ = to.Close() // it may be closed already
	}
	return nil
}

// write gives up when ctx ends, since a process may never read. Calls take turns, because a deadline holds for all.
func (p *listedProcess) write(ctx context.Context, to *os.File, input io.Reader) error {
	select {
	case p.writing <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { <-p.writing }()
	interrupted := make(chan error, 1)
	stop := context.AfterFunc(ctx, func() { interrupted <- to.SetWriteDeadline(expired) })
	err := copyStream(to, input)
	if stop() {
		return err
	}
	return errors.Join(ctx.Err(), <-interrupted, to.SetWriteDeadline(time.Time{}))
}

func (t *processes) SignalProcess(_ context.Context, which wire.Selector, s unix.Signal) error {
	p, err := t.find(which)
	if err != nil {
		return err
	}
	if t.agent.children.signalGroup(p.process.leader, s); s == unix.SIGKILL {
		t.unlist(p)
	}
	return nil
}

func (t *processes) ResizeProcess(_ context.Context, which wire.Selector, size wire.WindowSize) error {
	p, err := t.find(which)
	if err != nil {
		return err
	} else if !p.Terminal {
		return errors.New("the process has no terminal")
	}
	return p.process.streams.terminal.resize(size)
}
