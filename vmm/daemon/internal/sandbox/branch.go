package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/catalog"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/events"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/phase"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/workerclient"
	"github.com/ramify-vmm/ramify/vmm/internal/guestkind"
)

// A capture is a snapshot that was just taken, with what it cost.
type capture struct {
	snap    *snapshot.Snapshot
	meta    catalog.Meta
	options workerclient.CaptureOptions
	stats   vmm.Stats
	// diff is the cost of a snapshot of only what changed, if that is known.
	diff *vmm.Stats
}

// Branch takes a snapshot of a VM and starts children from it. Unless the request is partial
// it makes all that was asked for or nothing, and the source stays as it is either way. A stopped source
// gives its disk, which the children boot.
func (s *Service) Branch(ctx context.Context, ref string, req api.BranchRequest, progress events.Progress) (api.Branch, error) {
	timer := phase.NewTimer()
	options, err := s.cfg.Launcher.CheckBranch(req)
	if err != nil {
		return api.Branch{}, err
	}
	if req.Tag == "" && req.N == 0 {
		req.Tag = "branch-" + spec.NewID()
	}
	return withVM(ctx, s, ref, func(ctx context.Context, source *vm) (b api.Branch, err error) {
		var claim *catalog.Claim
		if req.Tag != "" {
			if err := s.cfg.Pulls.Await(ctx, source.pull(), progress); err != nil {
				return b, err
			}
			if claim, err = s.cfg.Catalog.ClaimPlain(req.Tag, req.Replace); err != nil {
				return b, err
			}
			defer claim.Release()
		}
		children, err := planChildren(s, timer, source.id, source.Read().Spec, req)
		if err != nil {
			return b, err
		}
		defer children.close()
		children.Partial, children.Progress = req.Partial, progress
		if err := children.prepareBranch(ctx, req); err != nil {
			return b, err
		}

		// From the capture on, the branch needs its source no more.
		c, err := source.captureFor(ctx, children, req, options)
		if err != nil {
			return b, err
		}
		defer s.cfg.Store.Release(c.snap)
		children.BranchFrom(c.snap, c.meta.Key, req.Tag != "")
		var commitLater func(context.Context)
		var made []api.Sandbox
		if !spec.ValueOr(req.Wait, true) {
			commitLater = claim.Defer(c.snap, c.meta)
		}
		if commitLater == nil {
			if made, err = children.restoreAndCommit(ctx, c, claim); err != nil {
				return b, err
			}
		}

		source.Change(func(r *record.Record) { r.BranchCount++ })
		s.tasks.Go(func() {
			source.SaveOrLog()
			if commitLater != nil {
				commitLater(context.WithoutCancel(ctx)) // it was promised, so not even the daemon's end cancels it
			}
			for _, r := range append(slices.Clip(children.runs), source.run.Load()) {
				if r != nil && req.Tag != "" {
					r.instance.ReleaseLayers()
				}
			}
		})
		if b = s.report(ctx, timer, req.Tag, c, made); commitLater != nil {
			b.Status, b.Bootable = api.SnapshotWriting, false
		}
		return b, nil
	})
}

func planChildren(s *Service, timer *phase.Timer, source string, settings spec.Spec, req api.BranchRequest) (*pendingVMs, error) {
	child, err := settings.ForChild().Apply(spec.OverridesOfBranch(req))
	if err != nil {
		return nil, err
	}
	child.Named = req.Name != ""
	return s.plan(timer, record.Record{Spec: child, Origin: api.OriginBranch, SnapshotTag: req.Tag, BranchedFrom: source}, req.N, req.Name)
}

// prepareBranch finds room for the children, their snapshot and their ports.
func (p *pendingVMs) prepareBranch(ctx context.Context, req api.BranchRequest) error {
	if req.Tag == "" || !spec.ValueOr(req.Wait, true) {
		if err := p.KeepBudget(ctx); err != nil {
			return err
		}
	}
	if err := p.AdmitRestore(); err != nil {
		return err
	}
	return p.publishPorts(ctx, len(req.Publish))
}

// captureFor captures a branch's source, and gives the children what they inherit from it at that instant.
func (v *vm) captureFor(ctx context.Context, children *pendingVMs, req api.BranchRequest, options workerclient.CaptureOptions) (c capture, err error) {
	c.options = options
	err = v.operate(ctx, func(ctx context.Context, r *run) (err error) {
		children.Lap(phase.Wait)
		if req.DiskOnly && v.Read().State == api.StateSuspended {
			err = errNotRunning(v.Read())
		} else if r == nil {
			c.snap, err = v.loadState(ctx)
		} else {
			err = while(ctx, r.life, func(ctx context.Context) error { return c.take(ctx, r, children, req) })
		}
		if err != nil {
			return err
		}
		parent := v.Read()
		parent.Machine = parent.WithInfo(c.snap.Info())
		if c.meta = newMeta(parent); req.Tag != "" {
			parent.Lineage = v.s.cfg.Catalog.Descend(c.meta)
			v.Change(func(r *record.Record) { r.Lineage = parent.Lineage })
		}
		// A rollback or a lookup may have changed these since the children were planned.
		for _, slot := range children.Slots {
			child := &slot.Spec
			child.Machine, child.Boot, child.Lineage, child.Leases = parent.Machine, parent.Boot, parent.Lineage, parent.Leases
		}
		children.Lap(phase.Capture)
		return nil
	})
	if options.Mode != vmm.Full {
		c.diff = new(c.stats)
	}
	return c, err
}

func (c *capture) take(ctx context.Context, r *run, children *pendingVMs, req api.BranchRequest) (err error) {
	if req.DiskOnly && r.Read().Kind() != guestkind.Linux {
		return errs.Invalid("the workload guest has no disk")
	} else if req.DiskOnly {
		if err := r.instance.SyncDisk(ctx, r.Read().RateLimit); err != nil {
			return err
		}
	} else if req.Tag != "" {
		r.instance.CheckpointDisk(ctx, r.Read().RateLimit)
	}
	if req.MeasureDiff {
		trial, stats, err := r.capture(ctx, workerclient.CaptureOptions{Mode: vmm.Diff})
		if err != nil {
			return err
		}
		r.s.cfg.Store.Release(trial)
		c.diff = &stats
		children.Lap(phase.Measure)
	}
	if c.snap, c.stats, err = r.capture(ctx, c.options); err != nil || !req.DiskOnly {
		return err
	}
	whole := c.snap
	defer r.s.cfg.Store.Release(whole)
	c.snap, err = whole.DiskOnly(whole.Info())
	return err
}

// loadState needs the operation lock, and returns the disk or the suspension of a VM that is not running.
func (v *vm) loadState(ctx context.Context) (*snapshot.Snapshot, error) {
	if v.Read().Stopped() {
		return v.loadDisk(ctx)
	}
	tag, err := v.suspension()
	if err != nil {
		return nil, err
	}
	snap, _, err := v.s.cfg.Catalog.Load(ctx, tag.Name)
	return snap, err
}

// restoreAndCommit starts the children while the tag, if there is a claim, goes to the disk.
func (p *pendingVMs) restoreAndCommit(ctx context.Context, c capture, claim *catalog.Claim) (children []api.Sandbox, err error) {
	stored := false
	group, both := errgroup.WithContext(ctx)
	if len(p.Slots) > 0 {
		group.Go(func() error {
			defer p.Timer.Lap(phase.Children)
			return p.startChildren(both, c.snap)
		})
	}
	if claim != nil {
		group.Go(func() error {
			if err := claim.Commit(both, c.snap, c.meta); err != nil {
				return fmt.Errorf("store snapshot %s: %w", claim.Name, err)
			}
			stored = true
			return nil
		})
	}
	if err = group.Wait(); stored {
		p.Lap(phase.Store)
	}
	if err == nil {
		children, err = p.commit(ctx, nil)
	}
	if err != nil && stored && !claim.Replaces() {
		err = errors.Join(err, claim.Remove(ctx, api.EndRemoved))
	}
	return children, err
}

func (p *pendingVMs) startChildren(ctx context.Context, snap *snapshot.Snapshot) error {
	if !snap.Info().DiskOnly {
		mounts := p.model.Folders.HasNew()
		p.HoldFlushes = p.HoldFlushes && !mounts // as in startFrom
		if err := p.Restore(ctx, snap, api.OriginBranch); err != nil || !mounts {
			return err
		}
		return p.MountFolders(ctx)
	}
	if err := p.BootDisk(ctx, snap, api.OriginBranch); err != nil {
		return err
	}
	if err := p.MountFolders(ctx); err != nil {
		return err
	}
	return p.StartEntrypoints(ctx)
}

// report describes a branch or a suspension, and tells the subscribers.
func (s *Service) report(ctx context.Context, timer *phase.Timer, tag string, c capture, children []api.Sandbox) api.Branch {
	b := api.Branch{
		Snapshot: s.cfg.Catalog.DescribeNew(tag, c.snap, c.meta), Mode: string(c.options.Mode), Verified: c.options.Verify,
		PauseMillis: api.Millis(c.stats.Pause), PauseMicros: api.Micros(c.stats.Pause),
		ThrottledMicros: api.Micros(c.stats.Throttled), CaptureMicros: api.Micros(c.stats.Total),
		TotalMicros: timer.Micros, Phases: timer.Phases,
		Rounds: append([]int{}, c.stats.Rounds...), Children: []string{}, Sandboxes: append([]api.Sandbox{}, children...),
	}
	b.DirtyPages, b.DirtyBlocks = c.stats.DirtyPages, c.stats.DirtyBlocks
	if c.diff != nil {
		b.DiffMillis, b.DiffLogicalBytes = new(api.Millis(c.diff.Total)), new(b.MemoryBytes)
		b.DiffPhysicalBytes = new(int64(c.diff.DirtyPages) * dirtylog.PageSize)
	}
	for _, child := range children {
		if child.State != api.StateFailed {
			b.Children = append(b.Children, child.ID)
		}
	}
	s.cfg.Events.Publish(ctx, events.Event{
		Kind: events.SandboxBranched, ID: b.BranchedFrom, Name: b.SourceName, Tag: tag, Phases: b.Phases, Total: timer.Total(), Pause: c.stats.Pause,
	})
	return b
}
