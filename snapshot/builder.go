package snapshot

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/dirtylog"
)

// A Builder collects the pages that changed since a base snapshot and makes the
// next one from them. It is not safe for concurrent use.
type Builder struct {
	// Reopen returns a read-only file descriptor of one of the Builder's files. The default
	// opens /proc/self/fd, which a confined process cannot.
	Reopen func(*os.File) (*os.File, error)
	// SkipUnchanged leaves out pages that are put with the bytes that the base has, which
	// takes reading the base. It may miss single ones among many that have changed.
	SkipUnchanged bool

	base         *Snapshot
	memory, disk layerBuilder
}

// NewBuilder starts a snapshot on base, which must stay open meanwhile. Pages
// go into RAM, or into the given files, one for memory and one for the disk,
// which must be empty and now belong to the Builder. Files that come from
// [Store.TempFile] are later committed without a copy.
func NewBuilder(base *Snapshot, memoryFile, diskFile *os.File) *Builder {
	return &Builder{base: base, memory: newLayerBuilder(base.memory, memoryFile), disk: newLayerBuilder(base.disk, diskFile)}
}

// PutMemory records whole pages of RAM, in place of any earlier copy of them. It
// is fastest with 2 MiB or more at a time, from a multiple of that on.
func (b *Builder) PutMemory(first int, data []byte) error { return b.put(&b.memory, first, data) }

// PutDisk records whole pages of the disk, in place of any earlier copy of them.
func (b *Builder) PutDisk(first int, data []byte) error { return b.put(&b.disk, first, data) }

func (b *Builder) put(d *layerBuilder, first int, data []byte) error {
	if b.SkipUnchanged {
		return d.putChanged(first, data)
	}
	return d.put(first, data)
}

// Sync waits until the pages put so far have reached the Builder's files.
func (b *Builder) Sync() error { return errors.Join(b.memory.sync(), b.disk.sync()) }

// Close abandons the snapshot if it has not been finished.
func (b *Builder) Close() error { return errors.Join(b.memory.close(), b.disk.close()) }

// Machine is what a snapshot records beside pages.
type Machine struct {
	CPUs     int
	CPU      string
	Workload string
	State    []byte
	DiskOnly bool
	// Modules, unless nil, has the disk of kernel modules as its disk. None is taken from the base.
	Modules *Snapshot
	// DirtyMemory and DirtyDisk hold the pages written since the base. Each
	// must have been put; pages that did not change may have been put too.
	DirtyMemory, DirtyDisk *dirtylog.Set
	// DropDeadPages copies what is still used of each older layer that also holds
	// overwritten or freed pages, so that the snapshot reaches none. The image stays.
	DropDeadPages bool
}

// Finish seals the new layers and returns the snapshot.
func (b *Builder) Finish(ctx context.Context, m Machine) (*Snapshot, error) {
	return b.finish(ctx, m, false)
}

func (b *Builder) finish(ctx context.Context, m Machine, standalone bool) (*Snapshot, error) {
	base := b.base.Clone()
	defer base.Close()
	if base.closed.Load() {
		return nil, errClosed
	}
	s := &Snapshot{state: m.State, info: Info{
		ID: newID(), Parent: base.info.ID, Created: time.Now().UTC(),
		MemoryBytes: base.info.MemoryBytes, DiskBytes: base.info.DiskBytes,
		CPUs: m.CPUs, CPU: m.CPU, Workload: m.Workload, StateBytes: len(m.State), DiskOnly: m.DiskOnly,
		DirtyPages: m.DirtyMemory.Count(), DirtyBlocks: m.DirtyDisk.Count(),
	}}
	b.memory.reopen, b.disk.reopen = b.Reopen, b.Reopen
	var err error
	if s.memory, err = b.memory.finish(ctx, s, mergePolicy{all: standalone, dead: m.DropDeadPages, mapped: true}); err == nil {
		s.disk, err = b.disk.finish(ctx, s, mergePolicy{all: standalone, dead: m.DropDeadPages})
	}
	if err := errors.Join(err, s.setModules(m.Modules)); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.memory.origins = assign(base.memory.origins, m.DirtyMemory, originOf(s.info.ID))
	s.disk.origins = assign(base.disk.origins, m.DirtyDisk, originOf(s.info.ID))
	s.countLayers()
	return s, nil
}

// countLayers counts the layers and their size.
func (s *Snapshot) countLayers() {
	s.info.Layers, s.info.StoredBytes = 0, 0
	for _, l := range s.layers {
		if !l.image {
			bytes, _ := l.size()
			s.info.Layers++
			s.info.StoredBytes += bytes
		}
	}
}

// A layerBuilder is a layer being written. Each page lies at its own position in a
// sparse file, so a later round of pre-copy overwrites an earlier one and
// neighbours stay neighbours whenever they arrive.
type layerBuilder struct {
	base  *space
	file  *os.File // nil until a page needs it, unless the caller gave one
	start int      // the page of the file that holds page 0; by default one at which a child can map huge pages
	inRAM bool
	used  bool          // the file may have other bytes than zeros where it has no page
	small bool          // the host has refused it a huge page
	given *dirtylog.Set // every page that was put
	data  *dirtylog.Set // those of them that are in the file

	reopen func(*os.File) (*os.File, error) // may be nil

	old     []byte // pages of the base, for putChanged
	tried   int
	matched bool // its last batch had an unchanged page
}

func newLayerBuilder(base *space, file *os.File) layerBuilder {
	return layerBuilder{base: base, file: file, start: hugePages, inRAM: file == nil, given: dirtylog.NewSet(base.pages), data: dirtylog.NewSet(base.pages)}
}

func (d *layerBuilder) checkRange(first int, data []byte) error {
	if len(data)%pageSize != 0 || first < 0 || first+len(data)/pageSize > d.base.pages {
		return fmt.Errorf("%d bytes at page %d are not whole pages of the snapshot", len(data), first)
	}
	return nil
}

func (d *layerBuilder) put(first int, data []byte) error {
	if err := d.checkRange(first, data); err != nil {
		return err
	}
	d.given.Add(dirtylog.Run{First: first, Count: len(data) / pageSize})
	// A page that is in the file already is overwritten even by zeros.
	needed := func(number int, page []byte) bool { return d.used || d.data.Has(number) || !isZero(page) }
	return eachStretch(first, data, needed, func(first int, data []byte) error {
		if err := d.create(); err != nil {
			return err
		}
		if d.inRAM && !d.small && !d.data.Has(first) {
			d.small = growHuge(d.file, d.start+first, data) != nil
		}
		d.data.Add(dirtylog.Run{First: first, Count: len(data) / pageSize})
		if _, err := d.file.WriteAt(data, int64(d.start+first)*pageSize); err != nil {
			return fmt.Errorf("saving pages: %w", err)
		}
		return nil
	})
}

func (d *layerBuilder) create() error {
	if d.file != nil {
		return nil
	}
	fd, err := unix.MemfdCreate("ramify-layer", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return fmt.Errorf("making a layer in RAM: %w", err)
	}
	d.file = os.NewFile(uintptr(fd), "a layer in RAM")
	return nil
}

func (d *layerBuilder) sync() error {
	if d.inRAM || d.file == nil || d.data.Count() == 0 {
		return nil
	}
	return d.file.Sync()
}

func (d *layerBuilder) close() error {
	file := d.file
	if d.file = nil; file == nil {
		return nil
	}
	return file.Close()
}

// finish returns the new space, and gives s a hold on each layer in it.
func (d *layerBuilder) finish(ctx context.Context, s *Snapshot, policy mergePolicy) (*space, error) {
	own := &layer{} // stands for the new layer until it is sealed
	extents := assign(assign(d.base.extents, d.given, nil), d.data, own)
	merged := policy.merge(extents, own)
	moved := combine(extents, merged, func(was, is *layer) bool { return was != nil && was != is })
	if err := d.copyFromBase(ctx, moved); err != nil {
		return nil, err
	}
	var index []span[uint64]
	for _, e := range merged {
		if e.value == own {
			index = append(index, span[uint64]{e.Run, uint64(d.start + e.First)})
		} else if !slices.Contains(s.layers, e.value) && e.value.hold() {
			s.layers = append(s.layers, e.value)
		}
	}
	if len(index) > 0 {
		sealed, err := d.seal(index)
		if err != nil {
			return nil, fmt.Errorf("sealing a layer: %w", err)
		}
		s.layers = append(s.layers, sealed)
		for i := range merged {
			if merged[i].value == own {
				merged[i].value = sealed
			}
		}
	}
	return &space{pages: d.base.pages, extents: merged}, nil
}

func (d *layerBuilder) copyFromBase(ctx context.Context, runs []span[bool]) error {
	var buffer []byte
	for _, r := range runs {
		for page := r.First; page < r.End(); page += bufferPages {
			if err := ctx.Err(); err != nil {
				return err
			}
			size := min(bufferPages, r.End()-page) * pageSize
			buffer = slices.Grow(buffer[:0], size)[:size]
			if _, err := d.base.ReadAt(buffer, int64(page)*pageSize); err != nil {
				return err
			}
			if err := d.put(page, buffer); err != nil {
				return err
			}
		}
	}
	return nil
}

// seal gives up the right to write the file, and makes a layer of it.
func (d *layerBuilder) seal(index []span[uint64]) (*layer, error) {
	if err := d.create(); err != nil {
		return nil, err
	}
	id := newID()
	_, err := writeIndex(d.file, id, false, index)
	if err != nil {
		return nil, err
	}
	var sealed *os.File
	if d.inRAM {
		const seals = unix.F_SEAL_WRITE | unix.F_SEAL_SHRINK | unix.F_SEAL_GROW | unix.F_SEAL_SEAL
		if _, err = unix.FcntlInt(d.file.Fd(), unix.F_ADD_SEALS, seals); err == nil {
			sealed, d.file = d.file, nil
		}
	} else if err = d.file.Sync(); err == nil {
		// The kernel reports a failed write-back once, so it is collected here,
		// while the pages can still be taken again.
		sealed, err = d.readOnly()
	}
	if err != nil {
		return nil, err
	}
	f, err := parseLayerNamed(sealed, id)
	if err != nil {
		return nil, err
	}
	f.owned = d.used
	return newLayer(f), nil
}

func (d *layerBuilder) readOnly() (*os.File, error) {
	if d.reopen != nil {
		return d.reopen(d.file)
	}
	return os.Open(procPath(d.file))
}
