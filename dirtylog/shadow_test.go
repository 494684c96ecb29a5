package dirtylog

import (
	"errors"
	"slices"
	"sync"
	"testing"
)

// clearingLog forgets what it reports, as KVM's log does.
type clearingLog struct {
	written []Run
	err     error
}

func (l *clearingLog) Harvest(dirty *Set) error {
	if l.err == nil {
		for _, r := range l.written {
			dirty.Add(r)
		}
	}
	l.written = nil
	return l.err
}

func wantRuns(t *testing.T, got *Set, want ...Run) {
	t.Helper()
	if runs := slices.Collect(got.Runs()); !slices.Equal(runs, want) {
		t.Errorf("dirty runs are %v, want %v", runs, want)
	}
}

func TestViewsNeverTakeEachOthersPages(t *testing.T) {
	shadow := NewShadow(100)
	shadow.Track(&clearingLog{written: []Run{{3, 2}}})
	first, second := shadow.NewView(), shadow.NewView()
	shadow.Mark(Run{50, 1})
	if err := shadow.Harvest(); err != nil {
		t.Fatal(err)
	}
	taken := first.Take()
	wantRuns(t, taken, Run{3, 2}, Run{50, 1})
	wantRuns(t, first.Take())
	wantRuns(t, second.Take(), Run{3, 2}, Run{50, 1})

	first.Return(taken)
	wantRuns(t, first.Take(), Run{3, 2}, Run{50, 1})
	wantRuns(t, second.Take())
}

func TestFailedHarvestDirtiesEveryPage(t *testing.T) {
	cause := errors.New("bad address")
	shadow := NewShadow(100)
	shadow.Track(&clearingLog{written: []Run{{3, 2}}, err: cause})
	view := shadow.NewView()
	if err := shadow.Harvest(); !errors.Is(err, cause) {
		t.Errorf("Harvest returned %v, want the tracker's error", err)
	}
	wantRuns(t, view.Take(), Run{0, 100})
}

func TestConcurrentMarksAreAllTaken(t *testing.T) {
	const pages, writers = 1 << 16, 4
	shadow := NewShadow(pages)
	view, taken := shadow.NewView(), NewSet(pages)
	var group sync.WaitGroup
	for w := range writers {
		group.Go(func() {
			for page := w; page < pages; page += writers {
				shadow.Mark(Run{page, 1})
			}
		})
	}
	for range 1000 {
		view.TakeInto(taken)
	}
	group.Wait()
	view.TakeInto(taken)
	wantRuns(t, taken, Run{0, pages})
}
