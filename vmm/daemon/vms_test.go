package daemon

import (
	"context"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ramify-vmm/ramify/guest/program"
	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/tests/oldlinux"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/catalog"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/events"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/launcher"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/sandbox"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
	"github.com/ramify-vmm/ramify/vmm/daemon/settings"
	"github.com/ramify-vmm/ramify/vmm/internal/hostio"
)

func TestAVMIsFoundByNameIDOrUniquePrefix(t *testing.T) {
	r := openWithoutWorkers(t, serviceConfig{}, exited("12ab", "web"), exited("12cd", "db"), exited("9999", "12c"))
	for ref, want := range map[string]string{"web": "12ab", "12cd": "12cd", "12a": "12ab", "9": "9999", "12c": "9999"} {
		if got, err := r.vms.Get(ref); err != nil || got.ID != want {
			t.Errorf("%q is %q, %v; want %s", ref, got.ID, err, want)
		}
	}
	_, err := r.vms.Get("12")
	wantKind(t, err, errs.ErrInvalid, "2 VMs")
	for _, ref := range []string{"", "we", "../12ab"} {
		_, err = r.vms.Get(ref)
		wantKind(t, err, errs.ErrNotFound, "no VM")
	}
}

func TestAnEndedVMKeepsItsConsoleUntilRemoved(t *testing.T) {
	r := openWithoutWorkers(t, serviceConfig{}, exited("12ab", "web"))
	var console strings.Builder
	must(t, r.guests().Console(t.Context(), "web", &console, true))
	if console.String() != "bye\n" {
		t.Errorf("the console is %q", console.String())
	}
	_, err := r.guests().Exec(t.Context(), "web", wire.Command{Args: []string{"true"}})
	wantKind(t, err, errs.ErrConflict, "it powered off")
	_, err = r.vms.Branch(t.Context(), "web", api.BranchRequest{N: 1, Tag: "t"}, nil)
	wantKind(t, err, errs.ErrConflict, "it powered off")
	_, err = r.vms.Create(t.Context(), api.CreateRequest{Workload: "idle", Name: "12ab"}, sandbox.CreateOptions{})
	wantKind(t, err, errs.ErrConflict, "in use")
	// A new VM that does not start gives the name back.
	if _, err = r.vms.Create(t.Context(), api.CreateRequest{Workload: "idle", Name: "web"}, sandbox.CreateOptions{}); err == nil || r.record("12ab").Name != "web" {
		t.Errorf("after %v, the VM is named %s", err, r.record("12ab").Name)
	}

	must(t, r.vms.Remove(t.Context(), "web"))
	if left, _ := os.ReadDir(r.records.Files.Path); len(left)+len(r.vms.List(nil)) > 0 {
		t.Errorf("left the files %v and the VMs %v", left, r.vms.List(nil))
	}
	claim, err := r.catalog.Claim("t", nil) // the failed branch has released it
	must(t, err)
	claim.Release()
	if _, err := r.vms.Create(t.Context(), api.CreateRequest{Workload: "idle", Name: "web"}, sandbox.CreateOptions{}); !strings.Contains(fmt.Sprint(err), "/nonexistent") {
		t.Errorf("the name is not free: %v", err)
	}
}

func TestAFailedCreateLeavesNothing(t *testing.T) {
	r := openWithoutWorkers(t, configured(settings.Config{MaxSandboxes: 3}))
	commitBlank(t, r.store, snapshot.Tag{Name: "t"})
	// The second attempt would find the first one's names, or pass the limit.
	for range 2 {
		_, err := r.vms.Create(t.Context(), api.CreateRequest{SnapshotTag: "t", N: new(3), Name: "w"}, sandbox.CreateOptions{})
		wantError(t, err, "/nonexistent")
	}
	if u, err := r.usage(); err != nil || u.Workers+u.Sandboxes > 0 {
		t.Errorf("left %+v, %v", u, err)
	}
}

func TestOpenClearsWhatAKilledDaemonLeft(t *testing.T) {
	dir := t.TempDir()
	debris := []string{"vms/77.json.new", "vms/78.json", "workers/stray.sock", "workers/gone.sock"}
	for _, name := range debris {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		must(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
	}
	r := openWithoutWorkers(t, serviceConfig{dir: dir}, record.Record{ID: "12ab", Spec: spec.Spec{Name: "web"}, State: api.StateRunning, PID: 1, Socket: "gone.sock"})

	for _, name := range debris {
		if _, err := os.Lstat(filepath.Join(dir, name)); err == nil {
			t.Errorf("%s is still there", name)
		}
	}
	if all := r.vms.List(nil); len(all) != 1 || all[0].State != api.StateDead || all[0].Reason == "" || all[0].PID != 0 {
		t.Errorf("listed %+v", all)
	}
	if n := record.CountRunning(dir); n != 0 {
		t.Errorf("%d records still say running", n)
	}
}

func TestAHostThatCannotRunLinuxRefusesIt(t *testing.T) {
	r := openWithoutWorkers(t, serviceConfig{startup: startup{NoLinux: "use the emulated host"}})
	commitBlank(t, r.store, catalog.Meta{}.Tag("t"))
	for _, req := range []api.CreateRequest{{}, {SnapshotTag: "t"}} {
		_, err := r.vms.Create(t.Context(), req, sandbox.CreateOptions{})
		wantKind(t, err, errs.ErrInvalid, r.cfg.NoLinux)
	}
}

func TestShutdownEndsRequestsAndRefusesNewOnes(t *testing.T) {
	r := openWithoutWorkers(t, serviceConfig{}, exited("12ab", "web"))
	ctx, leave, err := r.drain.Enter(t.Context())
	must(t, err)
	interrupted := context.Canceled
	context.AfterFunc(ctx, func() { leave(&interrupted) })

	done, err := r.vms.Shutdown(t.Context(), api.ShutdownRequest{}, nil)
	must(t, err)
	wantKind(t, interrupted, errs.ErrUnavailable, "shutting down")
	if len(done.Suspended) > 0 || len(r.vms.List(nil)) != 1 {
		t.Errorf("an ended VM was not left alone: %+v", done)
	}
	_, err = r.vms.Create(t.Context(), api.CreateRequest{}, sandbox.CreateOptions{})
	wantKind(t, err, errs.ErrUnavailable, "shutting down")
}

func TestSettingsAreInherited(t *testing.T) {
	r := newTestDaemon(t, serviceConfig{})
	r.boot(api.CreateRequest{Name: "w", Labels: map[string]string{"a": "1", "b": "1"}, Env: []string{"A=1", "B=1"}, TTLSecs: 3600, IdleSecs: 3600})
	b := r.branch("w", api.BranchRequest{N: 1, Labels: map[string]string{"b": "2"}, Env: []string{"B=2"}})
	child := r.record(b.Children[0])
	if !maps.Equal(child.Labels, map[string]string{"a": "1", "b": "2"}) || !slices.Equal(child.Env, []string{"A=1", "B=2"}) || !child.Expires.IsZero() || child.IdleSecs != 0 {
		t.Errorf("the child is %+v", child)
	}
	if found := r.vms.List(map[string]string{"a": "1", "b": "1"}); len(found) != 1 || found[0].Name != "w" {
		t.Errorf("selected %+v", found)
	}
	r.suspend("w", "")
	if s := r.create(api.CreateRequest{SnapshotTag: "w"}); !s.Named || s.Labels["b"] != "1" || s.ExpiresAtUnix == 0 || s.IdleSecs != 3600 {
		t.Errorf("it came back as %+v", s)
	}
	wantKind(t, r.guests().WithAgent(t.Context(), "w", nil), errs.ErrInvalid, "workload guest")
}

func TestBadSettingsAreRefused(t *testing.T) {
	r := openWithoutWorkers(t, serviceConfig{})
	for says, req := range map[string]api.CreateRequest{
		"labels: the key":   {Labels: map[string]string{"a=b": ""}},
		"labels: the value": {Labels: map[string]string{"a": "\u202e"}},
		"KEY=VALUE":         {Env: []string{"A"}},
		"env is larger":     {Env: []string{"A=" + strings.Repeat("x", 32<<10)}},
		"ttl_secs":          {TTLSecs: -1},
		"idle_secs":         {IdleSecs: 1e300},
		"memory_limit_mib":  {MemoryLimitMiB: new(int64(15))},
	} {
		_, err := r.vms.Create(t.Context(), req, sandbox.CreateOptions{})
		wantKind(t, err, errs.ErrInvalid, says)
	}
}

func TestAProgramIsNoKernel(t *testing.T) {
	self, err := os.Open("/proc/self/exe")
	must(t, err)
	defer self.Close()
	_, err = openWithoutWorkers(t, serviceConfig{}).vms.Create(t.Context(), api.CreateRequest{}, sandbox.CreateOptions{Kernel: self})
	wantKind(t, err, errs.ErrInvalid, "ordinary program")
}

func TestExpiryAndIdlenessOutlastARestart(t *testing.T) {
	r := newTestDaemon(t, serviceConfig{})
	for name, shorten := range map[string]func(*record.Record){
		api.EndExpired: func(r *record.Record) { r.Expires = time.Now() },
		api.EndIdle:    func(r *record.Record) { r.IdleSecs = 0.001 },
	} {
		r.boot(api.CreateRequest{Name: name, TTLSecs: 3600, IdleSecs: 3600})
		r.restartWith(name, shorten)
		if e := r.await(events.SandboxEnded); e.Name != name || e.Reason != name {
			t.Errorf("%s: %+v", name, e)
		}
	}
	if r.catalog.NewestSuspension(api.EndIdle) == "" {
		t.Error("the idle VM was not stored")
	}
}

func TestTheDefaultImageIsASetting(t *testing.T) {
	r := openWithoutWorkers(t, configured(settings.Config{DefaultImage: "absent"}))
	_, err := r.vms.Create(t.Context(), api.CreateRequest{}, sandbox.CreateOptions{})
	wantKind(t, err, errs.ErrNotFound, "absent")
}

// wantTracker checks the record, and that the worker agrees: only uffd has a userfaultfd.
func (r *testDaemon) wantTracker(s api.Sandbox, want string) {
	r.t.Helper()
	fds, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", s.PID))
	must(r.t, err)
	protects := false
	for _, fd := range fds {
		target, _ := os.Readlink(fd) // some close meanwhile
		protects = protects || target == "anon_inode:[userfaultfd]"
	}
	if s.Tracker != want || protects != (want == "uffd") {
		r.t.Errorf("VM %s has the tracker %q, want %q; its worker has a userfaultfd: %v", s.Name, s.Tracker, want, protects)
	}
}

func TestTrackerIsInheritedUnlessAnotherIsAsked(t *testing.T) {
	typed, tracker := " Userfaultfd", "uffd"
	if oldlinux.Lacks(oldlinux.Running(), tracker) {
		typed, tracker = " Ring", "ring"
	}
	r := newTestDaemon(t, serviceConfig{})
	r.wantTracker(r.boot(api.CreateRequest{Name: "w", Tracker: typed}), tracker)
	state := r.state("w", "256K")
	r.restart()
	r.wantTracker(r.branch("w", api.BranchRequest{N: 1, Tag: "t"}).Sandboxes[0], tracker)
	r.suspend("w", "")
	r.wantTracker(r.create(api.CreateRequest{SnapshotTag: "w"}), tracker)
	r.wantTracker(r.create(api.CreateRequest{SnapshotTag: "t", Name: "other", Tracker: "bitmap"}), "bitmap")
	if r.state("w") != state || r.state("other") != state {
		t.Error("a guest has changed on its way")
	}
}

func TestUnknownTrackerIsRefused(t *testing.T) {
	_, err := openWithoutWorkers(t, serviceConfig{}).vms.Create(t.Context(), api.CreateRequest{Workload: "idle", Tracker: "pml"}, sandbox.CreateOptions{})
	wantKind(t, err, errs.ErrInvalid, `no tracker "pml": choose one of bitmap, manual, adaptive, ring, uffd, compare`)
}

func TestNoPoolServesAnotherTracker(t *testing.T) {
	r := openWithoutWorkers(t, serviceConfig{})
	for asked, served := range map[string]bool{"": true, "bitmap": true, "ring": false} {
		src, err := r.launcher.Resolve(api.CreateRequest{Workload: "idle", Tracker: asked}, nil)
		if must(t, err); (src.Key != launcher.Key{}) != served {
			t.Errorf("with the tracker %q, pools are asked for %+v", asked, src.Key)
		}
	}
}

func TestAPartialRequestReportsEachVM(t *testing.T) {
	// Of the three VMs, only the warm one can start: the worker's program is gone by then.
	worker, err := program.Find(program.Worker)
	must(t, err)
	link := filepath.Join(t.TempDir(), program.Worker)
	for _, partial := range []bool{false, true} {
		must(t, os.Symlink(worker, link))
		r := newTestDaemon(t, serviceConfig{workerProgram: link})
		r.boot(api.CreateRequest{Name: "source"})
		r.suspend("source", "t")
		r.restart() // which ends the spare workers
		r.fillPool(api.PoolRequest{Name: "p", SnapshotTag: "t", Warm: 1})
		must(t, os.Remove(link))
		made, err := r.vms.Create(t.Context(), api.CreateRequest{SnapshotTag: "t", N: new(3), Name: "w", Partial: partial}, sandbox.CreateOptions{})
		failed := slices.DeleteFunc(made, func(s api.Sandbox) bool { return s.State != api.StateFailed })
		if running := r.running(); !partial && (err == nil || running > 0) {
			t.Errorf("the request gave %v, and %d VMs run", err, running)
		} else if partial && (err != nil || running != 1 || len(failed) != 2 || !strings.Contains(failed[0].Reason, link)) {
			t.Errorf("the partial request gave %v; %+v failed, and %d VMs run", err, failed, running)
		}
	}
}

func TestDeadlineRulesAndPortsChangeWhileAVMRuns(t *testing.T) {
	r := newTestDaemon(t, serviceConfig{network: hostio.LoopbackOnly(hostio.LocalNetwork())})
	update := func(u api.UpdateRequest) (api.Sandbox, error) { return r.vms.Update(t.Context(), "w", u) }
	listening := func(p api.Port) bool {
		conn, err := net.Dial("tcp", p.Host.String())
		return err == nil && conn.Close() == nil
	}
	first := r.boot(api.CreateRequest{Name: "w", TTLSecs: 3600, Network: api.Network{Publish: []string{"80", "81"}}}).Ports

	s, err := update(api.UpdateRequest{TTLSecs: new(0.0), Unpublish: []uint16{81}, Network: api.Network{Egress: api.Egress{Net: api.NetNone}, Publish: []string{"80", "82"}}})
	must(t, err)
	if s.ExpiresAtUnix != 0 || s.Egress.Net != api.NetNone || s.Ports[0] != first[0] || !listening(s.Ports[0]) || !listening(s.Ports[1]) || listening(first[1]) {
		t.Errorf("the ports were %v, and the VM is %+v", first, s)
	}

	other := r.boot(api.CreateRequest{Network: api.Network{Publish: []string{"80"}}}).Ports[0]
	_, err = update(api.UpdateRequest{TTLSecs: new(1.0), Network: api.Network{Publish: []string{"83", other.Host.String() + ":84"}}})
	wantKind(t, err, errs.ErrConflict, "port 84")
	r.restart()
	if now := r.record("w").Describe(); !slices.Equal(now.Ports, s.Ports) || now.ExpiresAtUnix != 0 || now.Egress.Net != api.NetNone {
		t.Errorf("after a refused change and a restart the VM is %+v", now)
	}

	must(t, failure(update(api.UpdateRequest{TTLSecs: new(0.001)})))
	if e := r.await(events.SandboxEnded); e.Name != "w" || e.Reason != api.EndExpired {
		t.Errorf("got %+v", e)
	}
}

func TestEveryCallFindsAVMThatKeepsFallingIdle(t *testing.T) {
	r := newTestDaemon(t, serviceConfig{network: hostio.LoopbackOnly(hostio.LocalNetwork())})
	port := r.boot(api.CreateRequest{Name: "w", Network: api.Network{Publish: []string{"80"}}}).Ports[0]
	want := r.state("w", "1M")
	r.suspendIdle("w")
	if _, err := r.vms.Create(t.Context(), api.CreateRequest{Workload: "idle", Network: api.Network{Publish: []string{port.Host.String() + ":80"}}}, sandbox.CreateOptions{}); err == nil {
		t.Error("the idle VM has given its port up")
	}
	// The pauses make the calls meet each step of a suspension.
	for pause := range 30 {
		if got := r.state("w"); got != want {
			t.Fatalf("its memory is %s, want %s", got, want)
		}
		time.Sleep(time.Duration(pause) * time.Millisecond)
	}
	if ports := r.record("w").Ports; ports[0] != port {
		t.Errorf("its port has moved from %v to %v", port, ports)
	}
	r.boot(api.CreateRequest{Name: "asked"})
	r.suspend("asked", "")
	_, err := r.guests().Exec(t.Context(), "asked", wire.Command{Args: []string{"verify"}})
	wantKind(t, err, errs.ErrConflict, "is suspended")
}

func TestASubscriberFindsTheChangeInTheLists(t *testing.T) {
	var r *testDaemon
	var got []string
	r = newTestDaemon(t, serviceConfig{subscribers: []func(context.Context, events.Event){func(_ context.Context, e events.Event) {
		got = append(got, fmt.Sprint(e.Kind, " ", len(r.vms.List(nil)), len(r.pools.List())))
	}}}, exited("12ab", "old"))
	must(t, r.vms.Remove(t.Context(), "old"))
	must(t, r.vms.Remove(t.Context(), r.boot(api.CreateRequest{}).ID))
	r.fillPool(api.PoolRequest{Name: "p", Workload: "idle"})
	if want := []string{"sandbox.removed 0 0", "sandbox.created 1 0", "sandbox.ended 0 0", "pool.created 0 1"}; !slices.Equal(got, want) {
		t.Errorf("the events, with the numbers of VMs and pools, are %q, want %q", got, want)
	}
}
