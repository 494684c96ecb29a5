package launcher

import (
	"cmp"
	"context"
	"fmt"

	"github.com/ramify-vmm/ramify/vmm/daemon/internal/phase"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

// ReleaseLayers lets the worker drop the layers in RAM that are now on disk. It does not wait,
// and has one call at a time outstanding.
func (i *Instance) ReleaseLayers() {
	if i.life.Err() != nil || i.releases.Add(1) > 1 {
		return
	}
	i.l.tasks.Go(func() {
		for asked := i.releases.Load(); asked > 0; asked = i.releases.Add(-asked) {
			if err := i.l.releases.Do(i.life, func() error { return i.Snapshots.Release(i.life) }); err != nil && i.life.Err() == nil {
				i.l.cfg.Log.Warn("a worker keeps layers in RAM", "pid", i.PID(), "error", err)
			}
		}
	})
}

// UnstoredRoom returns how many more bytes of layers may be in RAM.
func (l *Launcher) UnstoredRoom() int64 { return l.cfg.UnstoredBudget - l.cfg.Store.Unstored() }

func (l *Launcher) overBudget() bool { return l.UnstoredRoom() < 0 }

// KeepBudget comes before a snapshot that is to stay in RAM. It moves the layers that are
// there to the disk, once they have passed their budget.
func (b *Batch) KeepBudget(ctx context.Context) error {
	l := b.l
	if !l.overBudget() {
		return nil
	}
	defer b.Lap(phase.Spill)
	b.Progress.Say("earlier branches fill their share of memory; writing them to disk")
	if err := l.spilling.Lock(ctx); err != nil {
		return err
	}
	defer l.spilling.Unlock()
	if !l.overBudget() {
		return nil
	}
	var failure error
	for _, i := range l.all() {
		// A layer's memory comes back only when every VM that shares it has let go.
		defer i.ReleaseLayers()
		spilling, cancel := syncutil.Merge(ctx, i.life)
		if err := i.Snapshots.Spill(spilling); err != nil && i.life.Err() == nil {
			failure = cmp.Or(failure, fmt.Errorf("write the layers of earlier branches to disk: %w", syncutil.Cause(ctx, err)))
		}
		cancel()
	}
	if failure = cmp.Or(failure, l.cfg.BranchPoints.Spill(ctx)); l.overBudget() {
		return failure
	}
	return nil
}
