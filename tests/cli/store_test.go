package cli

import (
	"testing"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/vmm/api"
)

// It ends the shared daemon, so it does not run in parallel.
func TestSuspendShutdownAndResumeGiveTheSameMachineBack(t *testing.T) {
	r := shared.For(t)
	name := tagFor(r, "vm")
	boot(r, "--name", name)
	r.Sh(name, "echo memory >/dev/shm/m; echo disk >/d; sleep 9999 >/dev/null 2>&1 &")
	const survey = "cat /dev/shm/m /d; pidof sleep; hostname"
	want := r.Sh(name, survey)

	equal(t, "the tag", r.Must("suspend", name), name)
	suspended, _ := listed(r, name)
	equal(t, "the state", suspended.State, api.StateSuspended)
	start(r, "resume", name)
	equal(t, "the VM after suspend", r.Sh(name, survey), want)

	// The tag from above must not pass for the one that shutdown makes.
	r.Sh(name, "echo later | tee -a /dev/shm/m >>/d")
	want = r.Sh(name, survey)
	r.Must("shutdown")
	wantNoProcesses(r, "shutdown")
	start(r, "resume", name)
	equal(t, "the VM after shutdown", r.Sh(name, dropCaches+survey), want)
	checkClock(r, name)
}

func TestRollbackDiffAndCompact(t *testing.T) {
	t.Parallel()
	r := shared.For(t)
	vm, before, after, flat := boot(r).ID, tagFor(r, "before"), tagFor(r, "after"), tagFor(r, "flat")
	const survey = dropCaches + "echo $(cat /dev/shm/m /d; pidof sleep | wc -w)"

	r.Sh(vm, "echo old | tee /dev/shm/m >/d; sync; sleep 9999 >/dev/null 2>&1 &")
	r.Must("snapshot", "create", vm, before)
	const written = 1 << 20
	r.Sh(vm, "killall sleep; echo new | tee /dev/shm/m >/d; dd if=/bin/busybox of=/more bs=1M count=1; sync")
	r.Must("snapshot", "create", vm, after)

	diff := harness.MustJSON[api.Diff](r, "snapshot", "diff", before, after)
	if diff.DiskBytes < written || diff.DiskBytes > 2*written || diff.MemoryBytes < written {
		t.Errorf("after a write of %d bytes, %d of disk and %d of memory differ", written, diff.DiskBytes, diff.MemoryBytes)
	}

	r.Must("rollback", vm, before)
	equal(t, "the VM after the rollback", r.Sh(vm, "test ! -e /more; "+survey), "old old 1")
	equal(t, "its hostname", r.Sh(vm, "hostname"), vm)
	checkClock(r, vm)

	r.Must("snapshot", "compact", after, flat)
	layers := func(tag string) int { return harness.MustJSON[api.SnapshotDetail](r, "snapshot", "info", tag).Layers }
	if was, is := layers(after), layers(flat); is >= was {
		t.Errorf("compacting %d layers gave %d", was, is)
	}
	r.Must("snapshot", "rm", before, after)
	equal(t, "the verdict", r.Must("snapshot", "verify", flat), "no damage found")
	equal(t, "the compacted VM", r.Sh(start(r, "resume", flat)[0], survey), "new new 0")
}
