// Package tool runs the host's programs for building kernels and images.
package tool

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

// Find looks for a program on PATH and then among the administrator's
// programs, which an ordinary user's PATH leaves out. The error names pkg,
// the Debian package that has it.
func Find(name, pkg string) (string, error) {
	for _, file := range []string{name, "/usr/sbin/" + name, "/sbin/" + name} {
		if path, err := exec.LookPath(file); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not installed; it comes with Debian's package %s", name, pkg)
}

// A Call is one run of a program.
type Call struct {
	Program, Package string // as for Find
	Args, Env        []string
	Dir              string
	Stdout           io.Writer
}

// Run returns what the program wrote to stderr, and quotes it in any error.
// The end of ctx kills the program together with its children.
func (c Call) Run(ctx context.Context) (stderr string, err error) {
	path, err := Find(c.Program, c.Package)
	if err != nil {
		return "", err
	}
	var messages bytes.Buffer
	cmd := exec.CommandContext(ctx, path, c.Args...)
	cmd.Env = append(append(os.Environ(), "LC_ALL=C"), c.Env...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = c.Dir, c.Stdout, &messages
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	err = cmd.Run()
	stderr = strings.TrimSpace(messages.String())
	switch {
	case ctx.Err() != nil:
		return stderr, ctx.Err()
	case err != nil:
		return stderr, fmt.Errorf("%s: %w: %s", c.Program, err, stderr)
	}
	return stderr, nil
}

// Output runs the program and returns what it wrote to stdout.
func (c Call) Output(ctx context.Context) (string, error) {
	var out strings.Builder
	c.Stdout = &out
	_, err := c.Run(ctx)
	return out.String(), err
}
