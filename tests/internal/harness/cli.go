package harness

import (
	"context"
	"encoding/json"
	"io"
	"regexp"
	"strings"
	"testing"
	"time"
)

// Timeout bounds one command of a test. It allows for empty caches on a busy machine.
const Timeout = 10 * time.Minute

const logLines = 30

var panicked = regexp.MustCompile(`event=sandbox\.ended id=(\w+) .*reason=panicked`)

// Context returns a context that ends with the test, or after [Timeout].
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Timeout)
	t.Cleanup(cancel)
	return ctx
}

// A CLI is one test's view of a home. Its own methods end the test when they
// fail, so only the test's goroutine may call them.
type CLI struct {
	*Home
	T testing.TB
}

// New opens a home that is closed when the test ends.
func New(t testing.TB, kind Kind, env ...string) CLI {
	t.Helper()
	h, err := Open(t.Context(), kind, env...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := h.Close(); err != nil {
			t.Error(err)
		}
	})
	return h.For(t)
}

// For returns t's view of the home. If t fails, it shows the end of the daemon's log, and of the console of each guest that has panicked.
func (h *Home) For(t testing.TB) CLI {
	c := CLI{Home: h, T: t}
	t.Cleanup(func() {
		if !t.Failed() {
			return
		}
		log := h.Log()
		lines := strings.SplitAfter(log, "\n")
		t.Logf("the end of the daemon's log:\n%s", strings.Join(lines[max(0, len(lines)-logLines):], ""))
		for _, ended := range panicked.FindAllStringSubmatch(log, -1) {
			r := c.Try("logs", "--console", "--tail", "150", ended[1])
			t.Logf("the end of the console of %s:\n%s%s", ended[1], r.Stdout, r.Stderr)
		}
	})
	return c
}

// context does not descend from the test's, which ends before its clean-ups run.
func (CLI) context() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), Timeout)
}

// Feed runs a command with stdin, whatever its exit code.
func (c CLI) Feed(stdin io.Reader, args ...string) Result {
	c.T.Helper()
	ctx, cancel := c.context()
	defer cancel()
	r, err := c.run(ctx, stdin, args...)
	if err != nil {
		c.T.Fatal(err)
	}
	return r
}

// Try runs a command, whatever its exit code.
func (c CLI) Try(args ...string) Result {
	c.T.Helper()
	return c.Feed(nil, args...)
}

// Must runs a command that must succeed, and returns its standard output
// without the last newline.
func (c CLI) Must(args ...string) string {
	c.T.Helper()
	ctx, cancel := c.context()
	defer cancel()
	text, err := c.Output(ctx, args...)
	if err != nil {
		c.T.Fatal(err)
	}
	return text
}

// Fails runs a command that must fail, with phrase in its standard error.
func (c CLI) Fails(phrase string, args ...string) {
	c.T.Helper()
	if r := c.Try(args...); r.Code == 0 || !strings.Contains(r.Stderr, phrase) {
		c.T.Fatalf("want a failure with %q: %v", phrase, r)
	}
}

// Sh is Must for a shell script in a Linux VM. The script ends at its first failure.
func (c CLI) Sh(vm, script string) string {
	c.T.Helper()
	return c.Must("exec", vm, "--", "sh", "-ec", script)
}

// MustJSON runs a command that must succeed with --json, and decodes its output.
func MustJSON[T any](c CLI, args ...string) (v T) {
	c.T.Helper()
	text := c.Must(append([]string{"--json"}, args...)...)
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		c.T.Fatalf("ramify --json %q printed %.2000q: %v", args, text, err)
	}
	return v
}
