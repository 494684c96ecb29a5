// Package interpreter runs Python in a guest as a notebook does. Each context is a process there, which holds all
// of its state, so a branch and a suspension carry it along and the daemon keeps nothing.
package interpreter

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/guests"
)

//go:embed kernel.py
var kernelScript string

const (
	// DefaultID names the context that every guest has. It starts on first use.
	DefaultID = "default"
	tagPrefix = "interpreter:"
)

// errStarted ends the call that starts a context, which runs on.
var errStarted = errors.New("the context has started")

// An Interpreter is that of one VM. Its code runs as root.
type Interpreter struct {
	Guests guests.Service
	VM     string
	// User is the one from whose home a context's directory starts, as the Fallback of a [wire.Place].
	User string
	// Env lies under the VM's variables.
	Env []string
}

// A Context is one interpreter with its variables.
type Context struct{ ID, Dir string }

// IsContext reports whether a process is one of this package's.
func IsContext(p wire.Process) bool { return strings.HasPrefix(p.Tag, tagPrefix) }

func selector(id string) wire.Selector { return wire.Selector{Tag: tagPrefix + id} }

func errNoContext(id string) error {
	return errs.New(errors.Join(errs.ErrInvalid, fs.ErrNotExist), "there is no context %.64q; it may have been removed, or its interpreter may have ended", id)
}

func (in Interpreter) ask(ctx context.Context, do func(context.Context, wire.ProcessClient) error) error {
	return in.Guests.Ask(ctx, in.VM, func(ctx context.Context, agent wire.Client) error { return do(ctx, wire.ProcessClient{Agent: agent}) })
}

func (in Interpreter) findDir(ctx context.Context, dir string) (found string, err error) {
	err = in.Guests.Ask(ctx, in.VM, func(ctx context.Context, agent wire.Client) error {
		e, err := wire.PlaceClient{Agent: agent}.StatPlace(ctx, wire.Place{Fallback: in.User, Path: dir})
		found = e.Path
		return err
	})
	return found, err
}

// Create starts a context in a directory, which may be empty.
func (in Interpreter) Create(ctx context.Context, dir string) (Context, error) {
	return in.start(ctx, Context{strings.ToLower(rand.Text()), dir})
}

func (in Interpreter) start(ctx context.Context, c Context) (_ Context, err error) {
	if c.Dir, err = in.findDir(ctx, c.Dir); err != nil {
		return c, err
	}
	ctx, cancel := in.Guests.Launcher.WithGuestTimeout(ctx)
	defer cancel()
	_, err = in.Guests.StartProcess(ctx, in.VM, wire.Launch{
		Command: wire.Command{Args: []string{"python3", "-c", kernelScript}, Dir: c.Dir, User: "0"}, Defaults: in.Env, Tag: selector(c.ID).Tag, Input: true,
	}, wire.Attachment{Attached: func(int, bool) error { return errStarted }})
	switch {
	case errors.Is(err, errStarted), errors.Is(err, syscall.EEXIST):
		return c, nil
	case errors.Is(err, fs.ErrNotExist):
		return c, errs.Invalid("this image has no python3; use one that does, such as base")
	}
	return c, err
}

// List returns the contexts: the default one, and then the others from the oldest on.
func (in Interpreter) List(ctx context.Context) ([]Context, error) {
	const most = 1000
	dir, err := in.findDir(ctx, "")
	if err != nil {
		return nil, err
	}
	all := []Context{{DefaultID, dir}}
	err = in.ask(ctx, func(ctx context.Context, agent wire.ProcessClient) error {
		return agent.ListProcesses(ctx, func(p wire.Process) error {
			if id, ok := strings.CutPrefix(p.Tag, tagPrefix); ok && id != DefaultID && len(all) < most {
				all = append(all, Context{fmt.Sprintf("%.64s", id), fmt.Sprintf("%.4096s", p.Dir)})
			}
			return nil
		})
	})
	return all, err
}

// Remove ends a context. The default one starts afresh on its next use.
func (in Interpreter) Remove(ctx context.Context, id string) error {
	err := in.ask(ctx, func(ctx context.Context, agent wire.ProcessClient) error {
		return agent.SignalProcess(ctx, selector(id), syscall.SIGKILL)
	})
	if !errors.Is(err, syscall.ESRCH) {
		return err
	} else if id == DefaultID {
		return nil
	}
	return errNoContext(id)
}

// Restart gives a context a new interpreter.
func (in Interpreter) Restart(ctx context.Context, id string) error {
	all, err := in.List(ctx)
	i := slices.IndexFunc(all, func(c Context) bool { return c.ID == id })
	if err != nil || i < 0 {
		return cmp.Or(err, errNoContext(id))
	} else if err := in.Remove(ctx, id); err != nil {
		return err
	}
	_, err = in.start(ctx, all[i])
	return err
}

// request is a line of the kernel's input.
type request struct {
	ID     string            `json:"id"`
	Code   *string           `json:"code,omitempty"`
	Env    []string          `json:"env"`
	OwnEnv map[string]string `json:"own_env"`
}

func (in Interpreter) send(ctx context.Context, id string, r request) error {
	line, _ := json.Marshal(r) // strings always encode
	// The first line break ends whatever a call that was cut short has left.
	return in.ask(ctx, func(ctx context.Context, agent wire.ProcessClient) error {
		return agent.WriteProcess(ctx, selector(id), bytes.NewReader(fmt.Appendf(nil, "\n%s\n", line)), false)
	})
}

// Execute runs code after that of earlier calls, and writes a line of JSON for each piece of output, each result and
// an error. If ctx ends, the code is interrupted.
func (in Interpreter) Execute(ctx context.Context, id, code string, env map[string]string, out io.Writer) error {
	secrets, err := in.Guests.SecretsEnv(ctx, in.VM)
	if err != nil {
		return err
	}
	r := request{ID: rand.Text(), Code: &code, Env: append(append([]string{}, in.Env...), secrets...), OwnEnv: map[string]string{}}
	maps.Copy(r.OwnEnv, env)
	if err = in.execute(ctx, id, r, out); errors.Is(err, syscall.ESRCH) && id == DefaultID {
		if _, err = in.start(ctx, Context{ID: id}); err == nil {
			err = in.execute(ctx, id, r, out)
		}
	}
	if errors.Is(err, syscall.ESRCH) {
		return errNoContext(id)
	}
	return err
}

func (in Interpreter) execute(ctx context.Context, id string, r request, out io.Writer) error {
	attached, detach := context.WithCancel(ctx)
	lines, printed := io.Pipe()
	var (
		reading sync.WaitGroup
		exit    wire.Exit
		sent    bool
	)
	reading.Go(func() {
		printed.CloseWithError(in.Guests.WithAgent(attached, in.VM, func(ctx context.Context, agent wire.Client) (err error) {
			exit, err = wire.ProcessClient{Agent: agent}.AttachProcess(ctx, selector(id), wire.Attachment{Stdout: printed, Attached: func(int, bool) error {
				if sent {
					return wire.ErrProtocol
				}
				sent = true
				return in.send(ctx, id, r)
			}})
			return err
		}))
	})
	err := copyExecution(out, lines, r.ID)
	detach()
	_ = lines.Close()
	switch reading.Wait(); {
	case errors.Is(err, io.EOF):
		return json.NewEncoder(out).Encode(map[string]string{"type": "error", "name": "InterpreterEnded", "traceback": "", "value": describeExit(exit)})
	case err != nil && sent:
		_ = in.send(context.WithoutCancel(ctx), id, request{ID: r.ID}) // it fails if there is nothing left to interrupt
	}
	return err
}

func describeExit(exit wire.Exit) string {
	if exit.OutOfMemory {
		return "the guest ran out of memory and killed the interpreter, whose variables are lost"
	}
	return fmt.Sprintf("the interpreter ended with code %d, and its variables are lost", exit.Code)
}

// copyExecution writes the lines of one execution without their prefix, until its last. It holds no whole line.
func copyExecution(out io.Writer, kernel io.Reader, id string) error {
	lines := bufio.NewReaderSize(kernel, 64<<10)
	for atStart, ours := true, false; ; {
		piece, err := lines.ReadSlice('\n')
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
		if atStart && string(piece) == id+"\n" {
			return nil
		} else if atStart {
			piece, ours = bytes.CutPrefix(piece, []byte(id+" "))
		}
		if atStart = err == nil; ours {
			if _, err := out.Write(piece); err != nil {
				return err
			}
		}
	}
}
