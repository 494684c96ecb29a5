package harness

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// interruptGrace is how long an interrupted command has to undo its request.
const interruptGrace = 20 * time.Second

// A Result is how a command ended.
type Result struct {
	Args           []string
	Stdout, Stderr string
	// Code is the exit code, or -1 after a signal.
	Code int
}

// String describes the result for a failure's message.
func (r Result) String() string {
	return fmt.Sprintf("ramify %q exited with %d\nstdout: %.2000q\nstderr: %.4000s", r.Args, r.Code, r.Stdout, r.Stderr)
}

// Command prepares "ramify args..." in the home. When ctx ends, it gets SIGINT.
func (h *Home) Command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(h.bin(), "ramify"), args...)
	cmd.Env = slices.Clone(h.env)
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = interruptGrace
	return cmd
}

// Collect runs a command from [Home.Command] and collects its output. It fails
// only if the command could not be started.
func Collect(cmd *exec.Cmd) (Result, error) {
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		return Result{}, err
	}
	return Result{Args: cmd.Args[1:], Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}, nil
}

// run runs "ramify args..." with stdin, which may be nil. No exit code is an
// error, but the end of ctx is.
func (h *Home) run(ctx context.Context, stdin io.Reader, args ...string) (Result, error) {
	cmd := h.Command(ctx, args...)
	cmd.Stdin = stdin
	r, err := Collect(cmd)
	if err == nil && ctx.Err() != nil {
		err = fmt.Errorf("%w: %s", ctx.Err(), r)
	}
	return r, err
}

// Output runs a command that must succeed, and returns its standard output
// without the last newline.
func (h *Home) Output(ctx context.Context, args ...string) (string, error) {
	r, err := h.run(ctx, nil, args...)
	if err == nil && r.Code != 0 {
		err = fmt.Errorf("%s", r)
	}
	return strings.TrimSuffix(r.Stdout, "\n"), err
}
