package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/catalog"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/events"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/phase"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/workerclient"
)

// Suspend stores a VM under a tag, by default its name, and ends its worker. If it cannot be stored, it runs on.
// With forget only the tag is left, as for a VM that a dialect's object owns.
func (s *Service) Suspend(ctx context.Context, ref string, req api.SuspendRequest, forget bool) (api.Branch, error) {
	return withVM(ctx, s, ref, func(ctx context.Context, v *vm) (b api.Branch, err error) {
		mayReplace, movable := ownedBy(v.Read()), false
		claim, err := s.cfg.Catalog.Claim(cmp.Or(req.Tag, s.cfg.defaultTag(v.Read())), func(tag snapshot.Tag) bool {
			// The tag may still have the name that its VM has given up.
			movable = req.Tag == "" && !mayReplace(tag) && s.HoldsVM(tag) && !s.cfg.Catalog.IsReferredTo(tag.Name) && catalog.MetaOf(tag).Name == tag.Name
			return movable || mayReplace(tag)
		})
		if err != nil {
			return b, err
		}
		defer claim.Release()
		suspend := func() (err error) {
			b, err = v.suspend(ctx, claim, suspension{labels: req.Labels, forget: forget})
			return err
		}
		if older, _ := claim.Movable(); movable {
			_, err = claim.MoveAside(ctx, older, suspend)
			return b, err
		}
		err = suspend()
		return b, err
	})
}

// A suspension says how a VM is suspended.
type suspension struct {
	labels map[string]string
	reason string
	forget bool
}

// defaultTag is where a VM is suspended to, if no tag is given.
func (c *Config) defaultTag(r record.Record) string {
	if r.Owner != "" {
		return c.OwnerTag(r.Owner)
	}
	return r.Name
}

// ownedBy says whether a tag is an earlier suspension of this very VM, so that
// replacing it loses no state but what the VM has gone on from.
func ownedBy(r record.Record) func(snapshot.Tag) bool {
	return func(tag snapshot.Tag) bool {
		meta := catalog.MetaOf(tag)
		key, cameThrough := r.Suspensions[tag.Name]
		// The source is the VM itself if a daemon died between the commit and the VM's end.
		return meta.Suspended && (meta.Source == r.ID || cameThrough && key == catalog.KeyOf(tag) || r.Owner != "" && meta.Owner == r.Owner)
	}
}

// suspend is pause, commit and the end of the run.
func (v *vm) suspend(ctx context.Context, claim *catalog.Claim, how suspension) (b api.Branch, err error) {
	timer := phase.NewTimer()
	labelled, err := v.Read().Apply(spec.Overrides{Labels: how.labels})
	if err != nil {
		return b, err
	}
	timer.Lap(phase.Plan)
	store := func(ctx context.Context, r *run) error {
		if timer.Lap(phase.Wait); how.reason == record.ReasonExpired && !r.Read().Expired() {
			return errDeadlineMoved
		}
		c, err := r.pause(ctx, claim.Name)
		if err != nil {
			return err
		}
		defer v.s.cfg.Store.Release(c.snap)
		c.meta.Labels = labelled.Labels
		timer.Lap(phase.Capture)
		if err := claim.Commit(ctx, c.snap, c.meta); err != nil {
			r.unpause()
			return fmt.Errorf("store VM %s, which runs on: %w", c.meta.Name, err)
		}
		timer.Lap(phase.Store)
		r.endSuspended(ctx, claim.Name, c.meta, how)
		timer.Lap(phase.Teardown)
		b = v.s.report(ctx, timer, claim.Name, c, nil)
		return nil
	}
	err = v.exclusively(ctx, func(ctx context.Context, r *run) error { return v.inRun(ctx, r, store) })
	return b, err
}

func (r *run) endSuspended(ctx context.Context, tag string, meta catalog.Meta, how suspension) {
	if how.forget || meta.Owner != "" {
		reason, cause := api.EndSuspended, errs.NotFound("VM %s was suspended; `ramify resume %s` brings it back", meta.Name, tag)
		if how.reason == record.ReasonIdle {
			reason = api.EndIdle
		}
		if err := r.destroy(ctx, reason, tag, cause); err != nil {
			r.s.cfg.Log.Error("could not clean up after a suspended VM", "vm", meta.Name, "error", err)
		}
		return
	}
	setSuspended := func(rec *record.Record) {
		rec.SetEnded(api.StateSuspended, how.reason, nil)
		rec.Labels, rec.TTL, rec.Expires, rec.Suspensions, rec.Interrupted = meta.Labels, meta.TTL, time.Time{}, meta.Suspensions, how.reason == record.ReasonShutdown
		rec.SetSuspension(tag, meta.Key)
	}
	if r.askStop(); how.reason == record.ReasonIdle {
		r.idlePorts.Store(r.ports)
	}
	// If the worker has died meanwhile, the tag still holds all that the paused guest had.
	if r.finish(setSuspended); r.Read().Stopped() {
		r.Change(setSuspended)
		r.announceChange(ctx)
	}
	// The disk goes only once the record durably says why.
	err := r.Sync()
	if err == nil {
		err = r.removeDisk()
	}
	if err != nil {
		r.s.cfg.Log.Error("could not clean up after a suspended VM", "vm", meta.Name, "error", err)
	}
}

// pause needs the operation lock. It stops the guest and returns all that the VM needs to go on
// as itself from a tag. The caller releases the snapshot, and unpauses the guest or ends the run.
func (r *run) pause(ctx context.Context, tag string) (c capture, err error) {
	c.options = workerclient.CaptureOptions{Mode: vmm.Live, StayPaused: true}
	if rec := r.Read(); rec.Departure == nil { // or it is paused already
		r.instance.CheckpointDisk(ctx, rec.RateLimit)
	}
	if c.snap, c.stats, err = r.capture(ctx, c.options); err != nil {
		r.unpause()
		return c, err
	}
	rec := r.Read()
	c.meta = newMeta(rec)
	c.meta.Spec, c.meta.Suspended, c.meta.Suspensions = rec.Spec, true, maps.Clone(rec.Suspensions)
	maps.DeleteFunc(c.meta.Suspensions, func(name, _ string) bool {
		earlier, err := r.s.cfg.Store.Tag(name)
		return name == tag || err != nil || !ownedBy(rec)(earlier)
	})
	// One that is suspended at its deadline gets its whole time again.
	if !rec.Expires.IsZero() && (rec.Dialect.AtDeadline == "" || !rec.Expired()) {
		c.meta.TTL = rec.TimeLeft()
	}
	return c, nil
}

// unpause sets a guest running again, whether or not anyone is waiting for that, unless another daemon may have it.
func (r *run) unpause() {
	if r.Read().Departure != nil {
		return
	}
	ctx, cancel := r.s.cfg.Launcher.WithGuestTimeout(r.s.tasks)
	defer cancel()
	if err := while(ctx, r.life, r.instance.Resume); err != nil && r.life.Err() == nil && r.s.tasks.Err() == nil {
		r.s.cfg.Log.Error("could not resume a VM", "vm", r.name(), "error", err)
	}
}

// autoSuspend suspends a VM for which nobody has chosen a tag. Its name goes to its newest
// state, unless that is the tag of something else than a suspension of this name. Then it gets NAME-ID.
func (r *run) autoSuspend(ctx context.Context, reason string, progress events.Progress) (tag string, err error) {
	var claim *catalog.Claim
	if err := while(ctx, r.life, func(ctx context.Context) (err error) {
		claim, err = r.s.cfg.Catalog.Await(ctx, r.s.cfg.defaultTag(r.Read()))
		return err
	}); err != nil {
		return "", err
	}
	defer claim.Release()
	suspendTo := func(claim *catalog.Claim) error {
		_, err := r.suspend(ctx, claim, suspension{reason: reason})
		return err
	}
	if claim.CheckWritable(ownedBy(r.Read())) == nil {
		return claim.Name, suspendTo(claim)
	}
	if older, movable := claim.Movable(); movable && claim.Name == r.name() {
		moved, err := claim.MoveAside(ctx, older, func() error { return suspendTo(claim) })
		if moved != "" {
			progress.Say(fmt.Sprintf("the earlier VM named %s is now the snapshot %s", r.name(), moved))
		}
		return claim.Name, err
	}
	other, err := r.s.cfg.Catalog.Claim(spec.Qualified(r.name(), r.id), ownedBy(r.Read()))
	if err != nil {
		return "", err
	}
	defer other.Release()
	return other.Name, suspendTo(other)
}
