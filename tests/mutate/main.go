// Command mutate shows that the tests hold the rules that keep pages and state.
// It removes each dirty mark and guard and breaks each ordering rule in turn, in an
// overlay that leaves the checkout alone, and fails unless a test then fails.
//
// Run it with make mutate. Arguments select the mutations whose names hold them.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := run(ctx, os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "mutate:", err)
		stop()
		os.Exit(1)
	}
}

func run(ctx context.Context, filters []string) (err error) {
	dir, err := os.MkdirTemp("", "ramify-mutate-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	chosen := slices.DeleteFunc(slices.Clone(mutations), func(m mutation) bool {
		return len(filters) > 0 && !slices.ContainsFunc(filters, func(f string) bool { return strings.Contains(m.name, f) })
	})
	timeouts, alive := map[tests]time.Duration{}, 0
	for i, m := range chosen {
		// A test that fails anyway would prove nothing.
		if timeouts[m.tests] == 0 {
			start := time.Now()
			if _, err := m.tests.run(ctx, dir, nil, 10*time.Minute); err != nil {
				return fmt.Errorf("%v does not pass unchanged: %w", m.tests, err)
			}
			timeouts[m.tests] = 5*time.Since(start) + 20*time.Second
		}
		source, err := m.apply(".")
		if err != nil {
			return err
		}
		failed, err := m.tests.run(ctx, dir, map[string]string{m.file: source}, timeouts[m.tests])
		if err != nil {
			return fmt.Errorf("%s: %w", m.name, err)
		}
		verdict := "killed by " + failed
		if failed == "" {
			verdict = "ALIVE"
			alive++
		}
		fmt.Printf("%2d/%d  %-58s %s\n", i+1, len(chosen), m.name, verdict)
	}
	if alive > 0 || len(chosen) == 0 {
		return fmt.Errorf("%d of %d mutations are alive", alive, len(chosen))
	}
	fmt.Printf("all %d mutations were killed\n", len(chosen))
	return nil
}

// tests is what is expected to notice a mutation.
type tests struct {
	pkg, pattern string
	linux        bool // they need a host that runs Linux guests
}

// failure also matches a test that still waits for an event when time runs out.
var failure = regexp.MustCompile(`(?m)^(?:--- FAIL: |\trunning tests:\s+)(\S+)`)

// run returns the first test that fails with these sources in place, if any. With no sources, a failure is an error.
func (t tests) run(ctx context.Context, dir string, sources map[string]string, timeout time.Duration) (failed string, err error) {
	overlay, err := writeOverlay(dir, sources)
	if err != nil {
		return "", err
	}
	emuexec, err := filepath.Abs("bin/test/emuexec")
	if err != nil {
		return "", err
	}
	args, wrapper := []string{"test", overlay, "-count=1", "-failfast", "-vet=off", "-timeout", timeout.String(), "-run", t.pattern}, "'"+emuexec+"'"
	if t.linux {
		args = append(args, "-tags", "linuxguest")
	} else {
		wrapper += " -need ring3"
	}
	path := os.Getenv("PATH")
	if strings.HasPrefix(t.pkg, "./tests/") {
		if out, err := exec.CommandContext(ctx, "go", "build", overlay, "-trimpath", "-o", dir+"/", "./cmd/...").CombinedOutput(); err != nil {
			return "", fmt.Errorf("building the programs: %w\n%s", err, out)
		}
		path = dir + string(os.PathListSeparator) + path
	}
	test := exec.CommandContext(ctx, "go", append(args, "-exec", wrapper, t.pkg)...)
	// A property that fails would otherwise save its case in the checkout.
	test.Env = append(os.Environ(), "PATH="+path, "RAPID_NOFAILFILE=true")
	out, err := test.CombinedOutput()
	if match := failure.FindSubmatch(out); match != nil && sources != nil {
		return string(match[1]), ctx.Err()
	}
	if err != nil || strings.Contains(string(out), "no tests to run") {
		return "", errors.Join(fmt.Errorf("go test says:\n%s", out), err)
	}
	return "", nil
}

// writeOverlay returns the go command's flag for building with these sources.
func writeOverlay(dir string, sources map[string]string) (flag string, err error) {
	replace := map[string]string{}
	for file, source := range sources {
		replace[file] = filepath.Join(dir, filepath.Base(file))
		if err := os.WriteFile(replace[file], []byte(source), 0o600); err != nil {
			return "", err
		}
	}
	text, err := json.Marshal(map[string]any{"Replace": replace})
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "overlay.json")
	return "-overlay=" + path, os.WriteFile(path, text, 0o600)
}
