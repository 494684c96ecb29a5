package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/catalog"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/disks"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/events"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/foreground"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/network"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

// A vm is one sandbox, from its creation to its removal.
type vm struct {
	*record.File
	s       *Service
	id      string
	created time.Time

	// run is nil while the VM is stopped or suspended.
	run atomic.Pointer[run]
	// idlePorts are those of its last run, while it is suspended for being idle.
	idlePorts atomic.Pointer[network.Ports]

	operation   syncutil.Mutex // is held by the one call that may start, stop, capture, restore or update it
	disk        syncutil.Mutex // is held while its disk's tag changes
	fallingIdle syncutil.Mutex // is held while it is being suspended for being idle
	publishing  sync.Mutex     // keeps the start of a run ahead of its end among the events
	activity    foreground.Activity
	newDeadline syncutil.Broadcast

	// exists ends, with an error that says why, when the VM is removed.
	exists context.Context
	forget context.CancelCauseFunc
}

func (s *Service) newVM(r record.Record) *vm {
	v := &vm{
		File: s.cfg.Records.NewFile(r), s: s, id: r.ID, created: r.Created,
		operation: syncutil.NewMutex(), disk: syncutil.NewMutex(), fallingIdle: syncutil.NewMutex(),
	}
	v.activity.Touch()
	v.exists, v.forget = context.WithCancelCause(context.Background())
	return v
}

func (v *vm) name() string { return v.Read().Name }

// pull returns the one that the VM's disk waits for, or nil.
func (v *vm) pull() *snapshot.Pull {
	pulls := v.s.cfg.Store.Pulls
	if len(pulls.All()) == 0 { // spares a list the search of each VM's layers
		return nil
	}
	if r := v.run.Load(); r != nil {
		return r.instance.Snapshots.Pull()
	}
	return cmp.Or(pulls.OfTag(v.Read().SuspendedTo), pulls.OfTag(disks.TagOf(v.id)))
}

func (v *vm) listing(r record.Record) api.Sandbox {
	described := r.Describe()
	described.Pull = v.s.cfg.Pulls.Describe(v.pull())
	return described
}

// errNotRunning is for a call that needs a guest.
func errNotRunning(r record.Record) error {
	if r.State == api.StateSuspended {
		return errs.Conflict("VM %s is suspended; `ramify start %[1]s` resumes it", r.Name)
	}
	return errs.Conflict("VM %s has ended (%s: %s); see `ramify logs --console %[1]s`, and boot its disk again with `ramify start %[1]s`", r.Name, r.State, r.Reason)
}

// markInUse keeps the VM from being idle until done is called.
func (v *vm) markInUse() (done func()) {
	v.activity.Begin()
	return func() {
		v.activity.End()
		if r := v.run.Load(); r != nil {
			r.used()
		}
	}
}

// current returns the VM's run, or nil. If that is ending or rebooting, it waits for the outcome.
func (v *vm) current(ctx context.Context) (*run, error) {
	for {
		r := v.run.Load()
		if v.exists.Err() != nil || r == nil || r.life.Err() == nil {
			return r, context.Cause(v.exists)
		}
		select {
		case <-r.done:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// use calls do with the VM's run, and a context that ends with that.
func (v *vm) use(ctx context.Context, do func(context.Context, *run) error) error {
	r, err := v.current(ctx)
	if err := cmp.Or(err, v.Read().Held()); err != nil {
		return err
	}
	return v.inRun(ctx, r, do)
}

func (v *vm) inRun(ctx context.Context, r *run, do func(context.Context, *run) error) error {
	if r == nil {
		return errNotRunning(v.Read())
	}
	return while(ctx, r.life, func(ctx context.Context) error { return do(ctx, r) })
}

// while calls do with a context that also ends with life.
func while(ctx, life context.Context, do func(context.Context) error) error {
	ctx, cancel := syncutil.Merge(ctx, life)
	defer cancel()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return syncutil.Cause(ctx, do(ctx))
}

// operate calls do after the operations that came first, with the VM's run or nil. Its
// context ends when the VM is removed.
func (v *vm) operate(ctx context.Context, do func(context.Context, *run) error) error {
	return v.exclusively(ctx, func(ctx context.Context, r *run) error {
		if err := v.Read().Held(); err != nil {
			return err
		}
		return do(ctx, r)
	})
}

// exclusively is [vm.operate] for what may be done even to a VM that another daemon may have.
func (v *vm) exclusively(ctx context.Context, do func(context.Context, *run) error) error {
	return while(ctx, v.exists, func(ctx context.Context) error {
		for {
			if _, err := v.current(ctx); err != nil {
				return err
			}
			if err := v.operation.Lock(ctx); err != nil {
				return err
			}
			// A reboot needs the lock, so it is not waited for under it.
			if r := v.run.Load(); v.exists.Err() == nil && (r == nil || r.life.Err() == nil) {
				defer v.operation.Unlock()
				return do(ctx, r)
			}
			v.operation.Unlock()
		}
	})
}

// operateRunning is [vm.use], after the operations that came first.
func (v *vm) operateRunning(ctx context.Context, do func(context.Context, *run) error) error {
	return v.operate(ctx, func(ctx context.Context, r *run) error { return v.inRun(ctx, r, do) })
}

// goWhile starts a task whose context ends with life or the service.
func (s *Service) goWhile(life context.Context, task func(context.Context)) {
	s.tasks.Go(func() {
		ctx, cancel := syncutil.Merge(s.tasks, life)
		defer cancel()
		task(ctx)
	})
}

// destroy ends a VM and forgets it. cause is for those who are using it.
func (v *vm) destroy(ctx context.Context, reason, tag string, cause error) error {
	if arrival := v.Read().Arrival; arrival != "" {
		if err := v.s.cfg.Peers.NoteRemoval(arrival); err != nil {
			return fmt.Errorf("VM %s stays, since its source may yet ask for it: %w", v.name(), err)
		}
	}
	if v.forget(cause); reason != api.EndMoved {
		v.s.cfg.Peers.Shared.Forget(v.id)
	}
	// The disk goes first, since it alone would bring the VM back. The record is next: a worker
	// without one is killed by the next daemon.
	_ = v.disk.Lock(context.Background()) // its holder has just been cancelled
	diskErr := errors.Join(v.s.cfg.Disks.Remove(v.id), v.s.cfg.Launcher.ForgetBranchPoint(v.id))
	v.disk.Unlock()
	rec, first, err := v.Remove()
	if first {
		e := events.Event{Kind: events.SandboxRemoved, ID: v.id, Name: rec.Name}
		if rec.Running() {
			e = v.s.recordEnd(rec, reason, tag)
		}
		v.s.vms.Remove(v.id, rec.Name)
		v.publish(ctx, e)
	}
	if ports := v.idlePorts.Load(); ports != nil {
		ports.Close()
	}
	if r := v.run.Load(); r != nil {
		err = errors.Join(err, r.release())
	}
	return errors.Join(diskErr, err)
}

// newMeta returns the metadata for a snapshot of a VM that is being taken now.
func newMeta(r record.Record) catalog.Meta {
	meta := catalog.NewMeta(r.ID, r.Spec)
	meta.SourceTag = r.SnapshotTag
	return meta
}

// publish comes once the list of VMs shows the change, since a subscriber may look there next.
func (v *vm) publish(ctx context.Context, e events.Event) {
	v.publishing.Lock()
	defer v.publishing.Unlock()
	v.s.cfg.Events.Publish(ctx, e)
}

// recordEnd tells the history that a VM runs no more, and returns the event to publish. Its record has the reason, unless one is given.
func (s *Service) recordEnd(r record.Record, reason, tag string) events.Event {
	e := r.HistoryEntry()
	if reason != "" {
		e.EndedAtUnix, e.EndReason, e.FinalTag = time.Now().Unix(), reason, tag
	}
	s.cfg.History.Put(e)
	return events.Event{Kind: events.SandboxEnded, ID: r.ID, Name: r.Name, Pool: r.Pool, Reason: e.EndReason, Detail: e.EndDetail, Tag: e.FinalTag}
}
