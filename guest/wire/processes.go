package wire

import (
	"context"
	"io"
	"slices"
	"syscall"
)

// Processes is the part of a [Handler] that runs commands which no connection owns, and which are known by their
// pids. [ProcessClient] has the same methods, and describes them.
type Processes interface {
	StartProcess(ctx context.Context, p Launch, out Attachment) (Exit, error)
	AttachProcess(ctx context.Context, which Selector, out Attachment) (Exit, error)
	ListProcesses(ctx context.Context) ([]Process, error)
	WriteProcess(ctx context.Context, which Selector, input io.Reader, thenClose bool) error
	SignalProcess(ctx context.Context, which Selector, s syscall.Signal) error
	ResizeProcess(ctx context.Context, which Selector, size WindowSize) error
}

// A ProcessClient makes the calls of [Processes]. For a process that does not run, the error matches [syscall.ESRCH].
type ProcessClient struct{ Agent Client }

// A Process is a running command of [Processes]. It lives in the guest, and so is branched with it.
type Process struct {
	// PID is what the process itself takes for its id.
	PID int
	// Tag, unless empty, is one that no other running process has.
	Tag       string
	Args, Env []string
	Dir       string
	Terminal  bool
}

func processFields(c *codec, p *Process) {
	number(c, &p.PID)
	text(c, &p.Tag)
	list(c, &p.Args, text)
	list(c, &p.Env, text)
	text(c, &p.Dir)
	flag(c, &p.Terminal)
}

// A Launch describes a new [Process].
type Launch struct {
	// Command has no streams. Its User and Dir, and Fallback, are read as those of a [Place] are.
	Command
	Fallback string
	// Defaults holds variables that lie under the command's own, and are not listed.
	Defaults []string
	Tag      string
	// Input keeps the standard input open for [ProcessClient.WriteProcess]. A terminal always takes input.
	Input bool
}

func (l *Launch) fields(c *codec) {
	l.Command.fields(c)
	text(c, &l.Fallback)
	list(c, &l.Defaults, text)
	text(c, &l.Tag)
	flag(c, &l.Input)
	hasTerminal := l.Terminal != nil
	if flag(c, &hasTerminal); hasTerminal {
		if c.decoding {
			l.Terminal = new(Terminal)
		}
		l.Terminal.Size.fields(c)
	}
}

func (l *Launch) check() error {
	all := l.Command
	all.Env = slices.Concat(l.Defaults, l.Env)
	return all.check()
}

// A Selector names a process by its tag or, if that is empty, by its pid.
type Selector struct {
	PID int
	Tag string
}

// An Attachment receives a process's output. Its calls never overlap.
type Attachment struct {
	// Attached comes first. Nothing that the process writes after it is missed.
	Attached       func(pid int, terminal bool) error
	Stdout, Stderr io.Writer
}

// An Exit says how a process ended.
type Exit struct {
	Result
	// Signal is zero if the process exited by itself.
	Signal syscall.Signal
}

func (e *Exit) fields(c *codec) {
	number(c, &e.Signal)
	e.Result.fields(c)
}

type processRequest struct {
	Selector
	thenClose bool
	signal    syscall.Signal
	size      WindowSize
}

func (r *processRequest) fields(c *codec) {
	number(c, &r.PID)
	text(c, &r.Tag)
	flag(c, &r.thenClose)
	number(c, &r.signal)
	r.size.fields(c)
}

// StartProcess starts a process, and is attached to it from its first byte on. If ctx ends or the connection
// breaks, the process runs on. For a tag that is in use the error matches [syscall.EEXIST].
func (c ProcessClient) StartProcess(ctx context.Context, p Launch, out Attachment) (Exit, error) {
	if err := p.check(); err != nil {
		return Exit{}, err
	}
	return c.attach(ctx, kindStartProcess, p.fields, out)
}

// AttachProcess delivers what a process writes from now on, and returns when it has exited. The process writes at
// the pace of its fastest reader, and one that falls far behind that gets an error.
func (c ProcessClient) AttachProcess(ctx context.Context, which Selector, out Attachment) (Exit, error) {
	return c.attach(ctx, kindAttachProcess, (&processRequest{Selector: which}).fields, out)
}

func (c ProcessClient) attach(ctx context.Context, k kind, request message, out Attachment) (exit Exit, err error) {
	err = c.Agent.doIfCapable(ctx, CanProcesses, call{
		kind: k, request: request, response: exit.fields, stdout: out.Stdout, stderr: out.Stderr,
		item: each(processFields, func(p Process) error { return out.Attached(p.PID, p.Terminal) }),
	})
	return exit, err
}

// ListProcesses calls use with each running process, oldest first. Very long arguments and variables are cut short.
func (c ProcessClient) ListProcesses(ctx context.Context, use func(Process) error) error {
	return c.Agent.doIfCapable(ctx, CanProcesses, call{kind: kindListProcesses, request: new(processRequest).fields, item: each(processFields, use)})
}

// WriteProcess gives a process input, and returns when it has all been taken.
func (c ProcessClient) WriteProcess(ctx context.Context, which Selector, input io.Reader, thenClose bool) error {
	request := processRequest{Selector: which, thenClose: thenClose}
	return c.Agent.doIfCapable(ctx, CanProcesses, call{kind: kindWriteProcess, request: request.fields, input: input})
}

// SignalProcess signals a process and the others in its group.
func (c ProcessClient) SignalProcess(ctx context.Context, which Selector, s syscall.Signal) error {
	request := processRequest{Selector: which, signal: s}
	return c.Agent.doIfCapable(ctx, CanProcesses, call{kind: kindSignalProcess, request: request.fields})
}

// ResizeProcess sets the size of a process's terminal.
func (c ProcessClient) ResizeProcess(ctx context.Context, which Selector, size WindowSize) error {
	request := processRequest{Selector: which, size: size}
	return c.Agent.doIfCapable(ctx, CanProcesses, call{kind: kindResizeProcess, request: request.fields})
}

func (s *session) process(ctx context.Context, h Processes, payload []byte) (message, error) {
	var (
		launch Launch
		r      processRequest
		exit   Exit
		err    error
	)
	if s.kind != kindStartProcess {
		err = decode(payload, r.fields)
	} else if err = decode(payload, launch.fields); err == nil {
		err = launch.check()
	}
	if err != nil {
		return nil, err
	}
	ctx = s.listen(ctx)
	out := Attachment{Stdout: s.stdout(), Stderr: frameWriter{s.frames, kindStderr}, Attached: func(pid int, terminal bool) error {
		return sendItems(s, processFields, Process{PID: pid, Terminal: terminal})
	}}
	switch s.kind {
	case kindStartProcess:
		exit, err = h.StartProcess(ctx, launch, out)
	case kindAttachProcess:
		exit, err = h.AttachProcess(ctx, r.Selector, out)
	case kindWriteProcess:
		return nil, h.WriteProcess(ctx, r.Selector, s.input, r.thenClose)
	case kindSignalProcess:
		return nil, h.SignalProcess(ctx, r.Selector, r.signal)
	case kindResizeProcess:
		return nil, h.ResizeProcess(ctx, r.Selector, r.size)
	default:
		all, err := h.ListProcesses(ctx)
		if err != nil {
			return nil, err
		}
		return nil, sendItems(s, processFields, all...)
	}
	return exit.fields, err
}
