package catalog

import (
	"context"
	"errors"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/events"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
)

// A Claim is the sole right to write or remove a tag, until [Claim.Release]. One goroutine uses it.
type Claim struct {
	Name string

	catalog  *Catalog
	replace  bool
	released bool
}

// Claim reserves a name to write to. It refuses a tag that exists, unless mayReplace allows it.
func (c *Catalog) Claim(name string, mayReplace func(snapshot.Tag) bool) (*Claim, error) {
	claim, err := c.reserve(name, errs.Conflict("snapshot %q is being written; choose another tag", name))
	if err != nil {
		return nil, err
	}
	if err := claim.CheckWritable(mayReplace); err != nil {
		claim.Release()
		return nil, err
	}
	return claim, nil
}

// ClaimPlain is [Catalog.Claim] for a snapshot that is no suspension, and so never takes the place of one.
func (c *Catalog) ClaimPlain(name string, replace bool) (*Claim, error) {
	suspended := false
	claim, err := c.Claim(name, func(tag snapshot.Tag) bool {
		suspended = MetaOf(tag).Suspended
		return replace && !suspended
	})
	if replace && suspended {
		return nil, errs.Conflict("snapshot %q holds a suspended VM, and is not replaced; choose another tag, or remove it with `ramify snapshot rm %[1]s`", name)
	}
	return claim, err
}

// Replaces reports whether a commit takes the place of another snapshot.
func (cl *Claim) Replaces() bool { return cl.replace }

func (c *Catalog) reserve(name string, taken error) (*Claim, error) {
	if err := spec.CheckName("tag", name); err != nil {
		return nil, err
	}
	if _, ok := c.claimed.Reserve(name); !ok {
		return nil, taken
	}
	return &Claim{Name: name, catalog: c}, nil
}

// Await reserves a name as soon as nobody else has it, whether or not the tag exists.
func (c *Catalog) Await(ctx context.Context, name string) (*Claim, error) {
	if err := spec.CheckName("tag", name); err != nil {
		return nil, err
	}
	if err := c.claimed.Await(ctx, name); err != nil {
		return nil, err
	}
	return &Claim{Name: name, catalog: c}, nil
}

// Release may be called again, and on nil.
func (cl *Claim) Release() {
	if cl != nil && !cl.released {
		cl.released = true
		cl.catalog.claimed.Release(cl.Name)
	}
}

// CheckWritable refuses a tag that exists, unless mayReplace allows it.
func (cl *Claim) CheckWritable(mayReplace func(snapshot.Tag) bool) error {
	tag, err := cl.catalog.cfg.Store.Tag(cl.Name)
	if errors.Is(err, snapshot.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	if cl.replace = mayReplace != nil && mayReplace(tag); !cl.replace {
		return errs.Conflict("snapshot %q exists; choose another tag, or free it with `ramify snapshot rm %s`", cl.Name, cl.Name)
	}
	return nil
}

// Commit stores a snapshot under the tag.
func (cl *Claim) Commit(ctx context.Context, snap *snapshot.Snapshot, meta Meta) error {
	c, tag := cl.catalog, meta.Tag(cl.Name)
	old, absent := c.cfg.Store.Tag(cl.Name)
	if err := c.cfg.Store.Commit(ctx, snap, tag, cl.replace); err != nil {
		return err
	}
	if absent == nil {
		c.announce(ctx, old, api.EndReplaced)
	}
	tag.Info = snap.Info()
	c.pending.remove(cl.Name)
	c.announce(ctx, tag, "")
	return nil
}

// Defer lists the tag as being written, and hands the claim to a function that commits it, which
// the caller must run. It returns nil, and does neither, if the disk is too far behind.
func (cl *Claim) Defer(snap *snapshot.Snapshot, meta Meta) (commit func(context.Context)) {
	c := cl.catalog
	pending := c.DescribeNew(cl.Name, snap, meta)
	pending.Status, pending.Bootable = api.SnapshotWriting, false
	if !c.pending.put(pending) {
		return nil
	}
	later, snap := *cl, snap.Clone()
	cl.released = true
	return func(ctx context.Context) {
		defer c.cfg.Store.Release(snap)
		defer later.Release()
		if err := later.Commit(ctx, snap, meta); err != nil {
			pending.Status, pending.Warning = api.SnapshotFailed, err.Error()
			c.pending.put(pending)
			c.cfg.Log.Error("could not store a snapshot", "tag", later.Name, "error", err)
			c.cfg.Events.Publish(ctx, events.Event{Kind: events.SnapshotFailed, Name: later.Name, Detail: err.Error()})
		}
	}
}

// Remove removes the tag, for an end reason of [api.HistoryEntry].
func (cl *Claim) Remove(ctx context.Context, reason string) error {
	c := cl.catalog
	tag, err := c.cfg.Store.Tag(cl.Name)
	if err == nil {
		err = c.cfg.Store.Remove(cl.Name)
	}
	if err != nil {
		return TagError(cl.Name, err)
	}
	c.announce(ctx, tag, reason)
	return nil
}

// Delete is [Catalog.Delete] for a tag that has been claimed. It releases the claim.
func (cl *Claim) Delete(ctx context.Context) (err error) {
	if !cl.catalog.pending.remove(cl.Name) {
		err = cl.Remove(ctx, api.EndRemoved)
	}
	if cl.Release(); err != nil {
		return err
	}
	return cl.catalog.cfg.Store.CollectRemoved()
}
