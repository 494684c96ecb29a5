package vmm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/ramify-vmm/ramify/snapshot"
)

// Mode is a way to take a snapshot. All give the same one.
type Mode string

// The modes.
const (
	// Live copies dirty pages while the guest runs, and pauses only for the last few.
	Live Mode = "live"
	// Diff writes the dirty pages to a file and syncs it, inside the pause.
	Diff Mode = "diff"
	// Full does that with all of memory. Its layers hold no overwritten or freed page.
	Full Mode = "full"
)

// SnapshotOptions says how to take a snapshot. The zero value takes a live one.
type SnapshotOptions struct {
	Mode Mode
	// StayPaused leaves the guest paused at the captured instant, if all goes well.
	StayPaused bool
	// RAMLimit is how many dirty bytes a live snapshot keeps in RAM. A larger one
	// goes to files and, after the pause, waits for them. The default is 2 GiB.
	RAMLimit int64
	// TempFile makes the two files for that, and for Diff and Full. The default is
	// the machine's. With [snapshot.Store.TempFile] they are committed without a copy.
	TempFile func() (*os.File, error)
	// Reopen is [snapshot.Builder.Reopen], for those files.
	Reopen func(*os.File) (*os.File, error)

	// Verify extends the pause to compare memory and disk, byte for byte, with
	// the snapshot.
	Verify bool
	// Rebuild, if set, gives Verify another copy of the snapshot to compare
	// with, such as one that has been through a store. That copy is then closed.
	Rebuild func(*snapshot.Snapshot) (*snapshot.Snapshot, error)
}

// Stats says what a snapshot cost.
type Stats struct {
	// Pause runs from the first vCPU's kick to the last one's return to the guest.
	Pause time.Duration
	// Throttled is how long the guest was held back beforehand, in short slices,
	// because it wrote faster than its pages could be copied.
	Throttled time.Duration
	Total     time.Duration
	// DirtyPages and DirtyBlocks count the distinct pages of memory and of disk
	// that were written since the previous snapshot.
	DirtyPages, DirtyBlocks int
	// Rounds has the pages copied in each round. The last is inside the pause.
	Rounds []int
}

// Snapshot captures memory, disk and CPUs at one instant. The caller closes the
// result, and commits it to a [snapshot.Store] to keep it. Only what was written
// since the previous snapshot is copied, whatever has become of that one. If it
// fails, the guest runs on and the next snapshot is complete.
func (m *Machine) Snapshot(ctx context.Context, options SnapshotOptions) (_ *snapshot.Snapshot, _ Stats, err error) {
	start := time.Now()
	ctx, done, err := m.begin(ctx)
	if err != nil {
		return nil, Stats{}, err
	}
	defer done(&err)
	defer m.mem.Shadow().KeepExact()()
	s, stats, err := m.capture(ctx, options, start)
	if errors.Is(err, errOutgrown) {
		// Its pages are dirty again, so this one goes to files.
		return m.capture(ctx, options, start)
	}
	return s, stats, err
}

func (m *Machine) capture(ctx context.Context, options SnapshotOptions, start time.Time) (*snapshot.Snapshot, Stats, error) {
	c, err := newCapture(m, options)
	if err != nil {
		return nil, Stats{}, err
	}
	defer c.close()
	if err := c.run(ctx); err != nil {
		// The old base stays, so all that was taken is dirty again.
		m.dirtyMemory.Return(c.memory.all)
		m.dirtyDisk.Return(c.disk.all)
		if c.froze {
			err = errors.Join(err, m.resume())
		}
		return nil, Stats{}, fmt.Errorf("taking a snapshot: %w", err)
	}
	m.rebase(c.result)
	info := c.result.Info()
	c.stats.DirtyPages, c.stats.DirtyBlocks, c.stats.Total = info.DirtyPages, info.DirtyBlocks, time.Since(start)
	c.event.publish(c.memory.round, c.stats)
	return c.result.Clone(), c.stats, nil
}
