package snapshot

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/ramify-vmm/ramify/dirtylog"
)

// A delta is a head, and then for memory and for the disk two lists of runs: those that have
// changed, and those of them that are not zero, each before its bytes. An empty run ends a list.
type deltaHead struct {
	CPUs          int
	CPU, Workload string
	State         []byte
}

// Bare returns s with zeros for its memory and for all of its disk but the image. It is a
// base for the delta of any snapshot. The caller closes it.
func (s *Snapshot) Bare() *Snapshot {
	bare := &Snapshot{info: s.info, state: s.state, memory: &space{pages: s.memory.pages}, disk: &space{}}
	image := slices.DeleteFunc(slices.Clone(s.disk.extents), func(e span[*layer]) bool { return !e.value.image })
	origins := combine(s.disk.origins, image, func(origin uint64, l *layer) uint64 {
		if l == nil {
			return 0
		}
		return origin
	})
	*bare.disk = bare.adopt(&space{pages: s.disk.pages, extents: image, origins: origins})
	bare.modules = bare.adopt(&s.modules)
	bare.countLayers()
	return bare
}

// changedSince returns the pages in which s may differ from base.
func (s *space) changedSince(base *space) []span[bool] {
	written := combine(s.origins, base.origins, func(a, b uint64) bool { return a != b })
	added := combine(s.extents, base.extents, func(own, old *layer) bool { return own != nil && old == nil })
	return combine(written, added, func(a, b bool) bool { return a || b })
}

// heldOf returns the extents that s has among some pages.
func (s *space) heldOf(pages []span[bool]) []span[*layer] {
	return combine(s.extents, pages, func(l *layer, in bool) *layer {
		if in {
			return l
		}
		return nil
	})
}

// DeltaBytes returns about how much [WriteDelta] would write, or false if s cannot be built on base.
func DeltaBytes(base, s *Snapshot) (bytes int64, ok bool) {
	sameLayer := func(a, b span[*layer]) bool { return a.Run == b.Run && a.value.id == b.value.id }
	if !slices.Equal(base.info.sizes(), s.info.sizes()) || !slices.EqualFunc(base.modules.extents, s.modules.extents, sameLayer) {
		return 0, false
	}
	for _, e := range slices.Concat(s.memory.heldOf(s.memory.changedSince(base.memory)), s.disk.heldOf(s.disk.changedSince(base.disk))) {
		bytes += int64(e.Count) * pageSize
	}
	return bytes, true
}

// WriteDelta writes what a store that has a copy of base needs to make one of s, with [ReadDelta].
// It reads only the pages that have changed, and adds no checksum.
func WriteDelta(ctx context.Context, w io.Writer, base, s *Snapshot) error {
	if _, ok := DeltaBytes(base, s); !ok {
		return errors.New("the two snapshots are of different machines")
	}
	head, err := json.Marshal(deltaHead{s.info.CPUs, s.info.CPU, s.info.Workload, s.state})
	if err != nil {
		return err
	}
	if _, err := w.Write(append(binary.LittleEndian.AppendUint32(nil, uint32(len(head))), head...)); err != nil {
		return err
	}
	if err := s.memory.writeDelta(ctx, w, base.memory); err != nil {
		return err
	}
	return s.disk.writeDelta(ctx, w, base.disk)
}

func appendRun(to []byte, r dirtylog.Run) []byte {
	return binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(to, uint32(r.First)), uint32(r.Count))
}

func (s *space) writeDelta(ctx context.Context, w io.Writer, base *space) error {
	var runs []byte
	changed := s.changedSince(base)
	for _, c := range changed {
		runs = appendRun(runs, c.Run)
	}
	if _, err := w.Write(appendRun(runs, dirtylog.Run{})); err != nil {
		return err
	}
	for _, e := range s.heldOf(changed) {
		if err := e.value.walkRun(ctx, e.Run, func(first int, data []byte) error {
			runs = appendRun(runs[:0], dirtylog.Run{First: first, Count: len(data) / pageSize})
			if _, err := w.Write(runs); err != nil {
				return err
			}
			_, err := w.Write(data)
			return err
		}); err != nil {
			return err
		}
	}
	_, err := w.Write(appendRun(nil, dirtylog.Run{}))
	return err
}

// ReadDelta builds a snapshot for st on base from what [WriteDelta] wrote, and reads no more of r. It
// does not trust the writer, who chooses nothing but the pages and the state of the result.
func ReadDelta(ctx context.Context, st *Store, r io.Reader, base *Snapshot) (*Snapshot, error) {
	head, err := readDeltaHead(r)
	if err != nil {
		return nil, err
	}
	b := NewBuilder(base, nil, nil)
	defer b.Close()
	m := Machine{CPUs: head.CPUs, CPU: head.CPU, Workload: head.Workload, State: head.State, Modules: base.Modules()}
	defer m.Modules.Close()
	if m.DirtyMemory, err = b.memory.readDelta(ctx, st, r); err != nil {
		return nil, err
	}
	if m.DirtyDisk, err = b.disk.readDelta(ctx, st, r); err != nil {
		return nil, err
	}
	return b.Finish(ctx, m)
}

func readDeltaHead(r io.Reader) (head deltaHead, _ error) {
	text := make([]byte, 4)
	if err := readWhole(r, text); err != nil {
		return head, err
	}
	size := binary.LittleEndian.Uint32(text)
	if size > maxForeignTable {
		return head, fmt.Errorf("%w: its state is over the limit of %d MiB", ErrUnsound, maxForeignTable>>20)
	}
	text = make([]byte, size)
	if err := readWhole(r, text); err != nil {
		return head, err
	}
	if err := json.Unmarshal(text, &head); err != nil || head.CPUs < 0 {
		return head, fmt.Errorf("%w: its state cannot be read", ErrUnsound)
	}
	return head, nil
}

// readDelta returns the pages that have changed.
func (d *layerBuilder) readDelta(ctx context.Context, st *Store, r io.Reader) (_ *dirtylog.Set, err error) {
	if d.file, err = st.TempFile(); err != nil {
		return nil, err
	}
	d.inRAM = false
	changed := dirtylog.NewSet(d.base.pages)
	if err := eachRun(ctx, r, d.base.pages, d.base.pages, func(run dirtylog.Run) error {
		changed.Add(run)
		d.given.Add(run)
		return nil
	}); err != nil {
		return nil, err
	}
	buffer := walkBuffers.Get().(*[hugeBytes]byte)
	defer walkBuffers.Put(buffer)
	return changed, eachRun(ctx, r, d.base.pages, hugePages, func(run dirtylog.Run) error {
		data := buffer[:run.Count*pageSize]
		if err := readWhole(r, data); err != nil {
			return err
		}
		changed.Add(run)
		return d.put(run.First, data)
	})
}

// eachRun reads a list. Its runs must ascend, which bounds it by the size of the space.
func eachRun(ctx context.Context, r io.Reader, pages, longest int, visit func(dirtylog.Run) error) error {
	text := make([]byte, 8)
	for end, count := 0, 0; ctx.Err() == nil; count++ {
		if err := readWhole(r, text); err != nil {
			return err
		}
		run := dirtylog.Run{First: int(binary.LittleEndian.Uint32(text)), Count: int(binary.LittleEndian.Uint32(text[4:]))}
		if run.Count == 0 {
			return nil
		}
		if run.First < end || run.End() > pages || run.Count > longest || count >= maxRuns/4 {
			return fmt.Errorf("%w: its pages are out of order, out of range or too scattered", ErrUnsound)
		}
		if err := visit(run); err != nil {
			return err
		}
		end = run.End()
	}
	return ctx.Err()
}
