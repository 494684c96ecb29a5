package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/coder/websocket"

	"github.com/ramify-vmm/ramify/vmm/api"
)

// removeTimeout bounds the cleaning up after a Run that was cancelled.
const removeTimeout = time.Minute

// A Command is a program to run in a guest, with no shell.
type Command struct {
	Args []string
	Env  []string // KEY=VALUE
	Dir  string
	// Timeout, unless zero, is when the command and all that it started are killed.
	Timeout time.Duration
	// Stdin may be nil. A Read that is blocked when the command ends is left
	// behind, and what it returns is dropped.
	Stdin io.Reader
	// Stdout and Stderr may be nil. A slow writer slows the command down.
	Stdout, Stderr io.Writer
}

// Exec runs a command in a VM. A command that fails is not an error.
func (c *Client) Exec(ctx context.Context, vm string, cmd Command) (api.Exit, error) {
	return c.exec(ctx, vm, cmd, false)
}

// Run creates one VM as Create does, runs a command in it, and removes it.
func (c *Client) Run(ctx context.Context, req api.CreateRequest, kernel io.Reader, cmd Command) (api.Exit, error) {
	req.N = nil
	made, err := c.Create(ctx, req, kernel)
	if err != nil {
		return api.Exit{}, err
	}
	if len(made) != 1 {
		return api.Exit{}, fmt.Errorf("the daemon made %d VMs in place of one", len(made))
	}
	exit, err := c.exec(ctx, made[0].ID, cmd, true)
	if err != nil {
		// The daemon removes the VM only if the command reached it.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removeTimeout)
		defer cancel()
		_ = c.Remove(ctx, made[0].ID)
	}
	return exit, err
}

func (c *Client) exec(ctx context.Context, vm string, cmd Command, remove bool) (api.Exit, error) {
	start, err := cmd.encode(remove)
	if err != nil {
		return api.Exit{}, err
	}
	u, err := route("sandboxes", vm, "exec").url()
	if err != nil {
		return api.Exit{}, err
	}
	conn, resp, err := websocket.Dial(ctx, u, &websocket.DialOptions{HTTPClient: c.http}) //nolint:bodyclose // Dial owns the body
	if err != nil {
		if resp != nil && resp.StatusCode >= http.StatusBadRequest {
			return api.Exit{}, refusalOf(resp)
		}
		return api.Exit{}, broken(ctx, err)
	}
	defer func() { _ = conn.CloseNow() }()
	conn.SetReadLimit(1 + api.MaxChunk)
	if err := conn.Write(ctx, websocket.MessageText, start); err != nil {
		return api.Exit{}, broken(ctx, err)
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	window := make(chan struct{}, api.StdinWindow)
	if cmd.Stdin != nil {
		go func() {
			if err := sendInput(ctx, conn, cmd.Stdin, window); err != nil {
				cancel(err)
			}
		}()
	}
	exit, err := cmd.receive(ctx, conn, window)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return exit, err
}

func (cmd Command) encode(remove bool) ([]byte, error) {
	// JSON would silently replace the bytes that are not UTF-8.
	for _, s := range slices.Concat(cmd.Args, cmd.Env, []string{cmd.Dir}) {
		if !utf8.ValidString(s) {
			return nil, fmt.Errorf("%q is not UTF-8; pass such bytes on the command's standard input", s)
		}
	}
	start, err := json.Marshal(api.ExecRequest{
		Args: cmd.Args, Env: cmd.Env, Dir: cmd.Dir,
		TimeoutSecs: cmd.Timeout.Seconds(), Stdin: cmd.Stdin != nil, Remove: remove,
	})
	if len(start) > api.MaxRequestBytes {
		return nil, fmt.Errorf("the command and its environment take %d bytes, and the limit is %d", len(start), api.MaxRequestBytes)
	}
	return start, err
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

func (cmd Command) receive(ctx context.Context, conn *websocket.Conn, window <-chan struct{}) (api.Exit, error) {
	outputs := map[byte]io.Writer{api.Stdout: cmd.Stdout, api.Stderr: cmd.Stderr}
	for {
		kind, message, err := conn.Read(ctx)
		switch {
		case err != nil:
			return api.Exit{}, broken(ctx, err)
		case kind == websocket.MessageText:
			return ending(message)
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

func ending(message []byte) (api.Exit, error) {
	var end api.ExecEnd
	if err := json.Unmarshal(message, &end); err != nil {
		return api.Exit{}, fmt.Errorf("read the daemon's answer: %w", err)
	}
	if end.Error != "" {
		return api.Exit{}, &api.Error{Message: end.Error, Status: end.Status}
	}
	return end.Exit, nil
}
