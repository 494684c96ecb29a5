package e2b

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"syscall"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi/connect"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/interpreter"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
)

func (s *service) processRoutes() []httpapi.Route {
	const service = "process.Process/"
	return []httpapi.Route{
		streaming(s, service+"Start", startProcess),
		streaming(s, service+"Connect", connectProcess),
		streaming(s, service+"StreamInput", streamInput),
		unary(s, service+"List", listProcesses),
		unary(s, service+"SendInput", sendInput),
		unary(s, service+"CloseStdin", closeStdin),
		unary(s, service+"SendSignal", sendSignal),
		unary(s, service+"Update", resizeTerminal),
	}
}

type processConfig struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args"`
	Envs map[string]string `json:"envs"`
	Cwd  string            `json:"cwd,omitempty"`
}

type terminal struct{ Size wire.WindowSize }

type input struct{ Stdin, Pty []byte }

// A processRequest is that of any method for a running process.
type processRequest struct {
	Process wire.Selector
	Input   input
	Signal  any // a name or a number
	Pty     *terminal
}

// event returns a message of a process's stream.
func event(kind string, fields any) any { return map[string]any{"event": map[string]any{kind: fields}} }

// An outputStream sends what a process writes to one of its streams.
type outputStream struct {
	out  *connect.Sender
	name string
}

func (s *outputStream) Write(p []byte) (int, error) {
	return len(p), s.out.Send(event("data", map[string][]byte{s.name: p}))
}

// sendEvents streams the life of the process that attach is attached to.
func (c call) sendEvents(out *connect.Sender, attached func(pid int), attach func(wire.Attachment) (wire.Exit, error)) (wire.Exit, error) {
	defer out.KeepAlive(c.keepAliveInterval(), event("keepalive", none{}))()
	stdout := &outputStream{out, "stdout"}
	exit, err := attach(wire.Attachment{Stdout: stdout, Stderr: &outputStream{out, "stderr"}, Attached: func(pid int, terminal bool) error {
		if attached(pid); terminal {
			stdout.name = "pty"
		}
		return out.Send(event("start", map[string]int{"pid": pid}))
	}})
	if err != nil {
		return exit, err
	} else if exit.TimedOut {
		return exit, connect.Errorf(connect.DeadlineExceeded, "the process was killed at its timeout")
	}
	end := map[string]any{"exitCode": exit.Code, "exited": true, "status": describeExit(exit)}
	if exit.Signal != 0 {
		end["exitCode"], end["exited"] = -1, false
	}
	if exit.Code != 0 {
		end["error"] = describeExit(exit)
	}
	return exit, out.Send(event("end", end))
}

func describeExit(exit wire.Exit) string {
	if exit.Signal != 0 {
		return "signal: " + exit.Signal.String()
	}
	return fmt.Sprintf("exit status %d", exit.Code)
}

func startProcess(c call, out *connect.Sender) error {
	req, err := connect.ReceiveOnly[struct {
		Process processConfig
		Pty     *terminal
		Stdin   *bool
		Tag     string
	}](c.r)
	env, badEnv := pairs(req.Process.Envs)
	timeout, badTimeout := connect.Timeout(c.r)
	if err := cmp.Or(err, badEnv, badTimeout); err != nil {
		return err
	}
	launch := wire.Launch{
		Command:  wire.Command{Args: append([]string{req.Process.Cmd}, req.Process.Args...), Env: env, Dir: req.Process.Cwd, User: c.user(), Timeout: timeout},
		Fallback: defaultUser, Defaults: c.variables(), Tag: req.Tag, Input: spec.ValueOr(req.Stdin, true),
	}
	if req.Pty != nil {
		launch.Terminal = &wire.Terminal{Size: req.Pty.Size}
	}
	// A command whose call has failed may have run all the same, so its key is used up either way.
	repeated, pid := true, 0
	var exit wire.Exit
	if _, refused := c.replies.do(c.r, c.vm.ID, nil, func() (any, error) {
		repeated = false
		exit, err = c.sendEvents(out, func(started int) {
			pid = started
			c.logf(c.box, "process %d has started: %.200s", pid, strings.Join(launch.Args, " "))
		}, func(a wire.Attachment) (wire.Exit, error) {
			return c.Guests.StartProcess(c.r.Context(), c.vm.ID, launch, a)
		})
		return none{}, nil
	}); repeated {
		return connect.Errorf(connect.AlreadyExists, "%v", cmp.Or(refused, errors.New("a command with this Idempotency-Key has been started already")))
	}
	if err == nil {
		c.logf(c.box, "process %d has ended: %s", pid, describeExit(exit))
	} else if errors.Is(err, fs.ErrNotExist) && errors.Is(err, errs.ErrInvalid) {
		return connect.Errorf(connect.InvalidArgument, "%v", err)
	}
	return err
}

func connectProcess(c call, out *connect.Sender) error {
	req, err := connect.ReceiveOnly[processRequest](c.r)
	if err != nil {
		return err
	}
	_, err = c.sendEvents(out, func(int) {}, func(a wire.Attachment) (exit wire.Exit, err error) {
		err = c.follow(func(ctx context.Context, agent wire.Client) (err error) {
			exit, err = wire.ProcessClient{Agent: agent}.AttachProcess(ctx, req.Process, a)
			return err
		})
		return exit, err
	})
	return err
}

func listProcesses(c call, _ none) (any, error) {
	list := c.newList()
	err := c.ask(func(ctx context.Context, agent wire.Client) error {
		return wire.ProcessClient{Agent: agent}.ListProcesses(ctx, func(p wire.Process) error {
			if interpreter.IsContext(p) || len(p.Args) == 0 {
				return nil
			}
			described := map[string]any{"pid": p.PID, "config": processConfig{p.Args[0], p.Args[1:], mapOf(p.Env), p.Dir}}
			if p.Tag != "" {
				described["tag"] = p.Tag
			}
			return list.add(described)
		})
	})
	return map[string]any{"processes": list}, err
}

// mapOf is the reverse of [pairs].
func mapOf(pairs []string) map[string]string {
	m := map[string]string{}
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		m[key] = value
	}
	return m
}

// write waits for as long as the process takes to read.
func (c call) write(which wire.Selector, in io.Reader, thenClose bool) error {
	return c.follow(func(ctx context.Context, agent wire.Client) error {
		return wire.ProcessClient{Agent: agent}.WriteProcess(ctx, which, in, thenClose)
	})
}

func sendInput(c call, req processRequest) (any, error) {
	return none{}, c.write(req.Process, bytes.NewReader(append(req.Input.Stdin, req.Input.Pty...)), false)
}

func closeStdin(c call, req processRequest) (any, error) {
	return none{}, c.write(req.Process, bytes.NewReader(nil), true)
}

type inputMessage struct {
	Start *processRequest
	Data  processRequest
}

// An inputStream reads the data in the messages of StreamInput.
type inputStream struct {
	body io.Reader
	rest bytes.Reader
}

func (s *inputStream) Read(p []byte) (int, error) {
	for s.rest.Len() == 0 {
		next, err := connect.Receive[inputMessage](s.body)
		if err != nil {
			return 0, err
		}
		s.rest.Reset(append(next.Data.Input.Stdin, next.Data.Input.Pty...))
	}
	return s.rest.Read(p)
}

func streamInput(c call, out *connect.Sender) error {
	body := c.w.Upload(c.r, c.r.Body)
	first, err := connect.Receive[inputMessage](body)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	} else if first.Start == nil {
		return connect.Errorf(connect.InvalidArgument, "the stream must begin with the message start")
	} else if err := c.write(first.Start.Process, &inputStream{body: body}, false); err != nil {
		return err
	}
	return out.Send(none{})
}

var signals = map[string]syscall.Signal{"SIGNAL_SIGTERM": syscall.SIGTERM, "15": syscall.SIGTERM, "SIGNAL_SIGKILL": syscall.SIGKILL, "9": syscall.SIGKILL}

func sendSignal(c call, req processRequest) (any, error) {
	signal, known := signals[fmt.Sprint(req.Signal)]
	if !known {
		return nil, connect.Errorf(connect.InvalidArgument, "signal must be SIGNAL_SIGTERM or SIGNAL_SIGKILL")
	}
	return none{}, c.ask(func(ctx context.Context, agent wire.Client) error {
		return wire.ProcessClient{Agent: agent}.SignalProcess(ctx, req.Process, signal)
	})
}

func resizeTerminal(c call, req processRequest) (any, error) {
	if req.Pty == nil {
		return none{}, nil
	}
	return none{}, c.ask(func(ctx context.Context, agent wire.Client) error {
		return wire.ProcessClient{Agent: agent}.ResizeProcess(ctx, req.Process, req.Pty.Size)
	})
}
