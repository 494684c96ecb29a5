package snapshot

import (
	"testing"

	"github.com/ramify-vmm/ramify/dirtylog"
)

// nextChanged puts each write in one call, as a round of pre-copy does.
func nextChanged(t *testing.T, base *Snapshot, writes ...write) *Snapshot {
	b := NewBuilder(base, nil, nil)
	defer func() { must(t, b.Close()) }()
	b.SkipUnchanged = true
	m := Machine{CPUs: 1, DirtyMemory: dirtylog.NewSet(base.memory.pages), DirtyDisk: dirtylog.NewSet(base.disk.pages)}
	for _, w := range writes {
		var data []byte
		for page := range w.pages {
			data = append(data, pattern(page, w.value)...)
		}
		put, dirty := b.PutMemory, m.DirtyMemory
		if w.disk {
			put, dirty = b.PutDisk, m.DirtyDisk
		}
		must(t, put(w.first, data))
		dirty.Add(dirtylog.Run{First: w.first, Count: w.count})
	}
	s, err := b.Finish(t.Context(), m)
	return keep(t, s, err)
}

func TestUnchangedPagesAreNotStoredAgain(t *testing.T) {
	all, island := write{0, 1000, 1, 7, false}, write{100, 50, 1, 8, false}
	for name, c := range map[string]struct {
		base, writes []write
		stored       int64
	}{
		"none has changed":          {[]write{all}, []write{all}, 0},
		"a single page":             {[]write{all}, []write{{5, 1, 1, 7, false}}, 0},
		"some have changed":         {[]write{all, island}, []write{all}, 50},
		"all have changed":          {[]write{all}, []write{{0, 100, 1, 9, false}}, 100},
		"changed and changed back":  {[]write{all}, []write{island, all}, 50},
		"zeroed and changed back":   {[]write{all}, []write{{100, 50, 1, 0, false}, all}, 50},
		"unchanged and then zeroed": {[]write{all}, []write{all, {100, 50, 1, 0, false}}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			base := next(t, blank(t, 1000, 0, nil), c.base...)
			s := nextChanged(t, base, c.writes...)
			wantContents(t, s, append(c.base, c.writes...)...)
			// A batch may be stored whole where a changed stretch ends.
			if pages := (s.Info().StoredBytes - base.Info().StoredBytes) / pageSize; pages < c.stored || pages > c.stored+min(c.stored, batchPages) {
				t.Errorf("%d pages were stored, and %d have changed", pages, c.stored)
			}
		})
	}
}
