// Package catalog keeps the store's tags: their metadata, their lineage, and who may write them.
package catalog

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/events"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/history"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/lazy"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/store"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

// Config is what a catalog needs.
type Config struct {
	Store *store.Store
	// StoreLabel is the path by which users know the store.
	StoreLabel string
	Pulls      *lazy.Service
	History    *history.Log
	Events     *events.Bus
	Drain      *syncutil.Drain
	Log        *slog.Logger
}

// A Catalog is safe for concurrent use.
type Catalog struct {
	cfg       Config
	index     *index
	claimed   syncutil.NameSet // tags that are being written or removed
	pending   pendingTags
	referrers []func(tag string) bool
}

// New returns the catalog of a store.
func New(cfg Config) *Catalog {
	c := &Catalog{cfg: cfg, index: newIndex()}
	cfg.Store.WatchTags(c.index.update)
	return c
}

// AddReferrer adds a function that says whether something refers to a tag by its name.
// The catalog never renames such a tag. It must be called before the first request.
func (c *Catalog) AddReferrer(refers func(tag string) bool) {
	c.referrers = append(c.referrers, refers)
}

// IsReferredTo reports whether something refers to a tag by its name.
func (c *Catalog) IsReferredTo(tag string) bool {
	return slices.ContainsFunc(c.referrers, func(refers func(string) bool) bool { return refers(tag) })
}

// TagError turns the store's error for a missing tag into one for the caller.
func TagError(name string, err error) error {
	if errors.Is(err, snapshot.ErrNotFound) {
		return errs.NotFound("no snapshot %q; `ramify snapshot ls` lists them", name)
	}
	return err
}

func errBeingWritten(name string) error {
	return errs.Conflict("snapshot %q is being written; wait for that to end", name)
}

// Tags returns the users' tags.
func (c *Catalog) Tags() ([]snapshot.Tag, error) {
	tags, err := c.cfg.Store.Tags()
	return slices.DeleteFunc(tags, func(tag snapshot.Tag) bool { return IsHidden(tag.Name) }), err
}

// Count returns how many tags the users have.
func (c *Catalog) Count() int { return c.index.count() }

// Tag returns a user's tag.
func (c *Catalog) Tag(name string) (snapshot.Tag, error) {
	if err := spec.CheckName("tag", name); err != nil {
		return snapshot.Tag{}, err
	}
	pending, isPending := c.pending.find(name)
	tag, err := c.cfg.Store.Tag(name)
	switch {
	case err == nil || !isPending:
		return tag, TagError(name, err)
	case pending.Status == api.SnapshotWriting:
		return tag, errBeingWritten(name)
	default:
		return tag, errs.Conflict("snapshot %q could not be stored: %s", name, pending.Warning)
	}
}

// Load opens a user's tag, with the metadata of that very snapshot. The caller releases it.
func (c *Catalog) Load(ctx context.Context, name string) (*snapshot.Snapshot, Meta, error) {
	if _, err := c.Tag(name); err != nil {
		return nil, Meta{}, err
	}
	snap, tag, err := c.cfg.Store.LoadTag(ctx, name)
	if err != nil {
		return nil, Meta{}, TagError(name, fmt.Errorf("open snapshot %s: %w", name, err))
	}
	tag.Info = snap.Info()
	return snap, MetaOf(tag), nil
}

// AwaitPull returns when all of a tag's snapshot is in the store.
func (c *Catalog) AwaitPull(ctx context.Context, name string, progress events.Progress) error {
	return c.cfg.Pulls.Await(ctx, c.cfg.Store.Pulls.OfTag(name), progress)
}

// Delete removes a tag and its warm VMs, and frees what nothing else reaches.
func (c *Catalog) Delete(ctx context.Context, name string) error {
	// A hidden tag keeps files too while it is damaged, and a warning names it.
	if tag, err := c.cfg.Store.Tag(name); err == nil && tag.Err != nil && IsHidden(name) {
		return errors.Join(c.cfg.Store.Remove(name), c.cfg.Store.CollectRemoved())
	}
	claim, err := c.reserve(name, errBeingWritten(name))
	if err != nil {
		return err
	}
	return claim.Delete(ctx)
}

func historyEntry(tag snapshot.Tag) history.Entry {
	m := MetaOf(tag)
	return history.Entry{Created: m.Taken, HistoryEntry: api.HistoryEntry{
		Kind: api.KindSnapshot, ID: m.Key, Name: tag.Name, Labels: m.Labels,
		Image: m.Image, Workload: m.Workload, MemoryBytes: m.MemoryBytes, CPUs: m.CPUs,
		BranchedFrom: m.Source, SnapshotTag: m.SourceTag, Parent: m.Lineage.Last(),
	}}
}

// HistoryEntries describes the tags that exist. One that another program made, or whose
// metadata is damaged, has no history.
func (c *Catalog) HistoryEntries() (entries []history.Entry, _ error) {
	tags, err := c.Tags()
	for _, tag := range tags {
		if e := historyEntry(tag); e.ID != "" {
			entries = append(entries, e)
		}
	}
	return entries, err
}

// announce tells the history and the subscribers of a new tag, or of its removal if there is a reason.
func (c *Catalog) announce(ctx context.Context, tag snapshot.Tag, reason string) {
	entry, kind := historyEntry(tag), events.SnapshotCreated
	if reason != "" {
		entry.EndedAtUnix, entry.EndReason, kind = time.Now().Unix(), reason, events.SnapshotRemoved
	}
	if entry.ID != "" {
		c.cfg.History.Put(entry)
	}
	c.cfg.Events.Publish(ctx, events.Event{Kind: kind, Name: tag.Name, Reason: reason})
}
