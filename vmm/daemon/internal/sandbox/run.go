package sandbox

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/egress"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/foreground"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/launcher"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/network"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/pool"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/workerclient"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

// A run is the time that a VM spends in one worker: from a boot or a resume to the guest's end or its suspension.
type run struct {
	*vm
	instance   *launcher.Instance
	endpoint   *network.Endpoint
	ports      *network.Ports
	lease      pool.Lease
	used       func() // says that a caller has used it
	began      time.Time
	newOverlay syncutil.Signal
	// quickReboots counts the runs before this one that rebooted soon after they began.
	quickReboots int

	// life ends, with an error that says why, before the worker is killed.
	life context.Context
	end  context.CancelCauseFunc
	// wanted ends when a caller asks for a stop.
	wanted   context.Context
	askStop  context.CancelFunc
	finished atomic.Bool
	done     chan struct{} // closed once the VM has another run or none
}

func (v *vm) newRun(instance *launcher.Instance, ports *network.Ports, lease pool.Lease) *run {
	r := &run{
		vm: v, instance: instance, endpoint: v.s.cfg.Network.NewEndpoint(), ports: ports, lease: lease,
		used: func() {}, began: time.Now(), newOverlay: syncutil.NewSignal(), done: make(chan struct{}),
	}
	r.life, r.end = context.WithCancelCause(v.exists)
	r.wanted, r.askStop = context.WithCancel(v.exists)
	context.AfterFunc(r.life, r.endpoint.Close) // or it would reconnect to a guest that has ended
	return r
}

// attach makes r its VM's run.
func (r *run) attach() {
	r.endpoint.Attach(network.Guest{
		Worker: r.instance, ID: r.id, Hostname: r.name(), Use: r.markInUse,
		Rules: func() spec.Network { return r.Read().Network },
		SaveLeases: func(leases []egress.Lease) {
			r.Change(func(rec *record.Record) { rec.Leases = leases })
			r.SaveOrLog()
		},
	})
	r.run.Store(r)
	r.idlePorts.Store(nil)
	if r.exists.Err() != nil { // its removal came too early to see this run
		r.releaseOrLog()
	}
}

func (r *run) startTasks() {
	r.s.goWhile(r.life, r.watchExit)
	r.s.goWhile(r.life, func(ctx context.Context) { r.instance.LogDeviceFaults(ctx, r.name) })
	r.s.goWhile(r.life, r.keepDisk)
	r.s.goWhile(r.life, func(ctx context.Context) { r.instance.WatchEntrypoint(ctx, r.File) })
	if r.Read().IdleSecs > 0 {
		r.activity.Touch()
		r.s.goWhile(r.life, r.suspendWhenIdle)
	}
}

// capture needs the operation lock. The caller releases the snapshot.
func (r *run) capture(ctx context.Context, options workerclient.CaptureOptions) (*snapshot.Snapshot, vmm.Stats, error) {
	snap, stats, err := r.instance.Capture(ctx, options)
	if err != nil {
		err = fmt.Errorf("take a snapshot of VM %s: %w", r.name(), err)
	}
	return snap, stats, err
}

func (r *run) watchExit(ctx context.Context) {
	syncutil.Sleep(ctx, foreground.ResponseTime)
	end, ok := r.instance.WaitExit(ctx)
	switch {
	case !ok:
	case r.wanted.Err() != nil && end.State == api.StateExited:
		r.finish(func(rec *record.Record) { rec.SetEnded(api.StateStopped, reasonStopped, end.Console) })
	case end.Reboot && r.keepsDisk():
		r.reboot(end)
	default:
		r.finish(func(rec *record.Record) { rec.SetEnded(end.State, end.Reason, end.Console) })
	}
}

// finish ends the run, and leaves the VM with the state that setState gives it. If the run is
// being finished already, that outcome stands.
func (r *run) finish(setState func(*record.Record)) {
	if r.finished.Swap(true) {
		<-r.done
		return
	}
	defer r.leave()
	// The record comes first: once the worker is gone, only it knows the reason.
	rec, listed := r.Change(setState)
	if !listed {
		return
	}
	r.publish(r.s.tasks, r.s.recordEnd(rec, "", ""))
	r.end(errNotRunning(rec))
	if rec.Stopped() {
		r.commitLastDisk()
		r.SyncOrLog()
		r.s.cfg.Log.Info("a VM has ended", "vm", rec.Name, "state", rec.State, "reason", rec.Reason)
	} else {
		r.SaveOrLog()
	}
	r.releaseOrLog()
	r.newDeadline.Notify()
}

// leave lets those go on who wait for the run's outcome.
func (r *run) leave() {
	if r.exists.Err() == nil { // else the removal may not yet have killed the worker
		r.run.CompareAndSwap(r, nil)
	}
	r.askStop()
	close(r.done)
}

// release kills the worker, and frees what the VM holds while it runs.
func (r *run) release() error {
	if r.endpoint.Close(); r.idlePorts.Load() != r.ports || r.exists.Err() != nil {
		r.ports.Close()
	}
	err := r.instance.Kill()
	r.lease.Release()
	r.used()
	return err
}

func (r *run) releaseOrLog() {
	if err := r.release(); err != nil {
		r.s.cfg.Log.Error("could not end a worker", "vm", r.name(), "error", err)
	}
}
