package snapshot

import (
	"iter"

	"github.com/ramify-vmm/ramify/dirtylog"
)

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
