package vmm

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/snapshot"
)

func TestRollbackWritesOnlyThePagesThatDiffer(t *testing.T) {
	r := bootWorkload(t, "touch:10M", Config{Memory: 64 << 20})
	s, _ := r.snapshot(SnapshotOptions{})
	sum := r.do("sum")
	r.do("touch", "1M", "4M")
	r.snapshot(SnapshotOptions{})
	r.do("touch", "1M", "40M")

	must(t, r.mem.Shadow().Harvest())
	watcher := r.mem.Shadow().NewView()
	must(t, r.Restore(r.ctx, s))
	if written := watcher.Take().Count(); written < 512 || written > 528 {
		t.Errorf("the rollback wrote %d pages, and 512 of the guest's differ", written)
	}
	if _, stats := r.snapshot(SnapshotOptions{Verify: true}); stats.DirtyPages > 16 {
		t.Errorf("the next snapshot has %d dirty pages", stats.DirtyPages)
	}
	r.do("touch", "1M", "8M") // which nothing harvests
	must(t, r.Restore(r.ctx, s))
	if r.do("verify", "all"); r.do("sum") != sum {
		t.Error("the guest is not as it was")
	}
}

func TestEachRestoreHasANewGenerationID(t *testing.T) {
	source := bootWorkload(t, "idle", Config{Memory: 64 << 20})
	s, _ := source.snapshot(SnapshotOptions{})
	// Its log is on by then, so only the mark tells of the new id.
	rolledBack := resume(t, s)
	must(t, rolledBack.Restore(rolledBack.ctx, s))
	seen := map[[16]byte]bool{}
	for _, r := range []*testMachine{source, resume(t, s), resume(t, s), rolledBack} {
		var id [16]byte
		must(t, r.mem.Read(genIDAddr, id[:]))
		seen[id] = true
		r.snapshot(SnapshotOptions{Verify: true})
	}
	if len(seen) != 4 {
		t.Errorf("a source and three children have %d ids", len(seen))
	}
}

// withState returns s with other CPU and device state.
func withState(t tester, s *snapshot.Snapshot, state []byte) *snapshot.Snapshot {
	b := snapshot.NewBuilder(s, nil, nil)
	defer b.Close()
	info := s.Info()
	changed, err := b.Finish(t.Context(), snapshot.Machine{
		CPUs: info.CPUs, Workload: info.Workload, State: state, DirtyMemory: dirtylog.NewSet(0), DirtyDisk: dirtylog.NewSet(0),
	})
	must(t, err)
	t.Cleanup(func() { must(t, changed.Close()) })
	return changed
}

func TestUnfitSnapshotIsRefusedAndChangesNothing(t *testing.T) {
	r := bootWorkload(t, "touch:1M", Config{Memory: 64 << 20})
	s, _ := r.snapshot(SnapshotOptions{})
	larger, _ := bootWorkload(t, "idle", Config{Memory: 128 << 20}).snapshot(SnapshotOptions{})
	wider, _ := bootWorkload(t, "idle", Config{Memory: 64 << 20, CPUs: 2}).snapshot(SnapshotOptions{})
	foreign := bytes.ReplaceAll(bytes.ReplaceAll(s.State(), []byte("cAMD"), []byte("cXYZ")), []byte("ntel"), []byte("nXYZ"))
	for reason, unfit := range map[string]*snapshot.Snapshot{
		"128 MiB of memory": larger,
		"2 vCPUs":           wider,
		"XYZ\" processor":   withState(t, s, foreign),
		"upgrade ramify":    withState(t, s, slices.Concat(binary.LittleEndian.AppendUint32(nil, stateVersion+1), s.State()[4:])),
		"malformed":         withState(t, s, s.State()[:3000]),
	} {
		wantError(t, r.Restore(r.ctx, unfit), "cannot be restored", reason)
	}
	r.do("verify")
}

func TestStateThatKVMRefusesLeavesTheGuestRunning(t *testing.T) {
	r := bootWorkload(t, "touch:1M", Config{Memory: 64 << 20, CPUs: 2})
	s, _ := r.snapshot(SnapshotOptions{})
	// Only KVM knows that this MSR must hold a canonical address.
	const msrCSTAR, nonCanonical = 0xc000_0083, 1 << 62
	state := slices.Clone(s.State())
	at := bytes.LastIndex(state, le.AppendUint64(nil, msrCSTAR))
	le.PutUint64(state[at+8:], nonCanonical)
	refused := withState(t, s, state)

	r.do("touch", "16")
	want := r.do("sum")
	wantError(t, r.Restore(r.ctx, refused), "cannot be restored", "0xc0000083")
	must(t, r.Pause(r.ctx))
	wantError(t, r.Restore(r.ctx, refused), "cannot be restored")
	must(t, r.Resume(r.ctx))
	if got := r.do("sum"); got != want {
		t.Errorf("the guest's memory sums to %s, and before the rollbacks to %s", got, want)
	}
	must(t, r.Restore(r.ctx, s))
	r.do("verify")
}
