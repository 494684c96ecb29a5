package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/events"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/launcher"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/workerclient"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

const (
	// A run that reboots within quickReboot makes the next one wait, twice as long each time.
	quickReboot                      = 10 * time.Second
	firstRebootDelay, maxRebootDelay = 250 * time.Millisecond, time.Minute
)

// A startPlan says how a VM that is not running gets a guest.
type startPlan struct {
	src launcher.Source
	// edit, unless nil, changes the record that the VM runs with.
	edit          func(*record.Record) error
	folders       []api.Folder // are laid over the VM's own
	progress      events.Progress
	beforeListing func(context.Context) error
	// asked is how many of the VM's ports the request itself names.
	asked        int
	quickReboots int
}

// Start resumes a suspended VM or boots the disk of a stopped one. It does nothing to one that runs.
func (s *Service) Start(ctx context.Context, ref string, req api.StartRequest, progress events.Progress) (api.Sandbox, error) {
	return withVM(ctx, s, ref, func(ctx context.Context, v *vm) (started api.Sandbox, err error) {
		err = v.operate(ctx, func(ctx context.Context, r *run) (err error) {
			rec := v.Read()
			machine, err := rec.Resized(req)
			switch {
			case err != nil:
			case machine != rec.Machine && !rec.Stopped():
				err = errs.Conflict("VM %s is %s, and only a boot can give it other sizes; `ramify restart %[1]s` takes the same options", rec.Name, rec.State)
			case r != nil && len(req.Folders) > 0:
				err = errs.Conflict("VM %s is running, and gets folders only as it starts; `ramify suspend %[1]s` first, which keeps its programs", rec.Name)
			case r != nil:
				started = rec.Describe()
			case rec.Stopped():
				started, err = v.boot(ctx, machine, startPlan{progress: progress, folders: req.Folders})
			default:
				started, err = v.resume(ctx, startPlan{progress: progress, folders: req.Folders})
			}
			return err
		})
		return started, err
	})
}

// boot needs the operation lock, and starts a stopped VM from its disk.
func (v *vm) boot(ctx context.Context, machine spec.Machine, plan startPlan) (api.Sandbox, error) {
	s := v.Read().Spec
	s.Machine = machine
	plan.src = v.s.cfg.Launcher.ResolveDisk(s, v.loadDisk)
	plan.edit = func(r *record.Record) error {
		r.Machine = machine
		return nil
	}
	return v.start(ctx, plan)
}

// resume needs the operation lock, and starts a suspended VM from its snapshot.
func (v *vm) resume(ctx context.Context, plan startPlan) (api.Sandbox, error) {
	tag, err := v.suspension()
	if err != nil {
		return api.Sandbox{}, err
	}
	if plan.src.Tag.Name == "" {
		if plan.src, err = v.s.cfg.Launcher.ResolveTag(tag); err != nil {
			return api.Sandbox{}, err
		}
	}
	override := plan.edit
	plan.edit = func(r *record.Record) error {
		r.SnapshotTag, r.Lineage = tag.Name, plan.src.Spec.Lineage
		if override != nil {
			if err := override(r); err != nil {
				return err
			}
		}
		r.SetTTL(r.TTL)
		return nil
	}
	return v.start(ctx, plan)
}

// start needs the operation lock. If it fails, the VM is as it was.
func (v *vm) start(ctx context.Context, plan startPlan) (api.Sandbox, error) {
	done, err := v.s.vms.MarkStarting(v)
	if err != nil {
		return api.Sandbox{}, err
	}
	defer done()
	model := v.Read()
	if err := cmp.Or(model.Held(), plan.edit(&model)); err != nil {
		return api.Sandbox{}, err
	}
	if model.Spec, err = model.WithFolders(plan.folders); err != nil {
		return api.Sandbox{}, err
	}
	p, err := v.planStart(model)
	if err != nil {
		return api.Sandbox{}, err
	}
	defer p.close()
	p.Progress, p.quickReboots = plan.progress, plan.quickReboots
	started, err := p.startFrom(ctx, plan.src, plan.asked, plan.beforeListing)
	if err != nil {
		return api.Sandbox{}, fmt.Errorf("start VM %s: %w", model.Name, err)
	}
	return started[0], nil
}

// reboot boots the disk again, in a new worker. The VM counts as running meanwhile, and calls wait.
func (r *run) reboot(end workerclient.End) {
	if r.finished.Swap(true) {
		return
	}
	defer r.leave()
	r.Change(func(rec *record.Record) { rec.PID, rec.Console = 0, end.Console })
	r.end(errs.Conflict("the guest of VM %s rebooted", r.name()))
	r.commitLastDisk()
	r.releaseOrLog()

	err := while(r.s.tasks, r.wanted, r.bootAgain)
	if err == nil {
		return
	}
	rec, listed := r.Change(func(rec *record.Record) {
		if r.wanted.Err() != nil {
			rec.SetEnded(api.StateStopped, reasonStopped, end.Console)
		} else {
			rec.SetEnded(api.StateDead, fmt.Sprintf("the guest rebooted, and did not come up again: %v", err), end.Console)
		}
	})
	if listed {
		r.publish(r.s.tasks, r.s.recordEnd(rec, "", ""))
		r.SyncOrLog()
	}
}

func (r *run) bootAgain(ctx context.Context) (err error) {
	ctx, leave, err := r.s.cfg.Drain.Enter(ctx)
	if err != nil {
		return err
	}
	defer leave(&err)
	var plan startPlan
	if time.Since(r.began) < quickReboot {
		plan.quickReboots = r.quickReboots + 1
		syncutil.Sleep(ctx, rebootDelay(r.quickReboots))
	}
	if err := r.operation.Lock(ctx); err != nil {
		return err
	}
	defer r.operation.Unlock()
	_, err = r.boot(ctx, r.Read().Machine, plan)
	return err
}

// rebootDelay is the wait before a boot that follows so many quick reboots in a row.
func rebootDelay(earlier int) time.Duration {
	if earlier == 0 {
		return 0
	}
	return min(firstRebootDelay<<min(earlier-1, 10), maxRebootDelay)
}
