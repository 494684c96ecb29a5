package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/internal/wsio"
)

// removeTimeout bounds the cleaning up after a last command that failed.
const removeTimeout = time.Minute

// A Command is a program to run in a guest, with no shell.
type Command struct {
	Args []string
	Env  []string // KEY=VALUE
	Dir  string
	// User and Entrypoint are as in an [api.ExecRequest].
	User       string
	Entrypoint bool
	// Timeout, unless zero, is when the command and all that it started are killed.
	Timeout time.Duration
	// Stdin may be nil. A Read that is blocked when the command ends is left
	// behind, and what it returns is dropped.
	Stdin io.Reader
	// Stdout and Stderr may be nil. A slow writer slows the command down.
	Stdout, Stderr io.Writer

	// Terminal, if set, gives the command a controlling terminal. All its output
	// goes to Stdout.
	Terminal *Terminal
	// Signals are passed on to the command's process group, or to its terminal's
	// foreground group.
	Signals <-chan syscall.Signal
	// Connected, if set, is called once the VM is found, and before the command
	// starts. An error keeps it from starting.
	Connected func() error
}

// A Terminal describes a command's pseudo-terminal.
type Terminal struct {
	Size    api.WindowSize // 80 by 24 if zero
	Resizes <-chan api.WindowSize
}

// Exec runs a command in a VM. A command that fails is not an error.
func (c *Client) Exec(ctx context.Context, vm string, cmd Command) (api.Exit, error) {
	return c.exec(ctx, vm, cmd, false)
}

// Output runs a command with no input, and returns its output as text. It takes
// one round trip where Exec takes two, and its timeout defaults to 30 seconds.
// Exec is faster for megabytes, and keeps bytes that are not UTF-8.
func (c *Client) Output(ctx context.Context, vm string, req api.ExecRequest) (api.ExecOutput, error) {
	if err := checkCommand(req.Args, req.Env, req.Dir); err != nil {
		return api.ExecOutput{}, err
	}
	return call[api.ExecOutput](ctx, c, http.MethodPost, route("sandboxes", vm, "exec"), req)
}

// Eval evaluates Python in the VM's interpreter, which keeps its variables
// between calls. An exception is part of the result, not an error.
func (c *Client) Eval(ctx context.Context, vm string, req api.EvalRequest) (api.Evaluation, error) {
	if !utf8.ValidString(req.Code) {
		return api.Evaluation{}, errors.New("the code must be UTF-8")
	}
	return call[api.Evaluation](ctx, c, http.MethodPost, route("sandboxes", vm, "eval"), req)
}

// ExecAndRemove runs a VM's last command. The daemon removes the VM when that
// ends, even if the caller has been killed by then.
func (c *Client) ExecAndRemove(ctx context.Context, vm string, cmd Command) (api.Exit, error) {
	exit, err := c.exec(ctx, vm, cmd, true)
	if err != nil {
		// The daemon removes the VM only if the command reached it.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removeTimeout)
		defer cancel()
		_ = c.Remove(ctx, vm)
	}
	return exit, err
}

// Run creates one VM, runs a command in it, and removes it.
func (c *Client) Run(ctx context.Context, req api.CreateRequest, kernel io.Reader, cmd Command) (api.Exit, error) {
	vm, err := c.CreateOne(ctx, req, kernel)
	if err != nil {
		return api.Exit{}, err
	}
	return c.ExecAndRemove(ctx, vm.ID, cmd)
}

func (c *Client) exec(ctx context.Context, vm string, cmd Command, remove bool) (api.Exit, error) {
	start, err := cmd.encode(remove)
	if err != nil {
		return api.Exit{}, err
	}
	u, err := c.url(route("sandboxes", vm, "exec"))
	if err != nil {
		return api.Exit{}, err
	}
	conn, resp, err := websocket.Dial(ctx, u, &websocket.DialOptions{HTTPClient: c.http, HTTPHeader: c.header}) //nolint:bodyclose // Dial owns the body
	if err != nil {
		if resp != nil && resp.StatusCode >= http.StatusMultipleChoices {
			return api.Exit{}, responseError(resp)
		}
		return api.Exit{}, c.connectionError(ctx, err)
	}
	defer func() { _ = conn.CloseNow() }()
	conn.SetReadLimit(1 + api.MaxChunk)
	if cmd.Connected != nil {
		if err := cmd.Connected(); err != nil {
			return api.Exit{}, err
		}
	}
	if err := conn.Write(ctx, websocket.MessageText, start); err != nil {
		return api.Exit{}, c.connectionError(ctx, err)
	}

	ctx, cancel := context.WithCancelCause(ctx)
	var controls sync.WaitGroup
	controls.Go(func() { cmd.sendControls(ctx, conn) })
	defer controls.Wait()
	defer cancel(nil)
	window := make(chan struct{}, api.StdinWindow)
	if cmd.Stdin != nil {
		go func() {
			if err := sendInput(ctx, conn, cmd.Stdin, window); err != nil {
				cancel(err)
			}
		}()
	}
	exit, err := c.receive(ctx, conn, cmd, window)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return exit, err
}

// checkText refuses bytes that are not UTF-8, which JSON would silently replace.
func checkText(texts ...string) error {
	for _, s := range texts {
		if !utf8.ValidString(s) {
			return fmt.Errorf("%q is not UTF-8; pass such bytes in a file or on a command's standard input", s)
		}
	}
	return nil
}

func checkCommand(args, env []string, dir string) error {
	return checkText(slices.Concat(args, env, []string{dir})...)
}

func (cmd Command) encode(remove bool) ([]byte, error) {
	if err := checkCommand(cmd.Args, cmd.Env, cmd.Dir); err != nil {
		return nil, err
	}
	req := api.ExecRequest{
		Args: cmd.Args, Env: cmd.Env, Dir: cmd.Dir, User: cmd.User, Entrypoint: cmd.Entrypoint,
		TimeoutSecs: cmd.Timeout.Seconds(), Stdin: cmd.Stdin != nil, Remove: remove,
	}
	if cmd.Terminal != nil {
		req.Terminal = &cmd.Terminal.Size
	}
	start, err := json.Marshal(req)
	if len(start) > api.MaxRequestBytes {
		return nil, fmt.Errorf("the command and its environment take %d bytes, and the limit is %d", len(start), api.MaxRequestBytes)
	}
	return start, err
}

// sendControls leaves a failure of the socket for its reader to find.
func (cmd Command) sendControls(ctx context.Context, conn *websocket.Conn) {
	signals := cmd.Signals
	var resizes <-chan api.WindowSize
	if cmd.Terminal != nil {
		resizes = cmd.Terminal.Resizes
	}
	for {
		var control api.ExecControl
		select {
		case <-ctx.Done():
			return
		case size, ok := <-resizes:
			if !ok {
				resizes = nil
				continue
			}
			control.Resize = &size
		case signal, ok := <-signals:
			if !ok {
				signals = nil
				continue
			}
			control.Signal = int(signal)
		}
		if wsjson.Write(ctx, conn, control) != nil {
			return
		}
	}
}

// sendInput returns only the errors of in. If the socket fails, its reader
// finds out why, and the command may simply have ended.
func sendInput(ctx context.Context, conn *websocket.Conn, in io.Reader, window chan<- struct{}) error {
	message := make([]byte, 1+api.MaxChunk)
	message[0] = api.Stdin
	send := func(n int) bool {
		select {
		case window <- struct{}{}:
			return conn.Write(ctx, websocket.MessageBinary, message[:1+n]) == nil
		case <-ctx.Done():
			return false
		}
	}
	for {
		n, err := in.Read(message[1:])
		if n > 0 && !send(n) {
			return nil
		}
		if errors.Is(err, io.EOF) {
			send(0)
			return nil
		}
		if err != nil {
			return fmt.Errorf("read the command's input: %w", err)
		}
	}
}

func (c *Client) receive(ctx context.Context, conn *websocket.Conn, cmd Command, window <-chan struct{}) (api.Exit, error) {
	outputs := map[byte]io.Writer{api.Stdout: cmd.Stdout, api.Stderr: cmd.Stderr}
	var buffer bytes.Buffer
	for {
		kind, err := wsio.ReadMessage(ctx, conn, &buffer)
		switch message := buffer.Bytes(); {
		case err != nil:
			return api.Exit{}, c.connectionError(ctx, err)
		case kind == websocket.MessageText:
			return parseExit(message)
		case len(message) == 0:
		case message[0] == api.StdinTaken:
			select {
			case <-window:
			default:
			}
		case outputs[message[0]] != nil:
			if _, err := outputs[message[0]].Write(message[1:]); err != nil {
				return api.Exit{}, fmt.Errorf("write the command's output: %w", err)
			}
		}
	}
}

func parseExit(message []byte) (api.Exit, error) {
	var end api.ExecEnd
	if err := json.Unmarshal(message, &end); err != nil {
		return api.Exit{}, fmt.Errorf("read the daemon's response: %w", err)
	}
	if end.Error != "" {
		return api.Exit{}, &api.Error{Message: end.Error, Code: end.Code, Status: end.Status}
	}
	return end.Exit, nil
}
