package faults

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/tests/internal/inject"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
)

func TestMain(m *testing.M) {
	inject.Main()
	m.Run()
}

const (
	// requestTimeout bounds one request, or one wait, on a slow and busy machine.
	requestTimeout = 2 * time.Minute

	guestMemory int64 = 64 << 20
	// The guest writes only when told to, so its sum tells one state from another.
	guestWorkload = "touch:256K"

	// baseTag is the state that fresh VMs start from.
	baseTag = "base"
)

// A fixture is a home whose daemons run under a supervisor. Its methods end the test
// when they fail.
type fixture struct {
	*testing.T
	*sharedState
}

// A sharedState is the part of a fixture that subtests share.
type sharedState struct {
	home  *harness.Home
	store string
	calls *inject.Supervisor
	flags []string // of the daemon

	daemon    *harness.Daemon
	daemonPID atomic.Int64
	api       *client.Client
}

// emptyFixture has no daemon yet.
func emptyFixture(t *testing.T) fixture {
	t.Helper()
	home := harness.New(t, harness.Workload).Home
	if home.Host != api.HostKVM {
		t.Fatal("these tests need KVM on their own kernel; run them with go test -exec 'emuexec -need ring3'")
	}
	r := fixture{t, &sharedState{home: home, store: filepath.Join(home.Dir, "store")}}
	var err error
	r.calls, err = inject.New()
	r.must(err)
	t.Cleanup(func() {
		if r.api != nil {
			r.api.Close()
		}
		if err := r.calls.Close(); err != nil {
			t.Error(err)
		}
	})
	return r
}

// newFixture has a daemon, the base tag and no VM.
func newFixture(t *testing.T) fixture {
	t.Helper()
	r := emptyFixture(t)
	r.start()
	r.makeBase()
	return r
}

func (r fixture) makeBase() {
	r.Helper()
	vm := r.boot()
	r.tag(vm.ID, baseTag)
	r.remove(vm.ID)
}

// step runs a subtest. Once one has failed the home is suspect, so the rest are not run.
func (r fixture) step(name string, run func(fixture)) {
	r.Helper()
	if !r.Run(name, func(t *testing.T) { run(fixture{t, r.sharedState}) }) {
		r.FailNow()
	}
}

func (r fixture) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// ctx is the context for one request.
func (r fixture) ctx() context.Context {
	ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
	r.Cleanup(cancel)
	return ctx
}

// eventually waits for work that the daemon does in the background and announces
// to nobody. check says what is still wrong.
func (r fixture) eventually(check func() error) {
	r.Helper()
	deadline := time.Now().Add(requestTimeout)
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			r.Fatal(err)
		}
		time.Sleep(pause)
	}
}

func (r fixture) start(volumes ...inject.Volume) {
	r.Helper()
	var err error
	r.daemon, err = r.home.Serve(r.ctx(), func(cmd *exec.Cmd) error { return r.calls.Start(cmd, volumes...) }, r.flags...)
	r.must(err)
	r.daemonPID.Store(int64(r.daemon.Process.Pid))
	r.api = r.home.Client()
}

// restart kills the daemon, if it lives, and starts the next.
func (r fixture) restart() {
	r.Helper()
	r.daemon.Kill()
	r.api.Close()
	r.start()
}

func bootRequest(name string) api.CreateRequest {
	return api.CreateRequest{Name: name, Workload: guestWorkload, MemoryBytes: new(guestMemory)}
}

func (r fixture) create(req api.CreateRequest) api.Sandbox {
	r.Helper()
	vms, err := r.api.Create(r.ctx(), req, nil)
	r.must(err)
	return vms[0]
}

func (r fixture) boot() api.Sandbox {
	r.Helper()
	return r.create(bootRequest(""))
}

func (r fixture) resume(tag string) api.Sandbox {
	r.Helper()
	return r.create(api.CreateRequest{SnapshotTag: tag})
}

func (r fixture) branch(vm string, req api.BranchRequest) api.Branch {
	r.Helper()
	b, err := r.api.Branch(r.ctx(), vm, req)
	r.must(err)
	return b
}

func (r fixture) tag(vm, tag string) api.Branch {
	r.Helper()
	return r.branch(vm, api.BranchRequest{Tag: tag})
}

func (r fixture) remove(vms ...string) {
	r.Helper()
	for _, vm := range vms {
		r.must(r.api.Remove(r.ctx(), vm))
	}
}

func (r fixture) untag(tags ...string) {
	r.Helper()
	for _, tag := range tags {
		r.must(r.api.RemoveSnapshot(r.ctx(), tag))
	}
}

func (r fixture) vms() []api.Sandbox {
	r.Helper()
	vms, err := r.api.Sandboxes(r.ctx())
	r.must(err)
	return vms
}

func (r fixture) status() api.Status {
	r.Helper()
	status, err := r.api.Status(r.ctx())
	r.must(err)
	return status
}

func (r fixture) tags() (names []string) {
	r.Helper()
	all, err := r.api.Snapshots(r.ctx())
	r.must(err)
	for _, s := range all {
		names = append(names, s.Tag)
	}
	return names
}

func isNotFound(err error) bool { return api.HasCode(err, api.CodeNotFound) }

// exec runs a command of the workload guest, which must succeed.
func (r fixture) exec(vm string, args ...string) string {
	r.Helper()
	var out, stderr strings.Builder
	exit, err := r.api.Exec(r.ctx(), vm, client.Command{Args: args, Stdout: &out, Stderr: &stderr})
	if err != nil || exit.ExitCode != 0 {
		r.Fatalf("%q in VM %s: exit code %d, %v\n%s%s", args, vm, exit.ExitCode, err, &out, &stderr)
	}
	return strings.TrimSpace(out.String())
}

// A dirtyVM is a VM with pages that no snapshot has yet, and its guest's sum.
type dirtyVM struct {
	api.Sandbox
	sum string
}

// dirty has a guest write size bytes at offset.
func (r fixture) dirty(vm api.Sandbox, size, offset string) dirtyVM {
	r.Helper()
	r.exec(vm.ID, "touch", size, offset)
	return dirtyVM{vm, r.exec(vm.ID, "sum")}
}

// fresh resumes the base tag and writes to it, so that every attempt makes the
// same calls. It returns when the daemon has replaced the spare worker.
func (r fixture) fresh(size string) dirtyVM {
	r.Helper()
	s := r.dirty(r.resume(baseTag), size, "128K")
	r.eventually(func() error {
		if r.status().SpareWorkers == 0 {
			return errors.New("the daemon keeps no spare worker")
		}
		return nil
	})
	return s
}

// wantVM checks that a VM runs, has no stale page and is in the state with this sum.
func (r fixture) wantVM(vm, sum string) {
	r.Helper()
	r.exec(vm, "verify")
	if got := r.exec(vm, "sum"); got != sum {
		r.Fatalf("VM %s has the sum %s, want %s", vm, got, sum)
	}
}

// wantTag checks a tag's files, and a VM that resumes from it.
func (r fixture) wantTag(tag, sum string) {
	r.Helper()
	if v, err := r.api.Verify(r.ctx(), tag); err != nil || !v.OK {
		r.Fatalf("verifying %s: %+v, %v", tag, v, err)
	}
	vm := r.resume(tag)
	r.wantVM(vm.ID, sum)
	r.remove(vm.ID)
}

// wantNextSnapshot checks that a VM runs on, and that its next snapshot lacks nothing.
func (r fixture) wantNextSnapshot(s dirtyVM) {
	r.Helper()
	r.wantVM(s.ID, s.sum)
	b := r.branch(s.ID, api.BranchRequest{N: 1, Verify: true})
	if !b.Verified {
		r.Fatal("the snapshot was not verified")
	}
	r.wantVM(b.Children[0], s.sum)
	r.remove(b.Children...)
}

// names lists a directory, which may have gone.
func (r fixture) names(path ...string) (names []string) {
	r.Helper()
	entries, err := os.ReadDir(filepath.Join(path...))
	if !errors.Is(err, fs.ErrNotExist) {
		r.must(err)
	}
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// withCopy opens a copy of a store that a daemon has locked.
func (r fixture) withCopy(store string, use func(*snapshot.Store) error) {
	r.Helper()
	dir := r.TempDir()
	r.eventually(func() error { // the collector may take a file from under the copy
		return errors.Join(os.RemoveAll(dir), os.CopyFS(dir, os.DirFS(store)))
	})
	st, err := snapshot.Open(dir)
	r.must(err)
	r.must(errors.Join(use(st), st.Close()))
}
