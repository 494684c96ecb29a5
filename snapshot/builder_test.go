package snapshot

import (
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestLineageReadsAndDiffsAsWritten(t *testing.T) {
	const pages = 700
	writes := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) write {
		w := write{first: rapid.IntRange(0, pages-1).Draw(t, "first"), stride: rapid.IntRange(1, 4).Draw(t, "stride")}
		w.count = rapid.IntRange(1, (pages-1-w.first)/w.stride+1).Draw(t, "count")
		w.value, w.disk = rapid.Uint32Range(0, 3).Draw(t, "value"), rapid.Bool().Draw(t, "disk")
		return w
	}), 0, 3)
	rapid.Check(t, func(t *rapid.T) {
		s := blank(t, pages, pages, nil)
		lineage, intervals := []*Snapshot{s}, rapid.SliceOfN(writes, 1, 8).Draw(t, "intervals")
		for _, interval := range intervals {
			s = next(t, s, interval...)
			lineage = append(lineage, s)
		}
		since := rapid.IntRange(0, len(intervals)).Draw(t, "since")
		wantContents(t, s, slices.Concat(intervals...)...)
		wantContents(t, lineage[since], slices.Concat(intervals[:since]...)...)

		written := map[bool][]bool{false: make([]bool, pages), true: make([]bool, pages)}
		for _, w := range slices.Concat(intervals[since:]...) {
			for page := range w.pages {
				written[w.disk][page] = true
			}
		}
		memory, disk, err := Diff(lineage[since], s)
		must(t, err)
		for onDisk, ranges := range map[bool][]Range{false: memory, true: disk} {
			listed := make([]bool, pages)
			for _, r := range ranges {
				for at := r.Offset; at < r.Offset+r.Length; at += pageSize {
					listed[at/pageSize] = true
				}
			}
			if !slices.Equal(listed, written[onDisk]) {
				t.Fatalf("Diff (disk: %v) lists %v, which is not what was written", onDisk, ranges)
			}
		}
	})
}

func TestZeroPagesTakeNoSpace(t *testing.T) {
	data, zeros := write{0, 1000, 1, 7, false}, write{0, 1000, 1, 0, false}
	s := next(t, next(t, blank(t, 1000, 0, nil), data), zeros)
	wantContents(t, s, data, zeros)
	if info := s.Info(); info.StoredBytes != 0 || info.DirtyPages != 1000 {
		t.Errorf("1000 zeroed pages gave %+v", info)
	}
}

func TestScatteredPagesNeedFewMappings(t *testing.T) {
	const pages = 8 * maxMappings
	for _, stride := range []int{2, 7} {
		all, scattered := write{0, pages, 1, 1, false}, write{0, pages / stride, stride, 2, false}
		s := next(t, next(t, blank(t, pages, 0, nil), all), scattered)
		if len(s.memory.extents) > maxMappings || s.Info().DirtyPages != scattered.count {
			t.Errorf("stride %d: %d mappings and %d dirty pages", stride, len(s.memory.extents), s.Info().DirtyPages)
		}
		wantContents(t, s, all, scattered)
	}
}

func TestEndlessBranchingStaysBounded(t *testing.T) {
	const pages = 2048
	random := rand.New(rand.NewPCG(1, 2))
	s := blank(t, pages, pages, nil)
	var all []write
	for i := range 400 {
		// Each layer is large and leaves one page alive for good.
		writes := []write{{i, 1, 1, 1, false}, {i, 1, 1, 1, true}, {1024, 300, 1, uint32(i), false}}
		if i >= 200 {
			writes = []write{{random.IntN(pages - 8), 8, 1, uint32(i), i%2 == 0}}
		}
		previous := s
		s, all = next(t, s, writes...), append(all, writes...)
		must(t, previous.Close())
		if info := s.Info(); info.Layers > 2*maxLayers || info.StoredBytes > leastUse*pages*pageSize {
			t.Fatalf("after %d branches: %d layers of %d MiB", i+1, info.Layers, info.StoredBytes>>20)
		}
	}
	wantContents(t, s, all...)
}

func TestLayersInRAMAreSealed(t *testing.T) {
	_, files, err := next(t, blank(t, 4, 0, nil), write{0, 1, 1, 1, false}).Marshal()
	must(t, err)
	defer files[0].Close()
	if _, err := files[0].WriteAt([]byte{1}, pageSize); err == nil || files[0].Truncate(0) == nil {
		t.Error("a layer that was handed on can still be changed")
	}
}

func TestClosedSnapshotIsAnError(t *testing.T) {
	s := next(t, blank(t, 4, 0, nil), write{0, 1, 1, 1, false})
	clone := s.Clone()
	must(t, s.Close())
	wantContents(t, clone, write{0, 1, 1, 1, false})
	must(t, clone.Close())
	_, err := s.Memory().Read(make([]byte, 1))
	wantError(t, err, "closed")
	wantError(t, openStore(t, t.TempDir()).Commit(t.Context(), s, Tag{Name: "t"}, false), "closed")
}

func TestScatteredPagesAloneAreStored(t *testing.T) {
	const pages, stride = 1 << 16, 16
	all, scattered := write{0, pages, 1, 1, false}, write{1, pages / stride, stride, 2, false}
	base := next(t, blank(t, pages, 0, nil), all)
	s := next(t, base, scattered)
	if grown := (s.Info().StoredBytes - base.Info().StoredBytes) / pageSize; grown > 2*pages/stride || s.Info().Layers != 2 {
		t.Errorf("%d pages were written, and %d stored in %d layers", scattered.count, grown, s.Info().Layers)
	}
	wantContents(t, s, all, scattered)
}
