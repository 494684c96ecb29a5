package trackertest

import (
	"errors"
	"maps"
	"testing"

	"github.com/ramify-vmm/ramify/dirtylog"
)

// Two consumers read one log: a snapshot that is deleted afterwards, and then a branch,
// which lays its pages over the image from before both. That is how forkd loses pages.
func TestSecondConsumerLosesPagesWithoutTheShadow(t *testing.T) {
	early, late := span(100, 30), span(200, 10)
	for way, want := range map[string]int{"naive": early.count, "shadow": 0} {
		var log dirtylog.Tracker
		method := spoil(dirtylog.Bitmap(), func(_ dirtylog.Target, sound dirtylog.Tracker) harvest {
			log = sound
			return sound.Harvest
		})
		stale := 0
		err := testCase{way, small, func(m *machine) error {
			// consumer returns a way to ask for the pages that were written since it last asked.
			consumer := func() func() (*dirtylog.Set, error) {
				view := m.mem.Shadow().NewView()
				return func() (*dirtylog.Set, error) {
					if dirty := dirtylog.NewSet(m.pages); way == "naive" {
						return dirty, log.Harvest(dirty)
					}
					err := m.mem.Shadow().Harvest()
					return view.Take(), err
				}
			}
			copyOf := func(pages *dirtylog.Set) map[int]uint64 {
				words := map[int]uint64{}
				for r := range pages.Runs() {
					for page := r.First; page < r.End(); page++ {
						words[page], _ = m.mem.Load64(uint64(page) * pageSize)
					}
				}
				return words
			}
			snapshot, branch := consumer(), consumer()
			wroteEarly := <-m.start(0, early, m.fresh())
			_, deleted := snapshot()
			wroteLate := <-m.start(0, late, m.fresh())
			dirty, err := branch()

			written := dirtylog.NewSet(m.pages)
			early.addTo(written)
			late.addTo(written)
			child, source := copyOf(dirty), copyOf(written)
			maps.DeleteFunc(source, func(page int, word uint64) bool { return child[page] == word })
			stale = len(source)
			return errors.Join(wroteEarly, deleted, wroteLate, err)
		}}.check(t.Context(), openKVM(t), method)
		if t.Logf("%s: the child has %d stale pages of %d", way, stale, early.count+late.count); err != nil || stale != want {
			t.Errorf("want %d, and got the error %v", want, err)
		}
	}
}
