package vmm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/tests/capped"
)

func TestSnapshotsOfAWriterAreWhole(t *testing.T) {
	for _, mode := range modes {
		for _, name := range scaled([]string{"churn:16M", "random:16M"}, []string{"random:2M"}) {
			t.Run(string(mode)+"/"+name, func(t *testing.T) {
				source := bootWorkload(t, name, Config{Memory: 64 << 20, CPUs: 2})
				for generation := range scaled(6, 2) {
					s, _ := source.snapshot(SnapshotOptions{Mode: mode, Verify: generation%2 == 0})
					child := resume(t, s)
					child.do("verify")
					source.do("verify")
					must(t, source.Close())
					source = child
				}
			})
		}
	}
}

func TestPagesAbove4GiBAreKept(t *testing.T) {
	source := bootWorkload(t, "touch:1M", Config{Memory: 5 << 30})
	// Full and Verify read all of memory, which takes minutes on the emulated host.
	for _, mode := range scaled(modes, []Mode{Live, Diff}) {
		source.do("touch", "4M", "3063M")      // across the hole
		must(t, source.mem.Shadow().Harvest()) // so that the next write is found in KVM's log
		source.do("touch", "1M", "4500M")
		must(t, source.Memory().Write(5<<30+100, []byte(mode)))
		s, _ := source.snapshot(SnapshotOptions{Mode: mode, Verify: !testing.Short()})
		child := resume(t, s)
		for _, addr := range []uint64{3<<30 - 1<<20, 4 << 30, 5 << 30, (4507 + 1024) << 20} {
			want, got := make([]byte, 1<<20), make([]byte, 1<<20)
			must(t, errors.Join(source.Memory().Read(addr, want), child.Memory().Read(addr, got)))
			if blank := len(bytes.Trim(want, "\x00")) == 0; blank || !bytes.Equal(got, want) {
				t.Errorf("%s: the child differs at %#x, or the source is blank there (%t)", mode, addr, blank)
			}
		}
		source = child
	}
}

// The default tracker would find these pages without their marks, since they have memory at its first harvest.
func TestWhatABootWritesIsMarked(t *testing.T) {
	bootWorkload(t, "idle", Config{Memory: 64 << 20, Tracker: dirtylog.Manual()}).snapshot(SnapshotOptions{Verify: true})
}

func TestSnapshotHoldsOnlyWhatWasWritten(t *testing.T) {
	const written, slack = 4 << 20 / dirtylog.PageSize, 16 // the guest's record, its mailbox, VMGenID
	first, _ := bootWorkload(t, "touch:16M", Config{Memory: 64 << 20}).snapshot(SnapshotOptions{})
	child := resume(t, first)
	for _, mode := range modes {
		child.do("touch", "4M", "8M")
		if _, stats := child.snapshot(SnapshotOptions{Mode: mode}); stats.DirtyPages < written || stats.DirtyPages > written+slack {
			t.Errorf("%s: %d dirty pages after writing %d", mode, stats.DirtyPages, written)
		}
	}
}

func TestPagesThatAreDirtyButUnchangedAreNotStored(t *testing.T) {
	const size = 64 << 20
	source := bootWorkload(t, "touch:16M", Config{Memory: size})
	last, _ := source.snapshot(SnapshotOptions{})
	for _, mode := range []Mode{Live, Diff} {
		if err := source.mem.FillPages(dirtylog.Run{Count: size / dirtylog.PageSize}, func([]byte) error { return nil }); err != nil {
			t.Fatal(err)
		}
		snap, stats := source.snapshot(SnapshotOptions{Mode: mode})
		if grown := snap.Info().StoredBytes - last.Info().StoredBytes; grown > 512<<10 || stats.DirtyPages != size/dirtylog.PageSize {
			t.Errorf("%s: %d dirty pages have stored %d bytes", mode, stats.DirtyPages, grown)
		}
		resume(t, snap).do("verify")
		last = snap
	}
}

func TestLiveSnapshotPastItsLimitGoesToFiles(t *testing.T) {
	source := bootWorkload(t, "touch:8M", Config{Memory: 64 << 20})
	large, _ := source.snapshot(SnapshotOptions{RAMLimit: 4 << 20})
	source.do("touch", "2M")
	small, _ := source.snapshot(SnapshotOptions{RAMLimit: 4 << 20})
	if large.Unstored() != 0 || small.Unstored() < 2<<20 || small.Unstored() > 3<<20 {
		t.Errorf("8 MiB left %d bytes in RAM, and 2 MiB more left %d", large.Unstored(), small.Unstored())
	}
	resume(t, large).do("verify")
	resume(t, small).do("verify")
}

// failingLog loses the log as KVM does when it cannot copy it out.
type failingLog struct{}

var errLog = errors.New("bad address")

func (failingLog) Harvest(*dirtylog.Set) error { return errLog }

func TestSnapshotAfterAFailedOneIsComplete(t *testing.T) {
	failures := map[string]func(*testMachine) error{
		"cancelled": func(r *testMachine) error {
			ctx, cancel := context.WithCancel(r.ctx)
			defer cancel()
			_, _, err := r.Snapshot(ctx, SnapshotOptions{Mode: Diff, StayPaused: true, TempFile: func() (*os.File, error) {
				cancel()
				return tempFile()
			}})
			return err
		},
		"full disk": func(r *testMachine) error {
			_, _, err := r.Snapshot(r.ctx, SnapshotOptions{Mode: Diff, TempFile: func() (*os.File, error) {
				return os.OpenFile("/dev/full", os.O_RDWR, 0)
			}})
			return err
		},
		"after the copy": func(r *testMachine) error {
			_, _, err := r.Snapshot(r.ctx, SnapshotOptions{Verify: true, Rebuild: func(*snapshot.Snapshot) (*snapshot.Snapshot, error) {
				return nil, errLog
			}})
			return err
		},
	}
	for name, fail := range failures {
		t.Run(name, func(t *testing.T) {
			source := newTestMachine(t, Config{Memory: 64 << 20})
			source.bootWorkload("touch:4M", fileWith(t, make([]byte, 1<<20)))
			source.snapshot(SnapshotOptions{})
			source.do("touch", "1M", "2M")
			_, err := source.disk.WriteAt([]byte("on disk"), 5000)
			must(t, err)
			if fail(source) == nil {
				t.Fatal("the snapshot did not fail")
			}
			source.do("touch", "1M", "5M")
			s, _ := source.snapshot(SnapshotOptions{Verify: true})
			resume(t, s).do("verify")
		})
	}
}

// emptyLog reports nothing, as a tracker that loses pages would.
type emptyLog struct{}

func (emptyLog) Harvest(*dirtylog.Set) error { return nil }

func TestVerifyFindsALostPage(t *testing.T) {
	source := bootWorkload(t, "touch:1M", Config{Memory: 64 << 20})
	source.snapshot(SnapshotOptions{})
	source.mem.Shadow().Track(emptyLog{})
	source.do("touch", "4K")
	_, _, err := source.Snapshot(source.ctx, SnapshotOptions{Verify: true})
	wantError(t, err, "verification failed", "pages of memory differ")

	// What it found counts as dirty, and a full snapshot does not rely on the log.
	source.snapshot(SnapshotOptions{Verify: true})
	source.do("touch", "4K")
	source.snapshot(SnapshotOptions{Mode: Full, Verify: true})
}

func TestSnapshotAfterAFailedLogReadIsComplete(t *testing.T) {
	source := bootWorkload(t, "touch:1M", Config{Memory: 64 << 20})
	source.snapshot(SnapshotOptions{})
	source.do("touch", "2M")
	source.mem.Shadow().Track(failingLog{})
	_, _, err := source.Snapshot(source.ctx, SnapshotOptions{})
	wantError(t, err, "dirty log", errLog.Error())

	source.mem.Shadow().Track(emptyLog{})
	s, _ := source.snapshot(SnapshotOptions{Verify: true})
	resume(t, s).do("verify")
}

func TestEveryOtherPageDirty(t *testing.T) {
	size := scaled(128, 16) // MiB
	source := bootWorkload(t, fmt.Sprint("touch:", size), Config{Memory: int64(size+64) << 20})
	source.snapshot(SnapshotOptions{})
	source.do("touch", fmt.Sprint(size), "0", "8K")
	s, stats := source.snapshot(SnapshotOptions{Verify: true})
	if want := size << 20 / (2 * dirtylog.PageSize); stats.DirtyPages < want || stats.DirtyPages > want+want/32 {
		t.Errorf("%d dirty pages, want about %d", stats.DirtyPages, want)
	}
	resume(t, s).do("verify")
}

func TestHostWritesDuringASnapshotAreKept(t *testing.T) {
	source := bootWorkload(t, "idle", Config{Memory: 64 << 20})
	ctx, stop := context.WithCancel(source.ctx)
	var scribbler sync.WaitGroup
	defer scribbler.Wait()
	defer stop()
	scribbler.Go(func() {
		for i := uint64(0); ctx.Err() == nil; i++ {
			if err := source.Memory().Store64(32<<20+i%2000*dirtylog.PageSize, i); err != nil {
				t.Error(err)
			}
		}
	})
	for _, mode := range modes {
		source.snapshot(SnapshotOptions{Mode: mode, Verify: true})
	}
}

// alwaysDirtyLog reports its pages as written in every round, as a guest that outruns the copy would.
type alwaysDirtyLog struct{ pages dirtylog.Run }

func (r alwaysDirtyLog) Harvest(dirty *dirtylog.Set) error {
	dirty.Add(r.pages)
	return nil
}

func TestWriterThatNeverSettlesIsThrottledAndStillCaptured(t *testing.T) {
	source := bootWorkload(t, "touch:4M", Config{Memory: 64 << 20})
	source.mem.Shadow().Track(alwaysDirtyLog{dirtylog.Run{Count: scaled(16, 8) << 20 / dirtylog.PageSize}})
	s, stats := source.snapshot(SnapshotOptions{})
	if stats.Throttled == 0 || len(stats.Rounds) != maxRounds+1 {
		t.Errorf("the snapshot took %+v", stats)
	}
	resume(t, s).do("verify")
}

// lateLog writes a page during each harvest, so the last one's lands in the pause.
type lateLog struct {
	mem   *dirtylog.Memory
	count byte
}

func (l *lateLog) Harvest(dirty *dirtylog.Set) error {
	l.count++
	late := dirtylog.Run{First: 9000, Count: 1}
	dirty.Add(late)
	return l.mem.PeekPages(late, func(ram []byte) error { ram[0] = l.count; return nil })
}

func TestLastRoundReachesTheSnapshot(t *testing.T) {
	source := bootWorkload(t, "idle", Config{Memory: 64 << 20})
	log := &lateLog{mem: source.mem}
	source.mem.Shadow().Track(log)
	s, _ := source.snapshot(SnapshotOptions{})
	got := make([]byte, 1)
	_, err := s.Memory().ReadAt(got, 9000*dirtylog.PageSize)
	if must(t, err); got[0] != log.count {
		t.Errorf("the snapshot has the page of round %d, not of round %d", got[0], log.count)
	}
}

// growingLog reports the guest's first pages as written, at its second harvest.
type growingLog struct{ harvests, pages int }

func (l *growingLog) Harvest(dirty *dirtylog.Set) error {
	if l.harvests++; l.harvests == 2 {
		dirty.Add(dirtylog.Run{Count: l.pages})
	}
	return nil
}

func TestSnapshotThatOutgrowsRAMGoesToFiles(t *testing.T) {
	capped.Guard(t)
	const limit = 1024 // pages
	for pages, wantFiles := range map[int]int{limit: 0, limit + 1: 2} {
		source := bootWorkload(t, "touch:1M", Config{Memory: 64 << 20})
		source.snapshot(SnapshotOptions{})
		source.do("touch", "1M") // enough for a second round, and among the first pages
		must(t, source.mem.Shadow().Harvest())
		source.mem.Shadow().Track(&growingLog{pages: pages})
		files := 0
		s, _ := source.snapshot(SnapshotOptions{RAMLimit: limit * dirtylog.PageSize, TempFile: func() (*os.File, error) {
			files++
			return source.config.TempFile()
		}})
		if files != wantFiles {
			t.Errorf("%d pages went to %d files", pages, files)
		}
		resume(t, s).do("verify")
	}
}
