package sandbox

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/catalog"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/peer"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/phase"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
)

// Reserve implements [peer.Host].
func (m Migrations) Reserve(ctx context.Context, transfer string, offered peer.VM, terms api.ArrivalRequest) (peer.Arrival, error) {
	s, secrets := m.Service, terms.Secrets
	if terms.Branch != nil {
		secrets = terms.Branch.Secrets
	}
	settings, err := spec.FromPeer(offered.Spec, secrets)
	if err != nil {
		return nil, err
	}
	if !spec.IsID(offered.ID) {
		return nil, errs.Invalid("the VM's id is malformed")
	}
	if err := s.cfg.Launcher.CheckGuest(settings); err != nil {
		return nil, err
	}
	if terms.Branch != nil {
		return m.reserveChildren(ctx, offered.ID, settings, *terms.Branch)
	}
	a := &movedVM{s: s, record: record.Record{
		ID: offered.ID, Spec: settings, Created: offered.Created, Volatile: offered.Volatile, Origin: api.OriginResume, Arrival: transfer,
	}}
	if err := a.reserve(ctx); err != nil {
		a.Close()
		return nil, err
	}
	return a, nil
}

func (m Migrations) arrivedBy(transfer string) *vm {
	all := m.Service.vms.All()
	if i := slices.IndexFunc(all, func(v *vm) bool { return v.Read().Arrival == transfer }); i >= 0 {
		return all[i]
	}
	return nil
}

// HasArrived implements [peer.Host]. The record may be from a daemon that was killed before it had synced it.
func (m Migrations) HasArrived(transfer string) (bool, error) {
	v := m.arrivedBy(transfer)
	if v == nil {
		return false, nil
	}
	return true, v.Sync()
}

// Confirm implements [peer.Host].
func (m Migrations) Confirm(transfer string) {
	if v := m.arrivedBy(transfer); v != nil {
		v.Change(func(r *record.Record) { r.Arrival = "" })
		v.SaveOrLog()
	}
}

// A movedVM arrives as a suspended one, so that no crash can lose it, and is then started.
type movedVM struct {
	s        *Service
	record   record.Record
	reserved bool
	claim    *catalog.Claim
	vm       *vm // is set once it has arrived
}

func (a *movedVM) reserve(ctx context.Context) error {
	s, rec := a.s, a.record
	if _, taken := s.Find(func(r record.Record) bool { return r.Name == rec.Name || r.ID == rec.ID }); taken {
		return errs.New(errs.ErrNameTaken, "the name %q or its id is in use there; rename one of the two VMs, or remove that one", rec.Name)
	}
	b, err := s.cfg.Launcher.NewBatch(phase.NewTimer(), rec.Spec, 1)
	if err != nil {
		return err
	}
	defer b.Close()
	b.Slots[0].ID, b.Slots[0].Spec.Name = rec.ID, rec.Name
	if err := b.AdmitRestore(); err != nil {
		return err
	}
	if _, err := s.vms.Reserve(b.Slots); err != nil {
		return err
	}
	a.reserved = true
	if a.claim, err = s.cfg.Catalog.Await(ctx, spec.Qualified(rec.Name, rec.ID)); err != nil {
		return err
	}
	return a.claim.CheckWritable(ownedBy(rec))
}

func (a *movedVM) Commit(ctx context.Context, snap *snapshot.Snapshot, latest peer.Latest) (err error) {
	rec, cfg := a.record, a.s.cfg
	ctx, leave, err := cfg.Drain.Enter(ctx)
	if err != nil {
		return err
	}
	defer leave(&err)
	rec.TTL, rec.Leases = max(latest.TTL, 0), latest.Leases
	meta := newMeta(rec)
	meta.Spec, meta.Suspended, meta.Arrived = rec.Spec, true, true
	if err := a.claim.Commit(ctx, snap, meta); err != nil {
		return err
	}
	rec.SetEnded(api.StateSuspended, "", nil)
	rec.SetSuspension(a.claim.Name, meta.Key)
	rec.Interrupted = true
	v := a.s.newVM(rec)
	if err := v.Sync(); err != nil {
		// A record that can be neither synced nor removed may be found again, so its VM has arrived.
		if _, _, removeErr := v.Remove(); removeErr == nil {
			return errors.Join(err, a.claim.Remove(ctx, api.EndRemoved))
		}
		v = a.s.newVM(rec)
	}
	a.vm, a.record = v, rec
	a.s.register(v)
	a.claim.Release()
	return nil
}

func (a *movedVM) Start(ctx context.Context) ([]string, error) {
	_, err := a.s.Start(ctx, a.vm.id, api.StartRequest{}, nil)
	if r := a.vm.run.Load(); err == nil && r != nil {
		a.s.tasks.Go(func() { r.dropArrivalTag(a.record.SuspendedTo, a.record.Suspensions[a.record.SuspendedTo]) })
	}
	return []string{a.vm.id}, err
}

func (a *movedVM) Close() {
	if a.claim.Release(); a.reserved && a.vm == nil {
		a.s.vms.Remove(a.record.ID, a.record.Name)
	}
}

// dropArrivalTag removes the tag that a VM arrived in, once its disk is durable without it.
func (r *run) dropArrivalTag(name, key string) {
	if r.keepsDisk() && r.commitDisk(r.life) != nil && r.exists.Err() == nil {
		return
	}
	r.s.cfg.Foreground.Yield(r.s.tasks)
	Migrations{r.s}.dropUnused(r.s.tasks, name, key)
}

// dropUnused removes the tag of an arrival, unless a VM still needs it.
func (m Migrations) dropUnused(ctx context.Context, name, key string) {
	s := m.Service
	claim, err := s.cfg.Catalog.Await(ctx, name)
	if err != nil {
		return
	}
	defer claim.Release()
	if tag, err := s.cfg.Store.Tag(name); err == nil && catalog.KeyOf(tag) == key && !s.HoldsVM(tag) {
		if err := claim.Remove(ctx, api.EndRemoved); err != nil {
			s.cfg.Log.Error("could not remove the tag that a VM arrived in", "tag", name, "error", err)
		}
		s.cfg.Store.CollectLater()
	}
}

// sweep removes the tags of arrivals that a killed daemon left without a VM. Each is a second copy of one that has stayed at its source.
func (m Migrations) sweep(ctx context.Context) {
	for _, tag := range m.Service.cfg.Store.Notes() {
		if meta := catalog.MetaOf(tag); meta.Arrived && m.Service.vms.ByID(meta.Source) == nil {
			m.dropUnused(ctx, tag.Name, meta.Key)
		}
	}
}

// remoteChildren are those of a VM on another daemon.
type remoteChildren struct {
	*pendingVMs
	source   string
	settings spec.Spec
	claim    *catalog.Claim
	ids      []string
}

func (m Migrations) reserveChildren(ctx context.Context, source string, settings spec.Spec, req api.BranchRequest) (_ peer.Arrival, err error) {
	s, c := m.Service, &remoteChildren{source: source, settings: settings}
	if c.pendingVMs, err = planChildren(s, phase.NewTimer(), source, settings, req); err != nil {
		return nil, err
	}
	if req.Tag != "" {
		c.claim, err = s.cfg.Catalog.ClaimPlain(req.Tag, false)
	}
	if err == nil {
		err = c.prepareBranch(ctx, req)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *remoteChildren) Commit(ctx context.Context, snap *snapshot.Snapshot, latest peer.Latest) (err error) {
	ctx, leave, err := c.s.cfg.Drain.Enter(ctx)
	if err != nil {
		return err
	}
	defer leave(&err)
	c.settings.Leases = latest.Leases
	meta := catalog.NewMeta(c.source, c.settings)
	for _, slot := range c.Slots {
		if slot.Spec.Leases = latest.Leases; c.claim != nil {
			slot.Spec.Lineage = c.s.cfg.Catalog.Descend(meta)
		}
	}
	c.Timer.Start = time.Now() // the children are made now, however long the transfer took
	c.BranchFrom(snap, meta.Key, c.claim != nil)
	made, err := c.restoreAndCommit(ctx, capture{snap: snap, meta: meta}, c.claim)
	for _, child := range made {
		c.ids = append(c.ids, child.ID)
	}
	return err
}

func (c *remoteChildren) Start(context.Context) ([]string, error) { return c.ids, nil }

func (c *remoteChildren) Close() {
	c.close()
	c.claim.Release()
}
