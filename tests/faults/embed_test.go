package faults

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/guest/workload"
	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/tests/internal/inject"
	"github.com/ramify-vmm/ramify/vmm"
)

// An embedding program speaks to its supervisor by opening paths that do not exist.
const (
	embedderVariable = "FAULTS_EMBEDDER"
	armPath          = "/fail-call-"   // followed by how many calls to let through first
	disarmPath       = "/fail-no-more" // gives EEXIST if a call has failed
)

const kvmRun = 0xae80

func TestFailedConstructorsLeakNothing(t *testing.T) {
	if os.Getenv(embedderVariable) != "" {
		construct(t)
		return
	}
	var left atomic.Int64 // the call that brings it to zero fails
	superviseEmbedder(t, func(c inject.Call) unix.Errno {
		var n int64
		if _, err := fmt.Sscanf(c.Path, armPath+"%d", &n); err == nil {
			left.Store(n + 1)
		} else if c.Path == disarmPath && left.Swap(0) <= 0 {
			return unix.EEXIST
		} else if c.Request != kvmRun && !strings.Contains(c.Path, "eventfd") && left.Add(-1) == 0 {
			return unix.EIO
		}
		return 0
	})
}

// superviseEmbedder runs the test again with embedderVariable set, and shows its calls to h.
func superviseEmbedder(t *testing.T, h inject.Handler) {
	t.Parallel()
	supervisor, err := inject.New()
	need(t, err)
	defer supervisor.Close()
	supervisor.AllIoctls = true
	supervisor.Handle(h)

	self, err := os.Executable()
	need(t, err)
	var out strings.Builder
	cmd := exec.CommandContext(t.Context(), self, "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), embedderVariable+"=1"), &out, &out
	need(t, supervisor.Start(cmd))
	if err := cmd.Wait(); err != nil {
		t.Error(err)
	}
	t.Log(&out)
}

func need(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// construct is the embedding program.
func construct(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	config := vmm.Config{Memory: embeddedMemory, Devices: []func(*dirtylog.Memory) vmm.Device{
		func(mem *dirtylog.Memory) vmm.Device { return workload.NewDevice(mem) },
	}}
	kernel, err := workload.File(workload.Build(workload.Spec{Kind: workload.Idle}, config.Memory))
	need(t, err)
	defer kernel.Close()
	guest := vmm.Guest{Kernel: kernel, Workload: "idle"}

	source, err := vmm.New(config)
	need(t, err)
	need(t, source.Boot(ctx, guest))
	need(t, source.Devices()[0].(*workload.Device).Ping(ctx))
	s, _, err := source.Snapshot(ctx, vmm.SnapshotOptions{})
	need(t, errors.Join(err, source.Close()))
	defer s.Close()

	failEachCall(t, "New and Restore", func() error {
		m, err := vmm.New(config)
		if err != nil {
			return err
		}
		return errors.Join(m.Restore(ctx, s), m.Close())
	})
	failEachCall(t, "Open", func() error {
		store, err := snapshot.Open(filepath.Join(dir, "store"))
		if err != nil {
			return err
		}
		return store.Close()
	})
}

// embeddedMemory is far more than the runtime maps at a time.
const embeddedMemory = 1 << 30

// failEachCall runs do once for each system call that it makes, with that one failing.
func failEachCall(t *testing.T, name string, do func() error) {
	need(t, do())
	fds, mappings, size := held(t)
	goroutines := goleak.IgnoreCurrent()
	failures := 0
	for n := 0; ; n++ {
		_, _ = os.Open(fmt.Sprint(armPath, n))
		err := do()
		if _, verdict := os.Open(disarmPath); !errors.Is(verdict, unix.EEXIST) {
			if need(t, err); failures == 0 {
				t.Errorf("%s never failed", name)
			}
			t.Logf("%s made %d calls, and failed with %d of them", name, n, failures)
			return
		}
		if err != nil {
			failures++
		}
		if d, m, s := held(t); d != fds || m != mappings || s > size+embeddedMemory/2 {
			t.Fatalf("%s gave %v, and left %d file descriptors, %d mapped files and %d MiB", name, err, d-fds, m-mappings, (s-size)>>20)
		}
		need(t, goleak.Find(goroutines))
	}
}

func held(t *testing.T) (fds, mappedFiles int, mappedBytes uint64) {
	open, err := os.ReadDir("/proc/self/fd")
	need(t, err)
	maps, err := os.ReadFile("/proc/self/maps")
	need(t, err)
	for line := range strings.Lines(string(maps)) {
		var start, end uint64
		_, err := fmt.Sscanf(line, "%x-%x", &start, &end)
		need(t, err)
		mappedBytes += end - start
	}
	return len(open), strings.Count(string(maps), "kvm") + strings.Count(string(maps), "(deleted)"), mappedBytes
}
