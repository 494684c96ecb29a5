//go:build soak

package upgrade

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/vmm/api"
)

func TestRunningVMsSurviveAnUpgrade(t *testing.T) {
	h := oldHome(t, harness.Workload)
	if h.Host != api.HostKVM {
		t.Fatal("VMs outlive their daemon only on KVM, which this machine lacks")
	}
	daemon, err := h.Serve(t.Context(), nil)
	must(t, err)
	h.bootConfigured("main")
	h.Must("snapshot", "create", "main", "base")
	base := h.sum("main")
	h.Must("suspend", "main")
	h.Must("resume", "main")
	h.Must("branch", "main", "--name", "child")
	h.Must("pool", "create", "spare", "--tag", "base", "--warm", "1", "--max", "3")
	h.Must("resume", "base", "--name", "claimed")
	worker := h.field("POST /v1/workspaces", `{"name":"work","snapshot_tag":"base"}`, "live_sandbox_id")
	h.Must("boot", "--workload", "churn:8M", "--name", "busy")
	sums := map[string]string{}
	for i, vm := range []string{"main", "child", "claimed", worker} {
		h.Must("exec", vm, "--", "touch", strings.Repeat("1", i+1)+"K")
		sums[vm] = h.sum(vm)
	}
	// The old daemon's own successor sets the standard.
	daemon.Kill()
	daemon, err = h.Serve(t.Context(), nil)
	must(t, err)
	before := h.survey()
	daemon.Kill()

	must(t, h.Install(""))
	h.Must("ls")
	wantWithin(t, "GET", h.survey(), before)
	h.wantConfigured("main")
	port, err := new(net.Dialer).DialContext(t.Context(), "tcp", h.vm("main").Ports[0].Host.String())
	must(t, err)
	must(t, port.Close())
	for vm, sum := range sums {
		equal(t, vm+" in its old worker", h.sum(vm), sum)
	}
	equal(t, "a child of an old worker", h.sum(h.Must("branch", "child", "--verify")), sums["child"])
	h.Must("rollback", "claimed", "base")
	sums["claimed"] = base

	h.request("POST /v1/workspaces/work/suspend", "")
	equal(t, "the workspace", h.sum(h.field("POST /v1/workspaces/work/resume", "", "live_sandbox_id")), sums[worker])
	delete(sums, worker)
	equal(t, "the tag that main may replace", h.Must("suspend", "main"), "main")
	h.Must("shutdown")
	for vm, sum := range sums {
		h.Must("resume", vm)
		equal(t, vm+" in a new worker", h.sum(vm), sum)
	}
	h.wantConfigured("main")
	h.sum(h.Must("resume", "busy"))
}

// codeBlock returns the first block of a language in a page of the release, and the block of text after it.
func codeBlock(t *testing.T, page, language string) (code, output string) {
	t.Helper()
	_, rest, _ := strings.Cut(releaseFile(t, page), "```"+language+"\n")
	if code, rest, _ = strings.Cut(rest, "```"); code == "" {
		t.Fatalf("%s has no block of %s", page, language)
	}
	_, rest, _ = strings.Cut(rest, "```text\n")
	output, _, _ = strings.Cut(rest, "```")
	return code, output
}

func releaseFile(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(*release, name))
	must(t, err)
	return string(text)
}

// newModule makes a module of the files, which builds against this checkout as a user's would.
// It returns a function that runs a command there, and returns its output.
func newModule(t *testing.T, files map[string]string) (run func(args ...string) string) {
	module := t.TempDir()
	for name, text := range files {
		name = filepath.Join(module, name)
		must(t, os.MkdirAll(filepath.Dir(name), 0o700))
		must(t, os.WriteFile(name, []byte(text), 0o600))
	}
	run = func(args ...string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
		cmd.Dir, cmd.Stderr = module, os.Stderr
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("%q: %v\n%s", args, err, out)
		}
		return string(out)
	}
	checkout, err := filepath.Abs("../..")
	must(t, err)
	run("go", "mod", "init", "hello")
	run("go", "work", "init", ".", checkout)
	return run
}

func TestTheOldManualsExamplesRun(t *testing.T) {
	t.Run("Clients", runClientExamples)
	t.Run("Embedders", runEmbeddingExamples)
}

func runClientExamples(t *testing.T) {
	h := oldHome(t, harness.Linux)
	h.Must("boot", "--mem", "128M", "--name", "old")
	h.Sh("old", "echo memory >/dev/shm/m; echo disk >/d")
	h.Must("shutdown")
	must(t, h.Install(""))
	h.Must("resume", "old")
	equal(t, "a guest with the old agent", h.Sh(h.Must("branch", "old", "--name", "new"), "cat /dev/shm/m /d; hostname"), "memory\ndisk\nnew")

	goClient, greetings := codeBlock(t, "docs/api.md", "go")
	run := newModule(t, map[string]string{"client/main.go": goClient, "example/main.go": releaseFile(t, "vmm/client/example/main.go")})
	t.Setenv("RAMIFY_HOME", h.Dir)
	curl, responses := codeBlock(t, "docs/api.md", "sh")
	equal(t, "the branch in curl", run("sh", "-ec", curl), responses)
	equal(t, "the branch in Go", run("go", "run", "./client"), greetings)
	run("go", "run", "./example", h.Socket())
	workload, _ := codeBlock(t, "docs/workload.md", "sh")
	run("sh", "-ec", workload)
	equal(t, "the VM of the workload's page", h.vm("w").State, api.StateRunning)
}

// The page leaves these to its reader.
const trackerContext = `package mine

import (
	"testing"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/dirtylog/trackertest"
)

var _, _ = Tracker(dirtylog.Tracker(nil)), dirtylog.MappingTracker(nil)
var newMine = dirtylog.Userfaultfd().Start
`

func runEmbeddingExamples(t *testing.T) {
	embedder, _ := codeBlock(t, "docs/embedding.md", "go")
	tracker, _ := codeBlock(t, "docs/dirty-tracking.md", "go")
	files := map[string]string{"embedder/main.go": embedder, "mine/mine_test.go": trackerContext + tracker}
	for _, name := range []string{"vmm/example_test.go", "vmm/example_device_test.go", "vmm/example_fuzzer_test.go", "vmm/examples_test.go"} {
		files[name] = releaseFile(t, name)
	}
	run := newModule(t, files)
	equal(t, "the embedder", run("go", "run", "-exec", "ramify-emulate", "./embedder"), "hello from before the branch\n")
	run("go", "test", "-exec", "emuexec", "-tags", "linuxguest", "./vmm")
	// This machine's kernel may be too old for userfaultfd.
	run("env", "RAMIFY_HOST=emulated", "go", "test", "-exec", "ramify-emulate", "./mine")
}
