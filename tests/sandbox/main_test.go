// Package sandbox tests the commands for working in sandboxes, through the
// built programs and on real guests.
//
// A Linux guest is expensive on the emulated host, so the tests that need one share a
// home and a VM, and keep apart by the names of their files. The others have a
// home each, for the workload guest.
package sandbox

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
)

const (
	// linuxVM names the shared VM, which has Python.
	linuxVM = "shared"
	// linuxMemory is its size, and that of the package's example.
	linuxMemory = "128M"
)

var linuxHome *harness.Home

var bootLinux = sync.OnceValue(func() (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), harness.Timeout)
	defer cancel()
	if linuxHome, err = harness.Open(ctx, harness.Linux); err != nil {
		return err
	}
	_, err = linuxHome.Output(ctx, "boot", "python", "--mem", linuxMemory, "--name", linuxVM, "--env", "KEPT=boot")
	return err
})

func TestMain(m *testing.M) {
	code := m.Run()
	if linuxHome != nil {
		if err := linuxHome.Close(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			code = 1
		}
	}
	os.Exit(code)
}

// linux returns the home in which linuxVM runs.
func linux(t *testing.T) harness.CLI {
	t.Helper()
	t.Parallel()
	if err := bootLinux(); err != nil {
		t.Fatal(err)
	}
	return linuxHome.For(t)
}

// workload returns a new home for the workload guest.
func workload(t *testing.T) harness.CLI {
	t.Helper()
	t.Parallel()
	return harness.New(t, harness.Workload)
}

// line splits a command line that needs no quotes.
func line(format string, args ...any) []string { return strings.Fields(fmt.Sprintf(format, args...)) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %#v, want %#v", what, got, want)
	}
}

// contains takes each run of white space in text as one space.
func contains(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), part) {
			t.Errorf("%s lacks %q:\n%s", what, part, text)
		}
	}
}

// wantExit checks a command's exit code and what it says on standard error.
func wantExit(t *testing.T, r harness.Result, code int, says string) {
	t.Helper()
	if r.Code != code || !strings.Contains(r.Stderr, says) {
		t.Errorf("%v\nwant code %d and %q", r, code, says)
	}
}
