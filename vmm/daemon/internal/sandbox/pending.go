package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/events"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/launcher"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/network"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/phase"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/pool"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

// pendingVMs are the VMs of one request, from the reservation of their names until they run.
// A deferred close undoes whatever was not committed.
type pendingVMs struct {
	*launcher.Batch
	s *Service
	// model is each VM's record, less what its slot says.
	model record.Record
	// existing is set if the one VM is listed already, and before is then its record.
	existing     *vm
	before       record.Record
	quickReboots int
	displaced    map[*vm]string // with the names that they had
	// These have an element for each slot.
	ports     []*network.Ports
	leases    []pool.Lease
	runs      []*run // nil for one that has not started
	committed bool
}

func (s *Service) newPending(b *launcher.Batch, model record.Record) *pendingVMs {
	n := len(b.Slots)
	p := &pendingVMs{Batch: b, s: s, model: model, leases: make([]pool.Lease, n), runs: make([]*run, n)}
	for range n {
		p.ports = append(p.ports, s.cfg.Network.NewPorts())
	}
	b.HoldFlushes = !model.Volatile
	b.Lap(phase.Plan)
	return p
}

// plan reserves the names of n VMs like model, before any work is done. With no name, they are named by their ids.
func (s *Service) plan(timer *phase.Timer, model record.Record, n int, name string) (*pendingVMs, error) {
	b, err := s.cfg.Launcher.NewBatch(timer, model.Spec, n)
	if err != nil {
		return nil, err
	}
	for i := 0; i < n && name != ""; i++ {
		slot := b.Slots[i]
		if slot.Spec.Name = name; n > 1 {
			slot.Spec.Name = fmt.Sprintf("%s-%d", name, i+1)
		}
		if err := spec.CheckName("name", slot.Spec.Name); err != nil {
			return nil, err
		}
	}
	displaced, err := s.vms.Reserve(b.Slots)
	if err != nil {
		return nil, err
	}
	for v := range displaced {
		v.announceChange(s.tasks)
	}
	p := s.newPending(b, model)
	p.displaced = displaced
	return p, nil
}

// planStart is [Service.plan] for a VM that exists.
func (v *vm) planStart(model record.Record) (*pendingVMs, error) {
	b, err := v.s.cfg.Launcher.NewBatch(phase.NewTimer(), model.Spec, 1)
	if err != nil {
		return nil, err
	}
	b.Slots[0].ID, b.Slots[0].Spec.Name = v.id, model.Name
	p := v.s.newPending(b, model)
	p.existing, p.before = v, v.Read()
	if idle := v.idlePorts.Load(); idle != nil {
		p.ports[0] = idle
	}
	return p, nil
}

// publishPorts comes before the work on the guests, so that a port in use costs none.
// asked is how many ports the request itself names.
func (p *pendingVMs) publishPorts(ctx context.Context, asked int) (err error) {
	for i, slot := range p.Slots {
		for _, port := range slot.Spec.Ports {
			if port.Host.Port() != 0 && len(p.Slots) > 1 {
				return errs.Invalid("%d VMs cannot share the host's port %d; publish just %d, and each gets a port of its own", len(p.Slots), port.Host.Port(), port.Guest)
			}
		}
		if slot.Spec.Ports, err = p.ports[i].Publish(ctx, slot.Spec.Ports, asked); err != nil {
			return syncutil.Cause(ctx, errs.Conflict("%v", err))
		}
	}
	return nil
}

// startFrom gives the VMs their ports and their guests, and commits them.
func (p *pendingVMs) startFrom(ctx context.Context, src launcher.Source, askedPorts int, beforeListing func(context.Context) error) (_ []api.Sandbox, err error) {
	if err := p.publishPorts(ctx, askedPorts); err != nil {
		return nil, err
	}
	// A guest that is resumed from its tag has its folders mounted already.
	mounts := len(p.model.Folders) > 0 && (p.model.Folders.HasNew() || src.Boots || src.Tag.Name == "")
	// Mounting, and starting an entry point, may need the disk, which a held flush would block.
	p.HoldFlushes = p.HoldFlushes && !src.Boots && !mounts
	changeID := p.s.vms.ChangeID
	if p.existing != nil {
		changeID = func(*launcher.Slot, string) bool { return false }
	}
	if p.leases, err = p.s.cfg.Pools.Claim(ctx, p.Batch, src, changeID); err != nil {
		return nil, err
	}
	if err := p.Start(ctx, src); err != nil {
		return nil, err
	}
	if mounts {
		if err := p.MountFolders(ctx); err != nil {
			return nil, err
		}
	}
	if src.Boots {
		if err := p.StartEntrypoints(ctx); err != nil {
			return nil, err
		}
	}
	return p.commit(ctx, beforeListing)
}

// record returns that of the i-th VM.
func (p *pendingVMs) record(i int) record.Record {
	r, slot := p.model, p.Slots[i]
	r.ID, r.Spec, r.Pool, r.PoolID = slot.ID, slot.Spec, p.leases[i].Pool, p.leases[i].PoolID
	if p.existing == nil {
		r.Parent, r.Start, r.Created = slot.Spec.Lineage.Last(), p.From, cmp.Or(r.Created, p.Timer.Start.Add(time.Duration(i))) // lists them in their order
		r.SetTTL(r.TTL)
	}
	if p.existing == nil || r.State == api.StateSuspended {
		r.Origin = cmp.Or(slot.Origin, r.Origin)
	}
	if slot.Instance == nil {
		r.ID, r.State, r.Reason, r.Ports = "", api.StateFailed, slot.Err.Error(), nil
		return r
	}
	r.SetRunning(slot.Instance.PID(), slot.Instance.Socket)
	r.ReadyMicros = slot.ReadyMicros
	return r
}

// commit makes the VMs run, unless their caller has gone. beforeListing may be nil.
func (p *pendingVMs) commit(ctx context.Context, beforeListing func(context.Context) error) ([]api.Sandbox, error) {
	for i, slot := range p.Slots {
		if slot.Instance != nil {
			if err := p.save(ctx, i); err != nil {
				return nil, err
			}
		}
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if beforeListing != nil {
		if err := beforeListing(context.WithoutCancel(ctx)); err != nil {
			return nil, err
		}
	}
	if p.committed = true; len(p.Slots) > 0 {
		p.Lap(phase.Record)
	}
	made := make([]api.Sandbox, len(p.Slots))
	for i := range made {
		made[i] = p.list(ctx, i)
	}
	p.Keep()
	return made, nil
}

func (p *pendingVMs) save(ctx context.Context, i int) error {
	v, rec, slot := p.existing, p.record(i), p.Slots[i]
	if v == nil {
		v = p.s.newVM(rec)
	}
	v.Change(func(r *record.Record) { *r = rec })
	r := v.newRun(slot.Instance, p.ports[i], p.leases[i])
	p.runs[i], r.quickReboots = r, p.quickReboots
	// A guest whose flushes have been ignored so far cannot be handed over with only a promise.
	if err := v.Save(); err != nil || !r.keepsDisk() || !slot.FlushesIgnored {
		return err
	}
	return r.commitDisk(ctx)
}

func (p *pendingVMs) list(ctx context.Context, i int) api.Sandbox {
	cfg, r, timer := p.s.cfg, p.runs[i], p.Slots[i].Timer
	if r == nil {
		failed := p.record(i).Describe()
		cfg.Log.Warn("a VM did not start", "vm", failed.Name, "error", failed.Reason)
		return failed
	}
	rec, kind := r.Read(), events.SandboxCreated
	if p.existing != nil {
		kind = events.SandboxStarted
	} else if rec.Origin == api.OriginPool {
		r.used = cfg.Foreground.Expect()
	}
	// A caller can end the VM as soon as it is listed, which neither the history nor a subscriber may hear of first.
	cfg.History.Put(rec.HistoryEntry())
	r.publishing.Lock()
	if r.attach(); p.existing == nil {
		p.s.register(r.vm)
	}
	cfg.Events.Publish(ctx, events.Event{
		Kind: kind, ID: rec.ID, Name: rec.Name, Origin: p.Slots[i].Origin, Pool: rec.Pool, Tag: rec.SnapshotTag, Phases: timer.Phases, Total: timer.Total(),
	})
	r.publishing.Unlock()
	r.ports.Serve(r.serveClient)
	r.newDeadline.Notify()
	r.startTasks()
	made := rec.Describe()
	made.Phases, made.TotalMicros = timer.Phases, timer.Micros
	return made
}

func (p *pendingVMs) close() {
	for _, r := range p.runs {
		if r != nil && !p.committed {
			p.undo(r)
		}
	}
	p.Close()
	for i, slot := range p.Slots {
		if p.runs[i] == nil || !p.committed {
			if p.existing == nil || p.existing.idlePorts.Load() != p.ports[i] {
				p.ports[i].Close()
			}
			if p.leases[i].Release(); p.existing == nil {
				p.s.vms.Remove(slot.ID, slot.Spec.Name)
			}
		}
	}
	for v, name := range p.displaced {
		v.takeNameBack(name)
	}
}

// undo takes back what save has done.
func (p *pendingVMs) undo(r *run) {
	r.end(nil)
	if r.askStop(); p.existing != nil {
		r.Change(func(rec *record.Record) { *rec = p.before })
		r.SyncOrLog()
		return
	}
	diskErr := r.removeDisk()
	if _, _, err := r.Remove(); err != nil || diskErr != nil {
		p.s.cfg.Log.Error("could not remove a half-made VM", "error", errors.Join(diskErr, err))
	}
}
