package sandbox

import (
	"context"
	"errors"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/catalog"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/events"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
)

func isSuspendedTo(r record.Record, tag snapshot.Tag) bool {
	return r.State == api.StateSuspended && r.Suspensions[r.SuspendedTo] == catalog.KeyOf(tag)
}

// suspendedTo returns the VM whose state is in a tag, or nil.
func (s *Service) suspendedTo(tag snapshot.Tag) *vm {
	meta := catalog.MetaOf(tag)
	if v := s.vms.ByID(meta.Source); v != nil && meta.Suspended && isSuspendedTo(v.Read(), tag) {
		return v
	}
	return nil
}

// HoldsVM reports whether removing or replacing a tag would lose a suspended VM.
func (s *Service) HoldsVM(tag snapshot.Tag) bool { return s.suspendedTo(tag) != nil }

// suspension returns the tag of a suspended VM, and follows it if it has been moved aside.
func (v *vm) suspension() (snapshot.Tag, error) {
	rec := v.Read()
	key := rec.Suspensions[rec.SuspendedTo]
	tag, err := v.s.cfg.Catalog.WithKey(key, rec.SuspendedTo)
	if err == nil && tag.Name != rec.SuspendedTo {
		v.Change(func(r *record.Record) { r.SetSuspension(tag.Name, key) })
		v.SyncOrLog()
	}
	return tag, err
}

// followTag keeps a suspended VM in step with its tag: the VM goes when that does.
func (s *Service) followTag(ctx context.Context, e events.Event) {
	if e.Kind != events.SnapshotRemoved {
		return
	}
	for _, v := range s.all() {
		// An operation that holds the VM may be what removes the tag, once the VM no longer needs it.
		if rec := v.Read(); rec.State == api.StateSuspended && rec.SuspendedTo == e.Name && v.operation.TryLock() {
			v.forgetWithoutTag(ctx)
			v.operation.Unlock()
		}
	}
}

func (v *vm) forgetWithoutTag(ctx context.Context) {
	if _, err := v.suspension(); errors.Is(err, errs.ErrNotFound) && v.Read().State == api.StateSuspended {
		if err := v.destroy(ctx, api.EndRemoved, "", errs.NotFound("VM %s was removed with its snapshot", v.name())); err != nil {
			v.s.cfg.Log.Error("could not remove a suspended VM", "vm", v.name(), "error", err)
		}
	}
}

// ownTag returns the tag that goes with a suspended VM, or "". One that a caller has named stays, as does one that is in use.
func (v *vm) ownTag() string {
	if rec := v.Read(); rec.State != api.StateSuspended {
		// A dialect's callers know nothing of the tag that its VM has come through.
		if tag, err := v.s.cfg.Catalog.Tag(rec.Name); err == nil && rec.Dialect.Notes != "" && ownedBy(rec)(tag) && !v.s.cfg.Catalog.IsReferredTo(tag.Name) {
			return tag.Name
		}
		return ""
	}
	tag, err := v.suspension()
	if meta := catalog.MetaOf(tag); err == nil && (tag.Name == meta.Name || tag.Name == spec.Qualified(meta.Name, v.id)) && !v.s.cfg.Catalog.IsReferredTo(tag.Name) {
		return tag.Name
	}
	return ""
}
