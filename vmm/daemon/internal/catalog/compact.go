package catalog

import (
	"cmp"
	"context"
	"fmt"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/events"
)

// compactSource begins the source of a compacted copy.
const compactSource = "compact:"

// Compact merges a snapshot's layers, in place or under a new tag.
func (c *Catalog) Compact(ctx context.Context, name string, req api.CompactRequest, progress events.Progress) (_ api.Snapshot, err error) {
	ctx, leave, err := c.cfg.Drain.Enter(ctx)
	if err != nil {
		return api.Snapshot{}, err
	}
	defer leave(&err)
	if _, err := c.Tag(name); err != nil {
		return api.Snapshot{}, err
	}
	if req.To == name {
		return api.Snapshot{}, errs.Invalid("the new tag must differ from %q; give none to compact it in place", name)
	}
	inPlace := req.To == ""
	claim, err := c.Claim(cmp.Or(req.To, name), func(snapshot.Tag) bool { return inPlace })
	if err != nil {
		return api.Snapshot{}, err
	}
	defer claim.Release()
	if err := c.AwaitPull(ctx, name, progress); err != nil {
		return api.Snapshot{}, err
	}
	progress.Say("merging the layers of " + name)
	defer c.cfg.Store.CollectLater()
	if !inPlace {
		err = c.compactCopy(ctx, name, claim)
	} else if err = c.cfg.Store.Compact(ctx, name, name); err == nil {
		c.cfg.Events.Publish(ctx, events.Event{Kind: events.SnapshotCompacted, Name: name})
	}
	if err != nil {
		return api.Snapshot{}, TagError(name, fmt.Errorf("compact snapshot %s: %w", name, err))
	}
	d, err := c.Get(claim.Name)
	d.BranchedFrom = compactSource + name
	return d.Snapshot, err
}

// compactCopy makes a snapshot of its own, with no ancestors. It is no suspension, since
// it would pass for the VM's newest.
func (c *Catalog) compactCopy(ctx context.Context, name string, to *Claim) error {
	snap, original, err := c.Load(ctx, name)
	if err != nil {
		return err
	}
	defer c.cfg.Store.Release(snap)
	compacted, err := c.cfg.Store.Compacted(ctx, snap)
	if err != nil {
		return err
	}
	defer c.cfg.Store.Release(compacted)
	meta := NewMeta(compactSource+name, original.Spec)
	meta.SourceTag, meta.Lineage = original.SourceTag, nil
	return to.Commit(ctx, compacted, meta)
}
