package sandbox

import (
	"cmp"
	"context"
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
	return m.reserveVM(ctx, record.Record{
		ID: offered.ID, Spec: settings, Created: offered.Created, Volatile: offered.Volatile, Origin: api.OriginResume, Arrival: transfer, Arriving: true,
	})
}

// Room implements [peer.Host].
func (m Migrations) Room() int64 { return m.Service.cfg.Launcher.UnstoredRoom() }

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

// A movedVM runs before it has arrived, but with no network, port, flush or caller. So if it never does, nothing has seen it.
type movedVM struct{ *pendingVMs }

func (m Migrations) reserveVM(ctx context.Context, rec record.Record) (peer.Arrival, error) {
	s := m.Service
	if _, taken := s.Find(func(r record.Record) bool { return r.Name == rec.Name || r.ID == rec.ID }); taken {
		return nil, errs.New(errs.ErrNameTaken, "the name %q or its id is in use there; rename one of the two VMs, or remove that one", rec.Name)
	}
	b, err := s.cfg.Launcher.NewBatch(phase.NewTimer(), rec.Spec, 1)
	if err != nil {
		return nil, err
	}
	b.Slots[0].ID, b.Slots[0].Spec.Name = rec.ID, rec.Name
	if _, err := s.vms.Reserve(b.Slots); err != nil {
		return nil, err
	}
	a := movedVM{s.newPending(b, rec)}
	if err := cmp.Or(a.Expect(), a.publishPorts(ctx, 0)); err != nil {
		a.Close()
		return nil, err
	}
	return a, nil
}

func (a movedVM) Start(ctx context.Context, snap *snapshot.Snapshot, latest peer.Latest) error {
	a.Slots[0].Spec.TTL, a.Slots[0].Spec.Leases = max(latest.TTL, 0), latest.Leases
	a.OnClose(a.s.cfg.Foreground.Serve())
	return a.Restore(ctx, snap, api.OriginResume)
}

func (a movedVM) Commit(ctx context.Context) (_ []string, err error) {
	ctx, leave, err := a.s.cfg.Drain.Enter(ctx)
	if err != nil {
		return nil, err
	}
	defer leave(&err)
	_, err = a.commit(ctx, func(ctx context.Context) error {
		r := a.runs[0]
		if r.keepsDisk() {
			if _, err := r.storeDisk(ctx, r.instance); err != nil {
				return err
			}
		}
		r.Change(func(rec *record.Record) { rec.Arriving = false })
		err := r.Sync()
		if err != nil {
			if _, _, stays := r.Remove(); stays != nil {
				a.s.cfg.Peers.NoteDoubt(a.model.Arrival)
			}
		}
		return err
	})
	return []string{a.model.ID}, err
}

func (a movedVM) Close() { a.close() }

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

func (c *remoteChildren) Start(ctx context.Context, snap *snapshot.Snapshot, latest peer.Latest) (err error) {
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

func (c *remoteChildren) Commit(context.Context) ([]string, error) { return c.ids, nil }

func (c *remoteChildren) Close() {
	c.close()
	c.claim.Release()
}
