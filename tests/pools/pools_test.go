// Package pools tests pools through the daemon's socket, with faults from outside.
package pools

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
)

// A home has a daemon, a tag "t" of the workload guest, and a full pool "p" of it.
type home struct {
	harness.CLI
	daemon *harness.Daemon
	api    *client.Client
	sum    string // of the tag's memory
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newHome(t *testing.T, req api.PoolRequest) *home {
	t.Helper()
	h := &home{CLI: harness.New(t, harness.Workload)}
	h.serve()
	h.Must("boot", "--workload", "touch:1M", "--name", "source")
	h.sum = h.exec("source", "sum")
	h.Must("branch", "source", "--tag", "t")
	req.Name, req.SnapshotTag = "p", "t"
	_, err := h.api.CreatePool(t.Context(), req)
	must(t, err)
	h.full()
	return h
}

func (h *home) serve() {
	h.T.Helper()
	var err error
	h.daemon, err = h.Serve(h.T.Context(), nil)
	must(h.T, err)
	h.api = h.Client()
	h.T.Cleanup(h.api.Close)
}

func (h *home) full() api.Pool {
	h.T.Helper()
	p, err := h.api.AwaitPool(h.T.Context(), "p")
	must(h.T, err)
	return p
}

func (h *home) exec(vm string, args ...string) string {
	h.T.Helper()
	out, err := h.api.Output(h.T.Context(), vm, api.ExecRequest{Args: args})
	if err != nil || out.ExitCode != 0 {
		h.T.Fatalf("%q in %s: %+v, %v", args, vm, out, err)
	}
	return out.Stdout
}

// claim returns a sandbox that works, and that nobody has had before.
func (h *home) claim() api.Sandbox {
	h.T.Helper()
	s, err := h.api.CreateOne(h.T.Context(), api.CreateRequest{SnapshotTag: "t"}, nil)
	must(h.T, err)
	h.exec(s.ID, "verify")
	if sum := h.exec(s.ID, "sum"); sum != h.sum {
		h.T.Fatalf("%+v has the sum %q, want %q", s, sum, h.sum)
	}
	h.exec(s.ID, "touch", "64K")
	return s
}

// signal reaches only this home's own processes.
func (h *home) signal(pid int, sig syscall.Signal) {
	h.T.Helper()
	own, err := h.Processes()
	must(h.T, err)
	if !slices.Contains(own, harness.Process{PID: pid, Name: "ramify-worker"}) {
		h.T.Fatalf("worker %d is out of reach; this test needs a /dev/kvm that runs the workload guest", pid)
	}
	must(h.T, syscall.Kill(pid, sig))
}

func TestFiftyClaimsFromABrokenPoolAllWork(t *testing.T) {
	claims := harness.Scaled(50, 6)
	for name, signal := range map[string]syscall.Signal{"killed": syscall.SIGKILL, "frozen": syscall.SIGSTOP} {
		t.Run(name, func(t *testing.T) {
			h := newHome(t, api.PoolRequest{Warm: claims})
			broken := h.full().PIDs
			for _, pid := range broken {
				h.signal(pid, signal)
			}
			delayed := 0
			for range claims {
				s := h.claim()
				if slices.Contains(broken, s.PID) {
					t.Errorf("got a broken VM: %+v", s)
				}
				if slices.ContainsFunc(s.Phases, func(p api.Phase) bool { return p.Name == "failed_claim" }) {
					delayed++
				}
				must(t, h.api.Remove(t.Context(), s.ID))
			}
			if p := h.full(); p.Failures < int64(claims) || p.Hits+p.Misses != int64(claims) || p.Claimed != 0 || delayed > max(claims/5, 3) {
				t.Errorf("%d claims met a broken VM, and the pool is %+v", delayed, p)
			}
			h.Must("shutdown", "--discard")
			must(t, h.daemon.Wait())
			if log := h.daemon.Stderr() + h.Log(); strings.Count(log, "; its console ") < claims {
				t.Error("not every failure was logged with its console")
			}
		})
	}
}

func TestRacingClaimsGetDifferentVMs(t *testing.T) {
	const warm, callers = 4, 8
	h := newHome(t, api.PoolRequest{Warm: warm})
	parked := h.full().PIDs
	got := make(chan int)
	for range callers {
		go func() {
			s, err := h.api.CreateOne(t.Context(), api.CreateRequest{SnapshotTag: "t"}, nil)
			if err != nil {
				t.Error(err)
			}
			got <- s.PID
		}()
	}
	pids := map[int]bool{}
	for range callers {
		pids[<-got] = true
	}
	if len(pids) != callers || slices.ContainsFunc(parked, func(pid int) bool { return !pids[pid] }) {
		t.Errorf("%d callers got %v from %v", callers, pids, parked)
	}
}

func TestAPoolSurvivesAKillAndAShutdown(t *testing.T) {
	h := newHome(t, api.PoolRequest{Warm: 2, Max: new(5)})
	claimed := h.claim()
	before := h.full()
	h.daemon.Kill()
	h.serve()
	if p := h.full(); p.Max != 5 || p.Claimed != 1 || h.claim().Origin != api.OriginPool {
		t.Errorf("after a kill the pool is %+v", p)
	}
	h.exec(claimed.ID, "verify")
	left, err := h.Processes()
	must(t, err)
	if slices.ContainsFunc(left, func(p harness.Process) bool { return slices.Contains(before.PIDs, p.PID) }) {
		t.Errorf("of the old warm VMs %v, some are among %v", before.PIDs, left)
	}

	h.Must("shutdown")
	must(t, h.daemon.Wait())
	if left, err = h.Processes(); err != nil || len(left) > 0 {
		t.Errorf("a shutdown left %v, %v", left, err)
	}
	h.serve()
	if p := h.full(); p.Claimed != 0 || h.claim().Origin != api.OriginPool {
		t.Errorf("after a shutdown the pool is %+v", p)
	}
}

func TestAParkedVMDoesNotRun(t *testing.T) {
	h := newHome(t, api.PoolRequest{})
	_, err := h.api.CreatePool(t.Context(), api.PoolRequest{Name: "busy", Workload: "spin", Warm: 1})
	must(t, err)
	p, err := h.api.AwaitPool(t.Context(), "busy")
	must(t, err)
	// Fields 14 and 15 of proc_pid_stat(5).
	ticks := func(pid int) (n int) {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		must(t, err)
		var user, system int
		_, err = fmt.Sscan(strings.Join(strings.Fields(string(stat))[13:15], " "), &user, &system)
		must(t, err)
		return user + system
	}
	// The measure is a guest of the same kind that does run, so load does not matter.
	running := harness.MustJSON[api.Sandbox](h.CLI, "boot", "--workload", "spin", "--cold")
	before := ticks(p.PIDs[0])
	for enough := ticks(running.PID) + 50; ticks(running.PID) < enough; {
		h.exec(running.ID, "verify")
	}
	if used := ticks(p.PIDs[0]) - before; used > 5 {
		t.Errorf("the parked VM used %d ticks while a running one used 50", used)
	}
}
