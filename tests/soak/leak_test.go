//go:build soak

package soak

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
)

// The Go runtime keeps the threads and the heap of its busiest moment. A leak
// in each round passes this allowance many times over.
const spareThreads, spareMappings = 12, 32

func (h resources) within(before resources) bool {
	return h.fds <= before.fds && h.threads <= before.threads+spareThreads && h.mappings <= before.mappings+spareMappings
}

// A resourceCount is taken with one VM, which is back at the base tag.
type resourceCount struct {
	daemon, worker resources
	files          int
}

func TestSoakNothingLeaks(t *testing.T) {
	r := start(t, harness.Workload)
	r.wantVisibleWorkers()
	rounds := Count(t, 500)
	vm := r.bootWorkload("touch:1M")
	r.branch(vm.ID, api.BranchRequest{Tag: "base"})
	take := func() resourceCount {
		r.api.Close()
		files, _ := r.filesInHome()
		return resourceCount{r.resourcesOf(r.daemon.Process.Pid), r.resourcesOf(vm.PID), files}
	}
	play := func(rounds int) {
		for i := range rounds {
			r.useEverything(vm.ID, []string{"live", "diff", "live", "full"}[i%4], i%8 == 0)
		}
		r.must(r.call(func(ctx context.Context) error {
			_, err := r.api.Rollback(ctx, vm.ID, "base")
			return err
		}))
	}

	// Nothing announces the end of the daemon's work in the background, so a
	// count is used once it has stood for a while.
	settled := func() resourceCount {
		for last := take(); ; {
			time.Sleep(time.Second)
			next := take()
			if next == last {
				return next
			}
			last = next
		}
	}
	play(8)
	before := settled()
	play(rounds)
	after := settled()
	if !after.daemon.within(before.daemon) || !after.worker.within(before.worker) || after.files > before.files {
		t.Error("something has leaked")
	}
	r.figures("%d rounds of branch, suspend, resume, rollback, compact and delete: the daemon went from %s to %s; its worker from %s to %s; the home from %d files to %d",
		rounds, before.daemon, after.daemon, before.worker, after.worker, before.files, after.files)
}

// useEverything makes each kind of request once, and leaves no new VM or tag.
func (r *run) useEverything(vm, mode string, verify bool) {
	r.Helper()
	r.writeRandomly(vm)
	child := r.branch(vm, api.BranchRequest{N: 1, Tag: "round", Mode: mode, Verify: verify}).Children[0]
	r.writeRandomly(vm)
	r.remove(r.branch(vm, api.BranchRequest{N: 1}).Children[0])
	r.must(r.call(func(ctx context.Context) error {
		if _, err := r.api.Branch(ctx, vm, api.BranchRequest{N: 1, Tag: "round"}); err == nil {
			return errors.New("a tag was written over")
		}
		_, suspendErr := r.api.Suspend(ctx, child, api.SuspendRequest{Tag: "asleep"})
		_, compactErr := r.api.Compact(ctx, "asleep", "")
		_, diffErr := r.api.Diff(ctx, "base", "asleep")
		_, rollbackErr := r.api.Rollback(ctx, vm, "round")
		return errors.Join(suspendErr, compactErr, diffErr, rollbackErr, r.api.Console(ctx, vm, io.Discard, client.LogOptions{}))
	}))
	woken := r.resume("asleep").ID
	if got, want := r.exec(woken, "sum"), r.exec(vm, "sum"); got != want {
		r.Fatalf("the resumed child has the sum %s, and the source that was rolled back %s", got, want)
	}
	r.remove(woken)
	r.untag("asleep")
	r.untag("round")
}

func TestSoakEndlessBranchingIsBounded(t *testing.T) {
	const (
		budget = 8 * mib
		// A snapshot's layers take at most four times its pages, and a merge adds one copy.
		mostLayers = 5 * (writeArea + mib)
		// A worker keeps the layers that it was started from, beside those of its latest snapshot.
		mostDisk = 2 * mostLayers
		// That of the daemon, a worker and a spare, with their programs and the guest.
		mostResident = 160 * mib
	)
	r := start(t, harness.Workload, fmt.Sprint("RAMIFY_UNSTORED_BUDGET=", budget/mib))
	r.wantVisibleWorkers()
	branches := Count(t, 4000)
	var peak footprint
	var written int64
	generations := 0
	vm := r.bootWorkload("idle").ID
	for i := range branches {
		r.writeRandomly(vm)
		b := r.branch(vm, api.BranchRequest{N: 1})
		written += int64(b.DirtyPages) * 4096
		// First each child takes its parent's place; then the last one stays.
		if other := b.Children[0]; i < branches/2 {
			r.remove(vm)
			vm, generations = other, generations+1
		} else {
			r.remove(other)
		}
		if i%5 == 0 {
			now := r.footprint()
			peak = footprint{max(peak.resident, now.resident), max(peak.layers, now.layers), max(peak.disk, now.disk)}
		}
	}
	r.exec(vm, "verify", "all")
	if peak.resident > mostResident || peak.layers > budget+mostLayers || peak.disk > mostDisk || peak.layers == 0 {
		t.Errorf("the bounds are %d MiB resident, %d MiB of layers in RAM and %d MiB of disk", mostResident/mib, (budget+mostLayers)/mib, mostDisk/mib)
	}
	r.figures("%d branches over %d generations wrote %d MiB into %d MiB of guest memory: at most %d MiB resident, %d MiB of layers in RAM and %d MiB of disk",
		branches, generations, written/mib, writeArea/mib, peak.resident/mib, peak.layers/mib, peak.disk/mib)
}
