package snapshot

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/ramify-vmm/ramify/dirtylog"
)

// Info describes a snapshot.
type Info struct {
	ID string `json:"id"`
	// Parent is the ID of the snapshot that this one was built on, if any. It
	// records lineage only: no snapshot needs its parent.
	Parent  string    `json:"parent,omitempty"`
	Created time.Time `json:"created"`

	MemoryBytes int64 `json:"memory_bytes"`
	DiskBytes   int64 `json:"disk_bytes"`
	// ModuleBytes is the size of the read-only disk with the kernel's modules, if there is one.
	ModuleBytes int64 `json:"module_bytes,omitempty"`
	CPUs        int   `json:"cpus"`
	// CPU names the vCPUs' baseline, if they have one.
	CPU string `json:"cpu,omitempty"`
	// Workload names the guest if it is not Linux.
	Workload string `json:"workload,omitempty"`

	// DiskOnly says that it has no memory or state, so that a guest can only boot from it.
	DiskOnly bool `json:"disk_only,omitempty"`

	// DirtyPages and DirtyBlocks count the distinct 4 KiB pages of memory and
	// of disk that were written since the parent.
	DirtyPages  int `json:"dirty_pages"`
	DirtyBlocks int `json:"dirty_blocks"`

	// StateBytes is the size of the CPU and device state.
	StateBytes int `json:"state_bytes"`
	// Layers counts the layers that the snapshot reaches and StoredBytes the
	// space that they take, both without its image and its modules.
	Layers      int   `json:"layers"`
	StoredBytes int64 `json:"stored_bytes"`
}

// A Snapshot is a machine at one instant. It holds its layers until Close, and
// is safe for concurrent use.
type Snapshot struct {
	info         Info
	state        []byte
	memory, disk *space
	modules      space
	layers       []*layer
	closed       atomic.Bool
}

var errClosed = errors.New("the snapshot is closed")

// Blank returns the base for a machine's first snapshot: zeroed memory, and a
// disk that starts with image and is zero from there on. image is a raw disk or
// a file from [Store.OpenImage]; it may be nil, and must never change. A
// diskBytes of zero means the image's own size.
func Blank(memoryBytes int64, image *os.File, diskBytes int64) (*Snapshot, error) {
	s := &Snapshot{memory: &space{}, disk: &space{}}
	if image != nil {
		own, err := duplicate(image)
		if err != nil {
			return nil, err
		}
		f, err := parseImage(own)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("image %s: %w", image.Name(), err), own.Close())
		}
		l := newLayer(f)
		s.layers = []*layer{l}
		s.disk.extents = push(nil, dirtylog.Run{Count: l.pages}, l)
		s.disk.origins = push(nil, dirtylog.Run{Count: l.pages}, originOf(l.id))
		imageBytes := int64(l.pages) * pageSize
		if diskBytes == 0 {
			diskBytes = imageBytes
		}
		if diskBytes < imageBytes {
			return nil, errors.Join(fmt.Errorf("a disk of %d MiB cannot hold an image of %d MiB; ask for a larger disk",
				diskBytes>>20, (imageBytes+1<<20-1)>>20), s.Close())
		}
	}
	if !validSize(memoryBytes) || !validSize(diskBytes) {
		return nil, errors.Join(fmt.Errorf("memory and disk must be multiples of %d bytes, up to 1 TiB", pageSize), s.Close())
	}
	s.info = Info{MemoryBytes: memoryBytes, DiskBytes: diskBytes}
	s.memory.pages, s.disk.pages = int(memoryBytes/pageSize), int(diskBytes/pageSize)
	return s, nil
}

func validSize(bytes int64) bool {
	return bytes >= 0 && bytes%pageSize == 0 && bytes/pageSize <= maxPages
}

// originOf turns an id into a value for [space.origins], where zero is taken.
func originOf(id string) uint64 { return xxhash.Sum64String(id) | 1 }

// Info describes s.
func (s *Snapshot) Info() Info { return s.info }

// LayerIDs returns the ids of the snapshot's layers, as a [Usage] has them.
func (s *Snapshot) LayerIDs() []string {
	ids := make([]string, len(s.layers))
	for i, l := range s.layers {
		ids[i] = l.id
	}
	return ids
}

// State returns the CPU and device state that was given to [Builder.Finish].
func (s *Snapshot) State() []byte { return slices.Clone(s.state) }

// Memory reads the snapshot's RAM, counted without the hole below 4 GiB.
func (s *Snapshot) Memory() *io.SectionReader {
	return io.NewSectionReader(s.memory, 0, s.memory.size())
}

// Disk reads the snapshot's disk.
func (s *Snapshot) Disk() *io.SectionReader {
	return io.NewSectionReader(s.disk, 0, s.disk.size())
}

// StoredBlocks yields the parts of r that the disk has in a layer or in its
// image. The rest of r is zero.
func (s *Snapshot) StoredBlocks(r dirtylog.Run) iter.Seq[dirtylog.Run] {
	return func(yield func(dirtylog.Run) bool) {
		for _, e := range from(s.disk.extents, r.First) {
			first, end := max(e.First, r.First), min(e.End(), r.End())
			if first >= end || !yield(dirtylog.Run{First: first, Count: end - first}) {
				return
			}
		}
	}
}

// MapMemory makes mem, which must be new, a private view of the snapshot's RAM.
// Nothing is read until the guest touches it.
func (s *Snapshot) MapMemory(mem *dirtylog.Memory) error {
	if err := s.fits(mem); err != nil {
		return err
	}
	return s.memory.mapInto(mem)
}

// CopyMemory puts the given pages of mem back to what the snapshot holds.
func (s *Snapshot) CopyMemory(mem *dirtylog.Memory, pages *dirtylog.Set) error {
	if err := s.fits(mem); err != nil {
		return err
	}
	for r := range pages.Runs() {
		if err := s.memory.copyInto(mem, r); err != nil {
			return err
		}
	}
	return nil
}

// Err returns an error once s is closed.
func (s *Snapshot) Err() error {
	if s.closed.Load() {
		return errClosed
	}
	return nil
}

func (s *Snapshot) fits(mem *dirtylog.Memory) error {
	if err := s.Err(); err != nil {
		return err
	}
	if mem.Size() != s.memory.size() {
		return fmt.Errorf("the snapshot has %d MiB of memory and the machine %d MiB", s.memory.size()>>20, mem.Size()>>20)
	}
	return nil
}

// Unstored returns how many bytes of the snapshot's layers exist only in RAM.
func (s *Snapshot) Unstored() int64 { return unstored(s.layers) }

func unstored(layers []*layer) (total int64) {
	for _, l := range layers {
		if bytes, inRAM := l.size(); inRAM {
			total += bytes
		}
	}
	return total
}

// Clone returns a second hold on the same snapshot, to be closed on its own.
// The clone of a closed snapshot is closed.
func (s *Snapshot) Clone() *Snapshot {
	clone := &Snapshot{info: s.info, state: s.state, memory: s.memory, disk: s.disk, modules: s.modules}
	for _, l := range s.layers {
		if l.hold() {
			clone.layers = append(clone.layers, l)
		}
	}
	if s.closed.Load() {
		_ = clone.Close() // it cannot fail
	}
	return clone
}

// Close lets go of the layers. Machines that were restored from s are unharmed.
func (s *Snapshot) Close() error {
	if !s.closed.Swap(true) {
		for _, l := range s.layers {
			l.release()
		}
	}
	return nil
}

// A Range is a stretch of bytes in a snapshot's RAM or disk.
type Range struct {
	Offset int64 `json:"offset"`
	Length int64 `json:"length"`
}

// Diff returns the ranges that were written on the way from the closest common
// ancestor of a and b to either. All other bytes are equal. It reads no page,
// and needs none of the snapshots in between.
func Diff(a, b *Snapshot) (memory, disk []Range, err error) {
	if a.memory.pages != b.memory.pages || a.disk.pages != b.disk.pages {
		return nil, nil, fmt.Errorf("the two differ in size: %d MiB of memory and %d MiB of disk against %d MiB and %d MiB",
			a.memory.size()>>20, a.disk.size()>>20, b.memory.size()>>20, b.disk.size()>>20)
	}
	return a.memory.diff(b.memory), a.disk.diff(b.disk), nil
}
