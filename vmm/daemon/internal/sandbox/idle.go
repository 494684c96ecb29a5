package sandbox

import (
	"context"
	"errors"
	"net"
	"slices"
	"time"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
	"github.com/ramify-vmm/ramify/vmm/internal/guestkind"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

// suspendRetry is the least time between attempts to suspend a VM that cannot be stored.
const suspendRetry = time.Minute

func (r *run) suspendWhenIdle(ctx context.Context) {
	limit := spec.Seconds(r.Read().IdleSecs)
	for wait := limit; syncutil.Sleep(ctx, wait); {
		idle, cancel := context.WithCancel(ctx)
		if wait = r.activity.UntilIdle(limit, cancel); wait == 0 {
			wait = max(limit, time.Second)
			if err := r.suspendIdle(idle); err != nil && idle.Err() == nil && !errors.Is(err, errs.ErrShuttingDown) {
				r.s.cfg.Log.Error("could not suspend an idle VM", "vm", r.name(), "error", err)
				wait = max(limit, suspendRetry)
			}
		}
		cancel()
	}
}

func (r *run) suspendIdle(ctx context.Context) (err error) {
	ctx, leave, err := r.s.cfg.Drain.Enter(ctx)
	if err != nil {
		return err
	}
	defer leave(&err)
	if r.hasRunningJob(ctx) {
		return nil
	}
	if err := r.fallingIdle.Lock(ctx); err != nil {
		return err
	}
	defer r.fallingIdle.Unlock()
	if _, err = r.autoSuspend(ctx, record.ReasonIdle, nil); r.life.Err() != nil {
		return nil
	}
	return err
}

// hasRunningJob is false for a guest that does not respond: that is as idle as can be.
func (r *run) hasRunningJob(ctx context.Context) bool {
	if r.Read().Kind() != guestkind.Linux {
		return false
	}
	ctx, cancel := r.s.cfg.Launcher.WithGuestTimeout(ctx)
	defer cancel()
	jobs, _ := r.instance.Agent().Jobs(ctx)
	return slices.ContainsFunc(jobs, func(job wire.Job) bool { return !job.Done })
}

// wake resumes a VM that was suspended for being idle. The caller has marked it as in use, which
// cancels a suspension that is under way, unless that is too late.
func (v *vm) wake(ctx context.Context) (err error) {
	if err := v.fallingIdle.Lock(ctx); err != nil {
		return err
	}
	if v.fallingIdle.Unlock(); !v.Read().Idle() && v.idlePorts.Load() == nil {
		return nil
	}
	ctx, leave, err := v.s.cfg.Drain.Enter(ctx)
	if err != nil {
		return err
	}
	defer leave(&err)
	return v.operate(ctx, func(ctx context.Context, _ *run) (err error) {
		if v.Read().Idle() {
			_, err = v.resume(ctx, startPlan{})
		}
		return err
	})
}

// serveClient joins a connection to a published port with the guest's server.
func (v *vm) serveClient(ctx context.Context, port uint16, client net.Conn) {
	defer client.Close()
	// A client that the guest refuses sees its connection reset.
	_ = v.s.WithGuest(ctx, v.id, Use, func(ctx context.Context, g Guest) error { return g.Endpoint.Serve(ctx, port, client) })
}

// publishIdle listens on the ports of a VM that an earlier daemon has suspended for being idle.
func (v *vm) publishIdle(ctx context.Context) {
	ports := v.s.cfg.Network.NewPorts()
	published, err := ports.Publish(ctx, v.Read().Ports, 0)
	if err != nil {
		v.s.cfg.Log.Error("a VM has lost a published port", "vm", v.name(), "error", err)
	}
	v.Change(func(r *record.Record) { r.Ports = published })
	v.idlePorts.Store(ports)
	ports.Serve(v.serveClient)
}
