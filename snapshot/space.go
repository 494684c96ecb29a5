package snapshot

import (
	"fmt"
	"io"
	"slices"

	"github.com/ramify-vmm/ramify/dirtylog"
)

// A space is the RAM or the disk of a snapshot.
type space struct {
	pages int
	// extents names the layer that holds each page. The other pages are zero.
	extents []span[*layer]
	// origins names the interval in which each page was last written. It is
	// the stack of every ancestor's dirty bitmap, flattened, so it stays exact
	// when those ancestors are deleted or their layers merged.
	origins []span[uint64]
}

func (s *space) size() int64 { return int64(s.pages) * pageSize }

// ReadAt implements [io.ReaderAt].
func (s *space) ReadAt(p []byte, position int64) (n int, err error) {
	if position < 0 || position > s.size() {
		return 0, fmt.Errorf("offset %d is outside the snapshot", position)
	}
	if rest := s.size() - position; int64(len(p)) > rest {
		p, err = p[:rest], io.EOF
	}
	for n < len(p) {
		at := position + int64(n)
		page := int(at / pageSize)
		l, end := valueAt(from(s.extents, page), page)
		part := p[n:min(int64(len(p)), int64(min(end, s.pages))*pageSize-position)]
		if l == nil {
			clear(part)
		} else if err := l.readAt(part, at); err != nil {
			return n, err
		}
		n += len(part)
	}
	return n, err
}

// longZeros is the shortest run of zeros in which a guest gets huge pages. In shorter ones its writes are scattered.
const longZeros = 8 * hugePages

// mapInto maps every extent over memory that is still zero. Where a layer goes on after a single extent of
// another, one mapping covers both sides and the other's lies on top, which halves the calls for scattered writes.
func (s *space) mapInto(mem *dirtylog.Memory) error {
	end := 0
	for _, e := range append(slices.Clip(s.extents), span[*layer]{Run: dirtylog.Run{First: s.pages}}) {
		if e.First-end >= longZeros {
			mem.UseHugePages(dirtylog.Run{First: end, Count: e.First - end})
		}
		end = e.End()
	}
	for rest := s.extents; len(rest) > 0; {
		under, n := rest[0], 1
		for ; n+1 < len(rest) && rest[n+1].value == under.value && rest[n].First == under.End() && rest[n].End() == rest[n+1].First; n += 2 {
			both := dirtylog.Run{First: under.First, Count: rest[n+1].End() - under.First}
			if under.value.use(func(f *layerFile) error { _, err := f.locate(both); return err }) != nil {
				break
			}
			under.Run = both
		}
		err := mapExtent(mem, under)
		for i := 1; i < n && err == nil; i += 2 {
			err = mapExtent(mem, rest[i])
		}
		if err != nil {
			return err
		}
		rest = rest[n:]
	}
	return nil
}

func mapExtent(mem *dirtylog.Memory, e span[*layer]) error {
	err := e.value.use(func(f *layerFile) error {
		offset, err := f.locate(e.Run)
		if err != nil {
			return err
		}
		return mem.MapPages(e.Run, f.File, offset)
	})
	if err != nil {
		return fmt.Errorf("layer %s: %w", e.value.id, err)
	}
	return nil
}

// discardPages is the shortest run of zeros that is worth a mapping of its own.
const discardPages = 2048

// copyInto overwrites the pages of r.
func (s *space) copyInto(mem *dirtylog.Memory, r dirtylog.Run) error {
	for page := r.First; page < r.End(); {
		l, end := valueAt(from(s.extents, page), page)
		part := dirtylog.Run{First: page, Count: min(end, r.End()) - page}
		var err error
		if l == nil && part.Count >= discardPages {
			err = mem.DiscardPages(part)
		} else {
			err = mem.FillPages(part, func(ram []byte) error {
				_, err := s.ReadAt(ram, int64(page)*pageSize)
				return err
			})
		}
		if err != nil {
			return err
		}
		page = part.End()
	}
	return nil
}

// diff returns the ranges that s and other did not get from the same write.
func (s *space) diff(other *space) []Range {
	ranges := []Range{}
	for _, d := range combine(s.origins, other.origins, func(a, b uint64) bool { return a != b }) {
		ranges = append(ranges, Range{int64(d.First) * pageSize, int64(d.Count) * pageSize})
	}
	return ranges
}
