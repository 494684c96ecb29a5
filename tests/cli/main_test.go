// Package cli tests the built programs on real guests, as a user would type them.
//
// A Linux guest is expensive on the emulated host, so the tests that need one share a
// home and its templates. Those that run in parallel name what they make after
// themselves; one that disturbs the whole home does not run in parallel.
package cli

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/vmm/api"
)

// smallMemory is the size of the guests that boot starts.
const smallMemory = "128M"

var shared *harness.Home

func TestMain(m *testing.M) {
	var err error
	if shared, err = harness.Open(context.Background(), harness.Linux); err == nil {
		err = shared.TrustTestServers()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := m.Run()
	if err := shared.Close(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// boot starts a small Linux guest for the length of the test.
func boot(r harness.CLI, args ...string) api.Sandbox {
	r.T.Helper()
	vm := harness.MustJSON[api.Sandbox](r, append([]string{"boot", "--mem", smallMemory}, args...)...)
	removeLater(r, vm.ID)
	return vm
}

// start runs a command that prints the ids of VMs, which last as long as the test.
func start(r harness.CLI, args ...string) []string {
	r.T.Helper()
	ids := strings.Split(r.Must(args...), "\n")
	removeLater(r, ids...)
	return ids
}

// removeLater removes those of the VMs that the test leaves.
func removeLater(r harness.CLI, ids ...string) {
	r.T.Cleanup(func() { r.Try(append([]string{"rm"}, ids...)...) })
}

// tagFor returns a tag that is removed when the test ends.
func tagFor(r harness.CLI, suffix string) string {
	tag := strings.ReplaceAll(r.T.Name(), "/", "-") + "-" + suffix
	r.T.Cleanup(func() { r.Try("snapshot", "rm", tag) })
	return tag
}

// listed finds a VM in "ramify ls" by its id or name.
func listed(r harness.CLI, vm string) (api.Sandbox, bool) {
	r.T.Helper()
	all := harness.MustJSON[[]api.Sandbox](r, "ls")
	i := slices.IndexFunc(all, func(s api.Sandbox) bool { return s.ID == vm || s.Name == vm })
	if i < 0 {
		return api.Sandbox{}, false
	}
	return all[i], true
}

func wantNoProcesses(r harness.CLI, after string) {
	r.T.Helper()
	if left, err := r.Processes(); err != nil || len(left) > 0 {
		r.T.Errorf("%s left the processes %v, %v", after, left, err)
	}
}

func succeed(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %#v, want %#v", what, got, want)
	}
}

func contains(t testing.TB, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%s lacks %q:\n%s", what, part, text)
		}
	}
}
