package bench

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"github.com/ramify-vmm/ramify/guest/program"
)

// includeCLI brings ramify's command line, and those of the peers that are on PATH.
func (t *hostRun) includeCLI(peers ...string) error {
	for _, name := range []string{program.CLI, program.Tools} {
		path, err := program.Find(name)
		if err != nil {
			return err
		}
		t.tools = append(t.tools, path)
	}
	for _, name := range peers {
		if path, err := exec.LookPath(name); err == nil {
			t.tools = append(t.tools, path)
		}
	}
	return nil
}

// has reports whether a peer's program is on PATH, and otherwise says so in the report.
func (r *Report) has(peer string) bool {
	_, err := exec.LookPath(peer)
	if err != nil {
		r.Notes = append(r.Notes, fmt.Sprintf("Left out: the comparison with %s, which is not on PATH.", peer))
	}
	return err == nil
}

// A commandLine is a program that is run as a user would run it.
type commandLine struct {
	path   string
	env    []string
	stdin  io.Reader
	stdout io.Writer // by default it is returned
}

// run returns the output of a command that must succeed.
func (c commandLine) run(ctx context.Context, args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, c.path, args...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = c.env, c.stdin, either[io.Writer](c.stdout == nil, &stdout, c.stdout), &stderr
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("%s %s: %w: %.500s", c.path, strings.Join(args, " "), err, &stderr)
	}
	return strings.TrimSpace(stdout.String()), nil
}

// commandLine returns ramify's, for the session's daemon. [hostRun.includeCLI] has found the program.
func (s *session) commandLine() commandLine {
	path, _ := program.Find(program.CLI)
	return commandLine{path: path, env: append(os.Environ(), "RAMIFY_HOME="+s.home(), "RAMIFY_HOST=kvm")}
}

func (s *session) cli(ctx context.Context, args ...string) (string, error) {
	return s.commandLine().run(ctx, args...)
}
