package vmm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/internal/guestkind"
	"github.com/ramify-vmm/ramify/vmm/internal/machine/crng"
)

// A capture is one snapshot in the making.
type capture struct {
	m       *Machine
	options SnapshotOptions
	inRAM   bool
	builder *snapshot.Builder
	state   machineState
	stats   Stats
	event   *snapshotEvent

	memory, disk pageRounds
	stage        stage
	diskBuffer   []byte

	froze  bool // it has left a running machine paused
	result *snapshot.Snapshot
}

// pageRounds holds the pages that a capture has taken from a view.
type pageRounds struct {
	view       *dirtylog.View
	round, all *dirtylog.Set
}

func newPageRounds(view *dirtylog.View, bytes int64) pageRounds {
	pages := int(bytes / dirtylog.PageSize)
	return pageRounds{view, dirtylog.NewSet(pages), dirtylog.NewSet(pages)}
}

// next starts a round, and returns how many pages it has.
func (t *pageRounds) next() int {
	t.round.Clear()
	t.view.TakeInto(t.round)
	t.all.Union(t.round)
	return t.round.Count()
}

func newCapture(m *Machine, options SnapshotOptions) (c *capture, err error) {
	if m.base == nil {
		return nil, errEmpty
	}
	if options.TempFile == nil {
		options.TempFile = m.config.TempFile
	}
	options.Mode = cmp.Or(options.Mode, Live)
	inRAM, err := options.fitsInRAM(m)
	if err != nil {
		return nil, err
	}
	var memoryFile, diskFile *os.File
	if !inRAM {
		if memoryFile, err = options.TempFile(); err != nil {
			return nil, err
		}
		if diskFile, err = options.TempFile(); err != nil {
			return nil, errors.Join(err, memoryFile.Close())
		}
	}
	builder := snapshot.NewBuilder(m.base, memoryFile, diskFile)
	builder.Reopen, builder.SkipUnchanged = options.Reopen, options.Mode != Full
	return &capture{
		m: m, options: options, inRAM: inRAM, builder: builder, event: m.watchers.newEvent(options.Mode),
		state:  m.newState(),
		stats:  Stats{Rounds: make([]int, 0, maxRounds+1)},
		memory: newPageRounds(m.dirtyMemory, m.config.Memory), disk: newPageRounds(m.dirtyDisk, m.disk.Size()),
	}, nil
}

func (o SnapshotOptions) fitsInRAM(m *Machine) (bool, error) {
	if o.Mode != Live && o.Mode != Diff && o.Mode != Full {
		return false, fmt.Errorf("there is no mode %q: use live, diff or full", o.Mode)
	}
	// In every mode, so that the pause does not have to start the log.
	if err := m.mem.Shadow().Harvest(); err != nil {
		return false, fmt.Errorf("taking a snapshot: %w", err)
	}
	return o.Mode == Live && o.allowsInRAM(m.dirtyMemory.Count()+m.dirtyDisk.Count()), nil
}

func (o SnapshotOptions) allowsInRAM(pages int) bool {
	return int64(pages)*dirtylog.PageSize <= cmp.Or(o.RAMLimit, 2<<30)
}

func (c *capture) close() {
	c.stage.free()
	_ = c.builder.Close() // it holds only what was abandoned, or has been synced
	if c.result != nil {
		_ = c.result.Close() // it cannot fail
	}
}

func (c *capture) run(ctx context.Context) (err error) {
	m := c.m
	wasPaused := m.frozen != nil
	if c.options.Mode == Live && !wasPaused && !m.config.Tracker.NeedsPause {
		// One report marks up to 128 MiB, which the pause might be left to copy.
		m.board.balloon.Pause()
		if err := c.precopy(ctx); err != nil {
			m.board.balloon.Resume()
			return err
		}
	}
	// Devices drain first, while the guest still runs. From here on the disk
	// stands still, and no interrupt is raised but by a vCPU's own access.
	m.board.pause()
	c.disk.next()
	c.builder.SkipUnchanged = c.options.Mode == Diff // a live snapshot's pause reads no file
	c.stats.Pause, err = m.stop(func() (hold bool, err error) {
		err = m.mem.Alone(func(*dirtylog.Memory) error { return c.inPause(ctx) })
		c.froze = err == nil && c.options.StayPaused && !wasPaused
		return wasPaused || c.froze, err
	})
	c.builder.SkipUnchanged = c.options.Mode != Full
	if c.froze {
		m.frozen = &c.state.cpus.Time
	}
	if m.frozen == nil {
		m.board.resumeAllButDisk()
	}
	if err == nil {
		err = c.copyDisk(ctx)
	}
	if m.frozen == nil {
		m.board.block.Resume()
	}
	if err != nil {
		return err
	}
	return c.finish(ctx)
}

// inPause is all that runs while the vCPUs are stopped.
func (c *capture) inPause(ctx context.Context) error {
	m := c.m
	if m.frozen != nil {
		c.state.cpus.Time.CopyFrom(m.frozen)
	} else if err := m.cpus.SaveTime(&c.state.cpus.Time); err != nil {
		return err
	}
	m.board.save(&c.state.board)
	if err := m.cpus.Save(c.state.cpus); err != nil {
		return err
	}
	// The log is read last, when nothing can write any more: not even KVM itself.
	if err := m.mem.Shadow().Harvest(); err != nil {
		return err
	}
	c.stats.Rounds = append(c.stats.Rounds, c.memory.next())
	if c.options.Mode == Live && !c.options.Verify {
		return c.stageMemory(ctx)
	}
	return errors.Join(c.longPause(ctx), m.cpus.NotePause())
}

// longPause does inside the pause what a live snapshot leaves for afterwards.
func (c *capture) longPause(ctx context.Context) error {
	if c.options.Mode == Full {
		c.memory.round.Add(dirtylog.Run{Count: int(c.m.config.Memory / dirtylog.PageSize)})
	}
	if err := c.stageMemory(ctx); err != nil {
		return err
	}
	if err := c.copyDisk(ctx); err != nil {
		return err
	}
	if err := c.builder.Sync(); err != nil || !c.options.Verify {
		return err
	}
	if err := c.finish(ctx); err != nil {
		return err
	}
	return c.verify(ctx)
}

func (c *capture) finish(ctx context.Context) error {
	if c.result != nil {
		return nil
	}
	if err := c.stage.flush(c.builder.PutMemory); err != nil {
		return err
	}
	if b := c.m.board; c.m.kind == guestkind.Linux {
		// The guest may be running again, so this can be wrong. A restore checks it.
		b.generator = crng.Find(c.m.mem, c.state.cpus.Kernel(), b.generator)
		c.state.board.generator = b.generator
	}
	state, err := c.state.encode()
	if err != nil {
		return err
	}
	cpus, baseline := c.state.cpus.Shape()
	c.result, err = c.builder.Finish(ctx, snapshot.Machine{
		CPUs: cpus, CPU: baseline, Workload: c.m.workload, State: state, Modules: c.m.modules.content,
		DirtyMemory: c.memory.all, DirtyDisk: c.disk.all, DropDeadPages: c.options.Mode == Full,
	})
	return err
}
