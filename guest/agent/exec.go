package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/guest/wire"
)

// killDelay is the time between SIGTERM and SIGKILL.
const killDelay = 2 * time.Second

func (a *agent) Exec(ctx context.Context, cmd wire.Command) (wire.Result, error) {
	cmd, asInit, err := a.prepare(ctx, cmd)
	if err != nil {
		return wire.Result{}, err
	}
	ctx, kill := context.WithCancel(ctx)
	defer kill()
	f := &foreground{jobs: &a.jobs, args: cmd.Args, started: time.Now(), kill: kill}
	cmd.Stdout, cmd.Stderr = &foregroundWriter{f, cmd.Stdout}, &foregroundWriter{f, cmd.Stderr}
	p, err := a.start(cmd, asInit)
	if startErr, ok := errors.AsType[*startError](err); ok {
		result := startErr.report(cmd)
		f.finish(result)
		return result, nil
	}
	if err != nil {
		return wire.Result{}, err
	}
	defer wire.AfterDisconnect(ctx, func() {
		if ctx.Err() == nil {
			f.detach()
		}
	})()
	result, err := p.wait(ctx)
	f.finish(result)
	return result, err
}

// prepare completes a command, and returns once it may start. asInit says that it is the image's entry point.
func (a *agent) prepare(ctx context.Context, cmd wire.Command) (_ wire.Command, asInit bool, err error) {
	asInit = cmd.Entrypoint && (len(a.image.Entrypoint) > 0 || len(cmd.Args) == 0)
	if cmd, err = a.complete(cmd); err == nil {
		err = a.awaitStartup(ctx)
	}
	return cmd, asInit, err
}

// printNotice adds a line of the agent's own to a command's output.
func printNotice(cmd wire.Command, message string) {
	if cmd.Terminal != nil {
		fmt.Fprintf(cmd.Stdout, "ramify: %s\r\n", message)
	} else {
		fmt.Fprintf(cmd.Stderr, "ramify: %s\n", message)
	}
}

// A startError is the program's fault and not the agent's, and so becomes an exit code.
type startError struct {
	program string
	err     error
}

func (e *startError) Error() string { return fmt.Sprintf("cannot run %.256q: %v", e.program, e.err) }
func (e *startError) Unwrap() error { return e.err }

func (e *startError) report(cmd wire.Command) wire.Result {
	printNotice(cmd, e.Error())
	if errors.Is(e.err, unix.ENOENT) {
		return wire.Result{Code: wire.CodeNotFound}
	}
	return wire.Result{Code: wire.CodeNotRunnable}
}

// A process is a command that has started. Its owner must call wait.
type process struct {
	cmd     wire.Command
	agent   *agent
	leader  child
	group   commandGroup
	streams *streams

	namespace namespace // nil for the agent's own
	isInit    bool      // it is process 1 of that
	// notice says why the command was killed.
	notice string
	// signal is the one that has ended it, unless that was the agent's own doing.
	signal unix.Signal
}

// start has a command join the entry point's namespace, if that runs. Otherwise asInit gives it one of its own.
func (a *agent) start(cmd wire.Command, asInit bool) (*process, error) {
	dir, err := workingDir(cmd)
	if err != nil {
		return nil, err
	}
	user, err := findAccount(cmd.User, "/etc")
	if err != nil {
		return nil, err
	}
	env, path := environment(cmd, user, a.identity.currentName(), asInit)
	program, err := findProgram(cmd.Args[0], path, dir)
	if err != nil {
		return nil, &startError{cmd.Args[0], err}
	}
	p := &process{cmd: cmd, agent: a}
	if p.streams, err = openStreams(cmd); err != nil {
		return nil, err
	}
	p.streams.chown(user.credential)
	if p.group, err = a.newGroup(); err != nil {
		p.streams.closeUnstarted()
		return nil, err
	}
	attr := &syscall.ProcAttr{
		Dir: dir, Env: env, Files: p.streams.childFDs(),
		Sys: &syscall.SysProcAttr{Setsid: true, Setctty: cmd.Terminal != nil, Credential: user.credential},
	}
	p.leader, err = a.children.start(func() (int, error) {
		return p.group.enter(attr.Sys, func() (int, error) { return p.fork(forkSpec{program, cmd.Args, attr}, asInit) })
	})
	if err != nil {
		p.streams.closeUnstarted()
		p.group.release()
		return nil, &startError{cmd.Args[0], err}
	}
	p.streams.start(cmd, &a.tasks)
	return p, nil
}

func (p *process) fork(spec forkSpec, asInit bool) (pid int, err error) {
	if e := p.agent.runningEntrypoint(); e != nil {
		if pid, err = e.process.namespace.fork(spec); !errors.Is(err, errNamespaceEnded) {
			p.namespace = e.process.namespace
			return pid, err
		}
	}
	if !asInit {
		return spec.fork()
	}
	p.namespace, pid, err = p.agent.machine.newNamespace(spec, p.agent.shutDown)
	p.isInit = true
	return pid, err
}

// wait returns once the command has exited and its output is delivered.
func (p *process) wait(ctx context.Context) (wire.Result, error) {
	defer p.group.release()
	result, err := p.supervise(ctx)
	if p.isInit {
		p.namespace.close()
		p.group.kill() // which also prevents its reuse, since an init makes groups below its own
	}
	p.streams.finish()
	// A host that has stopped reading holds up the output, and may yet cancel.
	for _, out := range p.streams.outputs {
		select {
		case <-out.delivered:
		case <-ctx.Done():
			if err == nil {
				p.kill()
			}
			err = cmp.Or(err, ctx.Err())
			<-out.delivered
		}
	}
	if p.notice != "" {
		printNotice(p.cmd, p.notice)
	}
	return result, err
}

// supervise returns once the command's first process has exited.
func (p *process) supervise(ctx context.Context) (wire.Result, error) {
	var timeout <-chan time.Time
	if p.cmd.Timeout > 0 {
		timer := time.NewTimer(p.cmd.Timeout)
		defer timer.Stop()
		timeout = timer.C
	}
	var resizes <-chan wire.WindowSize
	if p.cmd.Terminal != nil {
		resizes = p.cmd.Terminal.Resizes
	}
	for {
		select {
		case status := <-p.leader.exited:
			return p.explain(status), nil
		case s := <-p.cmd.Signals:
			if p.isInit && slices.Contains(terminatingSignals, s) && p.namespace.drops(s) {
				p.kill()
				<-p.leader.exited
				return wire.Result{Code: wire.CodeSignalBase + int(s)}, nil
			}
			if !p.streams.terminal.signalForeground(s) {
				p.agent.children.signalGroup(p.leader, s)
			}
		case size := <-resizes:
			_ = p.streams.terminal.resize(size) // fails only once the terminal is hung up
		case <-timeout:
			p.group.terminate()
			p.group.awaitEmpty(killDelay)
			p.kill()
			<-p.leader.exited
			return wire.Result{Code: wire.CodeTimedOut, TimedOut: true}, nil
		case <-ctx.Done():
			p.kill()
			return wire.Result{Code: exitCode(<-p.leader.exited)}, ctx.Err()
		}
	}
}

// terminatingSignals are those with which a user ends a command. They would do nothing to a process 1 that has no handler.
var terminatingSignals = []unix.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM}

// explain interprets the end of a command that the agent did not kill.
func (p *process) explain(status unix.WaitStatus) wire.Result {
	result := wire.Result{Code: exitCode(status)}
	p.signal = max(status.Signal(), 0)
	switch how, asked := rebootSignals[status.Signal()]; {
	case p.isInit && asked:
		p.agent.shutDown(how)
		result.Code = 0
	case killedForMemory(p.agent.machine, p.leader.pid, status):
		result.OutOfMemory, p.notice = true, "the guest ran out of memory and killed the command; give the VM more with --mem"
	case p.namespace != nil && !p.isInit && status.Signal() == unix.SIGKILL && p.namespace.ended():
		p.notice = "the command was killed because the VM's entry point exited"
	}
	return result
}

func (p *process) kill() {
	p.group.kill()
	p.agent.children.signalGroup(p.leader, unix.SIGKILL) // in case it has left its group
	p.group.awaitEmpty(killDelay)
}
