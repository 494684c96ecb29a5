package snapshot

import (
	"context"
	"encoding/binary"
	"encoding/json"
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

// A Delta is what a store that has a copy of one snapshot needs to make another, with [ReadDelta].
type Delta struct {
	// Bytes is about its size.
	Bytes int64

	s       *Snapshot
	changed [2][]span[bool] // in memory and on the disk
	held    [2][]span[*layer]
}

// NewDelta reads no page. It returns nil if base is nil, or s cannot be built on it. s must stay open meanwhile.
func NewDelta(base, s *Snapshot) *Delta {
	sameLayer := func(a, b span[*layer]) bool { return a.Run == b.Run && a.value.id == b.value.id }
	if base == nil || !slices.Equal(base.info.sizes(), s.info.sizes()) || !slices.EqualFunc(base.modules.extents, s.modules.extents, sameLayer) {
		return nil
	}
	d := &Delta{s: s}
	for i := range d.changed {
		d.changed[i] = s.spaces()[i].changedSince(base.spaces()[i])
		d.held[i] = s.spaces()[i].heldOf(d.changed[i])
		for _, e := range d.held[i] {
			d.Bytes += int64(e.Count) * pageSize
		}
	}
	return d
}

// Write reads only the pages that have changed, and adds no checksum.
func (d *Delta) Write(ctx context.Context, w io.Writer) error {
	s := d.s
	head, err := json.Marshal(deltaHead{s.info.CPUs, s.info.CPU, s.info.Workload, s.state})
	if err != nil {
		return err
	}
	if _, err := w.Write(append(binary.LittleEndian.AppendUint32(nil, uint32(len(head))), head...)); err != nil {
		return err
	}
	if err := writeDelta(ctx, w, d.changed[0], d.held[0]); err != nil {
		return err
	}
	return writeDelta(ctx, w, d.changed[1], d.held[1])
}

func appendRun(to []byte, r dirtylog.Run) []byte {
	return binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(to, uint32(r.First)), uint32(r.Count))
}

func writeDelta(ctx context.Context, w io.Writer, changed []span[bool], held []span[*layer]) error {
	var runs []byte
	for _, c := range changed {
		runs = appendRun(runs, c.Run)
	}
	if _, err := w.Write(appendRun(runs, dirtylog.Run{})); err != nil {
		return err
	}
	for _, e := range held {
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

// ReadDelta builds a snapshot for st on base from what [Delta.Write] wrote, and reads no more of r. It
// does not trust the writer, who chooses nothing but the pages and the state of the result. The new layers are in RAM, as far as there is room.
func ReadDelta(ctx context.Context, st *Store, r io.Reader, base *Snapshot, room int64) (*Snapshot, error) {
	head, err := readDeltaHead(r)
	if err != nil {
		return nil, err
	}
	b := NewBuilder(base, nil, nil)
	defer b.Close()
	m := Machine{CPUs: head.CPUs, CPU: head.CPU, Workload: head.Workload, State: head.State, Modules: base.Modules()}
	defer m.Modules.Close()
	if m.DirtyMemory, err = b.memory.readDelta(ctx, st, r, &room); err != nil {
		return nil, err
	}
	if m.DirtyDisk, err = b.disk.readDelta(ctx, st, r, &room); err != nil {
		return nil, err
	}
	s, err := b.Finish(ctx, m)
	if err == nil {
		for _, l := range s.layers {
			st.layers.note(l)
		}
	}
	return s, err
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
	if err := json.Unmarshal(text, &head); err != nil || head.CPUs < 0 || !validLabel(head.CPU) || !validLabel(head.Workload) {
		return head, fmt.Errorf("%w: its state cannot be read", ErrUnsound)
	}
	return head, nil
}

// readDelta returns the pages that have changed.
func (d *layerBuilder) readDelta(ctx context.Context, st *Store, r io.Reader, room *int64) (_ *dirtylog.Set, err error) {
	changed := dirtylog.NewSet(d.base.pages)
	if err := eachRun(ctx, r, d.base.pages, d.base.pages, func(run dirtylog.Run) error {
		changed.Add(run)
		d.given.Add(run)
		return nil
	}); err != nil {
		return nil, err
	}
	if *room -= int64(changed.Count()) * pageSize; *room < 0 && changed.Count() > 0 {
		if d.file, err = st.TempFile(); err != nil {
			return nil, err
		}
		d.inRAM = false
	}
	buffer := walkBuffers.Get().(*[hugeBytes]byte)
	defer walkBuffers.Put(buffer)
	return changed, eachRun(ctx, r, d.base.pages, hugePages, func(run dirtylog.Run) error {
		data := buffer[:run.Count*pageSize]
		if err := readWhole(r, data); err != nil {
			return err
		}
		for _, listed := range changed.Split(run) {
			if !listed {
				return fmt.Errorf("%w: it has pages that it does not list", ErrUnsound)
			}
		}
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
