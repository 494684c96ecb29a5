package catalog

import (
	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
)

// Describe returns what callers see of a tag.
func (c *Catalog) Describe(tag snapshot.Tag) api.Snapshot {
	m, info := c.index.metaOf(tag), tag.Info
	s := api.Snapshot{
		Tag: tag.Name, SnapshotID: info.ID, Dir: c.cfg.StoreLabel, CreatedAtUnix: max(0, tag.Created.Unix()),
		Status: api.SnapshotReady, Bootable: true,
		BranchedFrom: m.Source, SourceName: m.Name, Suspended: m.Suspended, SourceNamed: m.Named, SourceTag: m.SourceTag, Labels: m.Labels,
		Image: m.Image, Workload: m.Workload, MemoryBytes: m.MemoryBytes, DiskBytes: m.DiskBytes, CPUs: m.CPUs, CPU: m.CPU,
		DirtyPages: info.DirtyPages, DirtyBlocks: info.DirtyBlocks, Layers: info.Layers, StoredBytes: info.StoredBytes, OwnBytes: tag.OwnBytes,
	}
	s.Reference = m.Reference
	if s.Pull = c.cfg.Pulls.Describe(c.cfg.Store.Pulls.OfTag(tag.Name)); s.Pull != nil {
		s.Status = api.SnapshotPulling
	}
	if tag.Err != nil {
		s.Status, s.Bootable, s.Warning = api.SnapshotFailed, false, tag.Err.Error()
	}
	return s
}

// DescribeNew is [Catalog.Describe] for a snapshot that was just taken, and need not be stored.
func (c *Catalog) DescribeNew(name string, snap *snapshot.Snapshot, meta Meta) api.Snapshot {
	tag := meta.Tag(name)
	tag.Info, tag.Created = snap.Info(), snap.Info().Created
	return c.Describe(tag)
}

// List describes the tags, with those that are being written or failed to be.
func (c *Catalog) List() ([]api.Snapshot, error) {
	pending := c.pending.list() // first, as one that is stored meanwhile must not be missed
	tags, err := c.Tags()
	stored, all := map[string]bool{}, make([]api.Snapshot, len(tags))
	for i, tag := range tags {
		all[i] = c.Describe(tag)
		all[i].ParentTag, stored[tag.Name] = c.index.parent(tag.Name), true
	}
	for _, s := range pending {
		if !stored[s.Tag] {
			all = append(all, s)
		}
	}
	return all, err
}

// Get describes one tag and its lineage.
func (c *Catalog) Get(name string) (api.SnapshotDetail, error) {
	if err := spec.CheckName("tag", name); err != nil {
		return api.SnapshotDetail{}, err
	}
	if s, ok := c.pending.find(name); ok {
		return api.SnapshotDetail{Snapshot: s, MemoryLogicalBytes: s.MemoryBytes, Ancestors: []string{}, Dependents: []string{}}, nil
	}
	tag, err := c.cfg.Store.Tag(name)
	if err != nil {
		return api.SnapshotDetail{}, TagError(name, err)
	}
	d := api.SnapshotDetail{
		Snapshot:           c.Describe(tag),
		MemoryLogicalBytes: tag.Info.MemoryBytes, MemoryPhysicalBytes: tag.Info.StoredBytes, VMStateBytes: tag.Info.StateBytes,
		Ancestors: c.index.ancestors(name), Dependents: c.index.children(name),
	}
	d.ChainDepth, d.ParentTag = len(d.Ancestors), c.index.parent(name)
	if parent, err := c.cfg.Store.Tag(d.ParentTag); err == nil {
		d.ParentContentHash = parent.Info.ID
	}
	return d, nil
}
