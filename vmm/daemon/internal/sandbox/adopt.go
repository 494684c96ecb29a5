package sandbox

import (
	"context"
	"time"

	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/launcher"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/recovery"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/workerclient"
)

// adoptTimeout is how long stopped workers delay the start, however many they are.
const adoptTimeout = 2 * time.Second

// Adopt lists the VMs that an earlier daemon left.
func (s *Service) Adopt(ctx context.Context, all []recovery.VM) error {
	described, running := make(chan struct{}, len(all)), 0
	for _, found := range all {
		if found.Instance != nil {
			s.adoptRunning(ctx, found.Record, found.Instance, described)
			running++
		} else {
			s.adoptEnded(found.Record)
		}
	}
	for range running {
		select {
		case <-described:
		case <-time.After(adoptTimeout):
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func (s *Service) adoptEnded(r record.Record) {
	_, hasDisk := s.cfg.Disks.Find(r.ID)
	died := r.Running()
	if died {
		r.SetEnded(api.StateDead, "its worker ended while no daemon was running", nil)
	}
	v := s.newVM(r)
	// A guest that was resumed has synced nothing until it has a disk, so its suspension is still good.
	if died && !hasDisk && r.SuspendedTo != "" {
		if _, err := v.suspension(); err == nil {
			r, _ = v.Change(func(r *record.Record) { r.State, r.Expires = api.StateSuspended, time.Time{} })
		}
	}
	if died {
		v.publish(s.tasks, s.recordEnd(r, "", ""))
		v.SyncOrLog()
	}
	if s.register(v); r.State == api.StateSuspended {
		if err := v.removeDisk(); err != nil {
			s.cfg.Log.Error("could not remove the older disk of a suspended VM", "vm", r.Name, "error", err)
		}
		if v.forgetWithoutTag(s.tasks); r.Idle() && v.exists.Err() == nil {
			v.publishIdle(s.tasks)
		}
	}
}

// adoptRunning tells described when the daemon holds the VM's layers.
func (s *Service) adoptRunning(ctx context.Context, rec record.Record, instance *launcher.Instance, described chan<- struct{}) {
	instance.Expect(workerclient.Size{Memory: rec.MemoryBytes, Disk: rec.DiskBytes, CPUs: rec.CPUs}, rec.Workload)
	ports := s.cfg.Network.NewPorts()
	var err error
	if rec.Ports, err = ports.Publish(ctx, rec.Ports, 0); err != nil {
		s.cfg.Log.Error("a VM has lost a published port", "vm", rec.Name, "error", err)
	}
	rec.Socket, rec.Suspensions = instance.Socket, s.cfg.Catalog.ByKey(rec.Suspensions)
	r := s.newVM(rec).newRun(instance, ports, s.cfg.Pools.Reclaim(rec.Pool, rec.PoolID))
	r.SaveOrLog()
	_ = r.operation.Lock(context.Background()) // nobody else has the VM yet
	r.attach()
	s.register(r.vm)
	ports.Serve(r.serveClient)
	s.tasks.Go(func() {
		defer r.operation.Unlock()
		if err := while(s.tasks, r.life, r.describe); err != nil && s.tasks.Err() == nil && r.life.Err() == nil {
			s.cfg.Log.Error("could not learn what a VM is", "vm", rec.Name, "error", err)
		}
		described <- struct{}{}
		r.startTasks() // only now is its disk known
		r.finishInterrupted()
	})
	s.cfg.Log.Info("adopted a running VM", "vm", rec.Name, "pid", rec.PID)
}

// describe fetches what only a VM's worker has. For a recovered VM that includes its sizes.
func (r *run) describe(ctx context.Context) error {
	cfg := r.s.cfg
	responsive, stop := r.instance.WhileResponsive(ctx, cfg.Launcher.GuestTimeout())
	defer stop()
	r.instance.Describe(responsive)
	if r.Read().MemoryBytes == 0 {
		snap, _, err := r.capture(ctx, workerclient.CaptureOptions{Mode: vmm.Live})
		if err != nil {
			return err
		}
		defer cfg.Store.Release(snap)
		r.Change(func(rec *record.Record) { rec.Machine = rec.WithInfo(snap.Info()) })
		r.SaveOrLog()
	}
	cfg.Launcher.ExpectAnother(r.Read().Machine)
	return nil
}

// finishInterrupted finishes what the last daemon may have been doing to a VM when it died.
func (r *run) finishInterrupted() {
	r.unpause()
	if !r.Read().RollingBack {
		return
	}
	if err := while(r.s.tasks, r.life, func(ctx context.Context) error { return r.instance.Handshake(ctx, r.name()) }); err != nil {
		r.s.cfg.Log.Error("could not finish a rollback", "vm", r.name(), "error", err)
		return
	}
	r.finishRollback()
}
