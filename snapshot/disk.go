package snapshot

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/ramify-vmm/ramify/dirtylog"
)

// DiskOnly returns a snapshot that has the disk of s, but no memory or state, so that a guest can only
// boot from it. Of machine it takes the sizes and the processor. A smaller disk loses its end.
func (s *Snapshot) DiskOnly(machine Info) (*Snapshot, error) {
	if !validSize(machine.MemoryBytes) || !validSize(machine.DiskBytes) {
		return nil, fmt.Errorf("memory and disk must be multiples of %d bytes, up to 1 TiB", pageSize)
	}
	s = s.Clone()
	defer s.Close()
	if err := s.Err(); err != nil {
		return nil, err
	}
	kept := dirtylog.Run{Count: int(machine.DiskBytes / pageSize)}
	d := &Snapshot{
		info: Info{
			ID: newID(), Parent: s.info.ID, Created: time.Now().UTC(), DiskOnly: true,
			MemoryBytes: machine.MemoryBytes, DiskBytes: machine.DiskBytes, CPUs: machine.CPUs, CPU: machine.CPU,
		},
		memory: &space{pages: int(machine.MemoryBytes / pageSize)},
	}
	d.disk = new(d.adopt(&space{pages: kept.Count, extents: clip(s.disk.extents, kept), origins: clip(s.disk.origins, kept)}))
	d.countLayers()
	return d, nil
}

// WithBlocks returns s, which is from [Snapshot.DiskOnly], with the written blocks taken from a file and
// the zeroed ones zero. The file has block 0 at its page start. WithBlocks takes it over and makes it a layer,
// but changes neither the written blocks nor the pages from 1 to start, so that it can be called again.
func (s *Snapshot) WithBlocks(ctx context.Context, file *os.File, start int, written, zeroed *dirtylog.Set) (*Snapshot, error) {
	b := NewBuilder(s, nil, file)
	defer b.Close()
	if err := s.Err(); err != nil {
		return nil, err
	}
	b.disk.start, b.disk.data, b.disk.used = start, written, true
	b.disk.given.Union(written)
	b.disk.given.Union(zeroed)

	end := start
	for r := range written.Runs() {
		end = start + r.End()
	}
	stat, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if end > start && stat.Size() < int64(end)*pageSize {
		return nil, errTruncated
	}
	if err := file.Truncate(int64(end) * pageSize); err != nil {
		return nil, err
	}
	changed := dirtylog.NewSet(s.disk.pages)
	changed.Union(b.disk.given)
	return b.finish(ctx, Machine{CPUs: s.info.CPUs, CPU: s.info.CPU, DiskOnly: true, DirtyMemory: dirtylog.NewSet(s.memory.pages), DirtyDisk: changed}, false)
}
