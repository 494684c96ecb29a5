package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/internal/worker"
)

// Branch takes a snapshot of a VM and starts children from it. It makes all
// that was asked for or nothing, and the source runs on either way.
func (m *Manager) Branch(ctx context.Context, ref string, req api.BranchRequest, progress Progress) (_ api.Branch, err error) {
	since := time.Now()
	ctx, leave, err := m.gate.enter(ctx)
	if err != nil {
		return api.Branch{}, err
	}
	defer leave(&err)

	options, err := captureOptions(req)
	if err != nil {
		return api.Branch{}, err
	}
	source, err := m.find(ref)
	if err != nil {
		return api.Branch{}, err
	}
	if req.Tag == "" && req.N == 0 {
		req.Tag = "branch-" + newID()
	}
	if req.Tag != "" {
		if _, err := m.claimTag(req.Tag, nil); err != nil {
			return api.Branch{}, err
		}
		defer m.tags.free(req.Tag)
	}
	parent := source.read()
	l, err := m.plan(since, childOf(parent, req.Tag), req.N, "")
	if err != nil {
		return api.Branch{}, err
	}
	defer l.close()
	if req.Tag == "" {
		if err := m.keepBudget(ctx, progress); err != nil {
			return api.Branch{}, err
		}
	}
	if err := l.admit(footprint(parent.MemoryBytes, false)); err != nil {
		return api.Branch{}, err
	}

	// From the capture on, the branch needs its source no more.
	var snap *snapshot.Snapshot
	var stats vmm.Stats
	err = source.operate(ctx, func(ctx context.Context) (err error) {
		snap, stats, err = capture(ctx, source, options)
		return err
	})
	if err != nil {
		return api.Branch{}, err
	}
	defer m.drop(snap)
	tag := noteFor(parent).tag(req.Tag)
	children, err := m.startAndCommit(ctx, l, snap, tag)
	if err != nil {
		return api.Branch{}, err
	}

	source.change(func(r *record) { r.HasBranched, r.BranchCount = true, r.BranchCount+1 })
	m.background.Go(func() {
		m.saveOrLog(source)
		if req.Tag != "" {
			m.releaseLayers(append(l.vms, source)...)
		}
	})
	return m.report(since, tag, snap, options, stats, children), nil
}

func captureOptions(req api.BranchRequest) (worker.CaptureOptions, error) {
	options := worker.CaptureOptions{Mode: cmp.Or(vmm.Mode(req.Mode), vmm.Live), Verify: req.Verify}
	if !slices.Contains([]vmm.Mode{vmm.Live, vmm.Diff, vmm.Full}, options.Mode) {
		return options, refuse(ErrInvalid, "mode is %q, and must be live, diff or full", req.Mode)
	}
	if req.N < 0 || req.N > maxCount {
		return options, refuse(ErrInvalid, "n is %d, and must be from 0 to %d", req.N, maxCount)
	}
	return options, nil
}

func childOf(parent record, tag string) record {
	return record{Sandbox: api.Sandbox{
		Image: parent.Image, Workload: parent.Workload, MemoryBytes: parent.MemoryBytes, DiskBytes: parent.DiskBytes, CPUs: parent.CPUs,
		Origin: api.OriginBranch, SnapshotTag: tag, BranchedFrom: parent.ID,
	}}
}

func capture(ctx context.Context, v *vm, options worker.CaptureOptions) (*snapshot.Snapshot, vmm.Stats, error) {
	snap, stats, err := v.worker.Capture(ctx, options)
	if err != nil {
		return nil, stats, fmt.Errorf("take a snapshot of VM %s: %w", v.name, err)
	}
	return snap, stats, nil
}

// startAndCommit starts the children while the tag, if it has a name, goes to the disk.
func (m *Manager) startAndCommit(ctx context.Context, l *launch, snap *snapshot.Snapshot, tag snapshot.Tag) (children []api.Sandbox, err error) {
	committed := false
	group, together := errgroup.WithContext(ctx)
	group.Go(func() error { return l.start(together, restoring(snap)) })
	if tag.Name != "" {
		group.Go(func() error {
			if err := m.store.Commit(together, snap, tag, false); err != nil {
				return fmt.Errorf("store snapshot %s: %w", tag.Name, err)
			}
			committed = true
			return nil
		})
	}
	if err = group.Wait(); err == nil {
		children, err = l.publish(ctx)
	}
	if err != nil && committed {
		err = errors.Join(err, m.store.Remove(tag.Name))
	}
	return children, err
}

func (m *Manager) report(since time.Time, tag snapshot.Tag, snap *snapshot.Snapshot, options worker.CaptureOptions, stats vmm.Stats, children []api.Sandbox) api.Branch {
	tag.Info = snap.Info()
	tag.Created = tag.Info.Created
	b := api.Branch{
		Snapshot: m.describeTag(tag), Mode: string(options.Mode), Verified: options.Verify,
		PauseMillis: api.Millis(stats.Pause), PauseMicros: api.Micros(stats.Pause),
		ThrottledMicros: api.Micros(stats.Throttled), CaptureMicros: api.Micros(stats.Total), TotalMicros: api.Micros(time.Since(since)),
		Rounds: append([]int{}, stats.Rounds...), Children: []string{}, Sandboxes: append([]api.Sandbox{}, children...),
	}
	b.DirtyPages, b.DirtyBlocks = stats.DirtyPages, stats.DirtyBlocks
	for _, child := range children {
		b.Children = append(b.Children, child.ID)
	}
	m.cfg.Log.Info("took a snapshot", "vm", b.SourceName, "tag", b.Tag, "mode", b.Mode, "children", len(children),
		"dirty_pages", b.DirtyPages, "pause_us", b.PauseMicros, "total_us", b.TotalMicros)
	return b
}

// releaseLayers lets workers drop the layers in RAM that are now on disk.
func (m *Manager) releaseLayers(vms ...*vm) {
	for _, v := range vms {
		ctx, cancel := context.WithTimeout(m.life, m.cfg.AnswerTimeout)
		err := v.use(ctx, func(ctx context.Context) error { return v.worker.Release(ctx) })
		cancel()
		if err != nil && v.life.Err() == nil && m.life.Err() == nil {
			m.cfg.Log.Warn("a worker keeps layers in RAM", "vm", v.name, "error", err)
		}
	}
}

// keepBudget moves the layers in RAM to the disk if there are too many.
func (m *Manager) keepBudget(ctx context.Context, progress Progress) error {
	if m.store.Unstored() <= m.cfg.UnstoredBudget {
		return nil
	}
	progress.say("earlier branches fill their share of memory; writing them to disk")
	if err := m.spilling.take(ctx); err != nil {
		return err
	}
	defer m.spilling.pass()
	if m.store.Unstored() <= m.cfg.UnstoredBudget {
		return nil
	}
	// A layer's memory comes back only when every VM that shares it has let go.
	var errs []error
	for _, v := range m.all() {
		ctx, cancel := context.WithTimeout(ctx, m.cfg.AnswerTimeout)
		err := v.use(ctx, func(ctx context.Context) error { return v.worker.Spill(ctx) })
		cancel()
		if err != nil && v.life.Err() == nil {
			errs = append(errs, fmt.Errorf("write the layers of VM %s to disk: %w", v.name, err))
		}
	}
	if len(errs) > 0 && m.store.Unstored() > m.cfg.UnstoredBudget {
		return errs[0]
	}
	return nil
}
