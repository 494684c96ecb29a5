package launcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/catalog"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/events"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/phase"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/workerclient"
	"github.com/ramify-vmm/ramify/vmm/internal/cgroup"
	"github.com/ramify-vmm/ramify/vmm/internal/guestkind"
)

// A Slot is one VM of a batch.
type Slot struct {
	ID    string
	Spec  spec.Spec
	Timer *phase.Timer

	// These are set once its guest has responded.
	Instance    *Instance
	Origin      string
	ReadyMicros int64
	// FlushesIgnored says that its guest's flushes do not wait for its disk's commit.
	FlushesIgnored bool
	// Err is why it has not started.
	Err error
}

// Fill gives the slot a guest that has just responded.
func (s *Slot) Fill(i *Instance, origin string, holdsFlushes bool) {
	s.Instance, s.Origin, s.ReadyMicros, s.FlushesIgnored = i, origin, s.Timer.Micros, !holdsFlushes
}

// A Batch starts the VMs of one request. Unless it is partial, it starts all of them or none.
// One goroutine uses it, and defers [Batch.Close].
type Batch struct {
	Slots    []*Slot
	Timer    *phase.Timer
	Partial  bool
	Progress events.Progress
	// HoldFlushes has the flushes of guests that are restored or woken wait for their disks' commits.
	HoldFlushes bool
	// Version names the content of the snapshot or image that the VMs were started from.
	Version string
	// From names that snapshot or image for their records.
	From record.Start

	l       *Launcher
	cleanUp []func()
	kept    bool
}

// NewBatch returns n empty slots with one spec. Each is named by its id.
func (l *Launcher) NewBatch(timer *phase.Timer, s spec.Spec, n int) (*Batch, error) {
	if n > 0 && s.Cgroup() != (cgroup.Limits{}) && l.cfg.NoCgroups != nil {
		return nil, errs.Invalid("a limit on memory or CPU cannot be enforced: %v; %s, or give 0 for no limit", l.cfg.NoCgroups, cgroup.Remedy)
	}
	b := &Batch{l: l, Timer: timer}
	for s.Tracker = s.TrackerName(); len(b.Slots) < n; {
		s.Name = spec.NewID()
		b.Slots = append(b.Slots, &Slot{ID: s.Name, Spec: s, Timer: timer.Fork()})
	}
	return b, nil
}

// Lap ends a phase that all of the VMs have waited for.
func (b *Batch) Lap(name string) {
	b.Timer.Lap(name)
	for _, s := range b.Slots {
		s.Timer.Lap(name)
	}
}

// OnClose adds a step to [Batch.Close].
func (b *Batch) OnClose(cleanUp func()) { b.cleanUp = append(b.cleanUp, cleanUp) }

func (b *Batch) countEmpty() (n int) {
	for _, s := range b.Slots {
		if s.Instance == nil {
			n++
		}
	}
	return n
}

// AdmitRestore finds room for the VMs that are missing, and comes before [Batch.Restore].
func (b *Batch) AdmitRestore() error {
	var each int64
	if len(b.Slots) > 0 {
		each = footprint(b.Slots[0].Spec.MemoryBytes, false)
	}
	return b.admit(each)
}

// Expect is [Batch.AdmitRestore] for VMs whose snapshot is some time away, and has workers made for them meanwhile.
func (b *Batch) Expect() error {
	m := b.Slots[0].Spec.Machine
	release, err := b.l.admission.admit(b.countEmpty(), footprint(m.MemoryBytes, false))
	if err == nil {
		b.OnClose(release)
		b.l.spares.expect(shapeOf(m), len(b.Slots))
	}
	return err
}

func (b *Batch) admit(each int64) error {
	release, err := b.l.admission.admit(b.countEmpty(), each)
	if err != nil {
		return err
	}
	b.cleanUp = append(b.cleanUp, release, b.l.cfg.Foreground.Serve())
	b.Lap(phase.Admit)
	return nil
}

// EachEmpty works on the empty slots concurrently, until one fails.
func (b *Batch) EachEmpty(ctx context.Context, work func(context.Context, *Slot) error) error {
	if len(b.Slots) == 1 {
		return work(ctx, b.Slots[0])
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(Concurrency())
	for i, s := range b.Slots {
		if s.Instance != nil {
			continue
		}
		group.Go(func() error {
			s.Timer.Lap(phase.Wait)
			if err := work(ctx, s); err != nil {
				return fmt.Errorf("VM %d of %d: %w", i+1, len(b.Slots), err)
			}
			return nil
		})
	}
	err := group.Wait()
	for _, s := range b.Slots {
		s.Timer.Lap(phase.Siblings)
	}
	return err
}

// Start fills the empty slots from a source.
func (b *Batch) Start(ctx context.Context, src Source) (err error) {
	if b.countEmpty() > 0 {
		err = src.start(ctx, b)
	}
	if b.From.Image = cmp.Or(b.Version, src.Version); src.Tag.Name != "" {
		b.From = record.Start{Snapshot: catalog.KeyOf(src.Tag)}
	}
	return err
}

// Restore fills the empty slots from a snapshot, with the pages that they will need first.
func (b *Batch) Restore(ctx context.Context, snap *snapshot.Snapshot, origin string) error {
	m := b.Slots[0].Spec.Machine
	var plan prefetchPlan
	if m.Kind() == guestkind.Linux {
		plan = b.l.profiles.plan(profileKey{m.Image, shapeOf(m), snap.Info().ID})
	}
	return b.startAll(ctx, loader{phase: phase.Restore, origin: origin, prefetch: plan, holdsFlushes: b.HoldFlushes, load: func(ctx context.Context, w *workerclient.Worker, hostname string) (*workerclient.PendingHandshake, error) {
		return w.Restore(ctx, snap, workerclient.RestoreOptions{Prefetch: plan.set, Hostname: hostname, HoldFlushes: b.HoldFlushes})
	}})
}

// boot gives the guests their VMs' names, unless how has a hostname.
func (b *Batch) boot(ctx context.Context, g workerclient.Guest, how loader) error {
	how.phase, how.origin = phase.Boot, cmp.Or(how.origin, api.OriginCold)
	how.load = func(ctx context.Context, w *workerclient.Worker, _ string) (*workerclient.PendingHandshake, error) {
		return nil, w.Boot(ctx, g)
	}
	return b.startAll(ctx, how)
}

// A loader puts a guest into a worker's empty machine and sets it running. It may begin the handshake.
type loader struct {
	phase, origin, hostname string
	prefetch                prefetchPlan
	holdsFlushes            bool
	load                    func(ctx context.Context, w *workerclient.Worker, hostname string) (*workerclient.PendingHandshake, error)
}

// startAll returns when every guest has responded, or the batch has failed.
func (b *Batch) startAll(ctx context.Context, load loader) error {
	err := b.EachEmpty(ctx, func(ctx context.Context, s *Slot) error {
		if s.Err = b.l.startOne(ctx, s, load); b.Partial && ctx.Err() == nil {
			return nil
		}
		return s.Err
	})
	if err == nil && b.countEmpty() == len(b.Slots) {
		return b.Slots[0].Err
	}
	return err
}

func (l *Launcher) startOne(ctx context.Context, s *Slot, load loader) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	// A folder that has gone must not count as a worker's failure.
	folders := &folderServer{l: l, slot: s}
	defer folders.close()
	if err := folders.start(ctx); err != nil {
		return err
	}
	hostname := cmp.Or(load.hostname, s.Spec.Name)
	var begun *workerclient.PendingHandshake
	defer func() { begun.Close() }()
	p, err := l.spares.use(ctx, shapeOf(s.Spec.Machine), func(ctx context.Context, w *workerclient.Worker) (err error) {
		s.Timer.Lap(phase.Worker)
		defer s.Timer.Lap(load.phase)
		limits := s.Spec.Limits
		if load.phase == phase.Boot {
			limits.RateLimit = nil // a slow disk would fail the boot, in which only the agent runs
		}
		if err := l.setLimits(ctx, w, limits); err != nil {
			return err
		}
		if err := folders.giveTo(ctx, w); err != nil {
			return err
		}
		begun, err = load.load(ctx, w, hostname)
		return err
	})
	if err != nil {
		return err
	}
	i := l.newInstance(p)
	if begun != nil {
		err = i.AwaitHandshake(ctx, begun.Wait)
	} else {
		err = i.Handshake(ctx, hostname)
	}
	if err == nil && load.phase == phase.Boot {
		err = i.SetLimits(ctx, spec.Limits{RateLimit: s.Spec.RateLimit})
	}
	if err != nil {
		return errors.Join(fmt.Errorf("the VM did not come up: %w", err), i.Kill())
	}
	if load.prefetch.record {
		i.toRecord.Store(&load.prefetch)
	}
	s.Timer.Lap(phase.Handshake)
	s.Fill(i, load.origin, load.holdsFlushes)
	return nil
}

// Keep hands the instances to the caller, and has spare workers made for another such batch.
func (b *Batch) Keep() {
	b.kept = true
	started := slices.DeleteFunc(slices.Clone(b.Slots), func(s *Slot) bool { return s.Instance == nil || s.Origin == api.OriginPool })
	if len(started) > 0 {
		b.l.spares.expect(shapeOf(started[0].Spec.Machine), len(started))
	}
}

// Close kills the instances that are left in the slots, unless they were kept.
func (b *Batch) Close() {
	var group errgroup.Group
	group.SetLimit(Concurrency())
	for _, s := range b.Slots {
		if s.Instance != nil && !b.kept {
			group.Go(s.Instance.Kill)
		}
	}
	if err := group.Wait(); err != nil {
		b.l.cfg.Log.Error("could not remove a half-made VM", "error", err)
	}
	for _, cleanUp := range b.cleanUp {
		cleanUp()
	}
}
