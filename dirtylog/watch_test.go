package dirtylog

import (
	"errors"
	"testing"
)

func TestWatchTellsWritersApart(t *testing.T) {
	mem, err := NewMemory(100 * PageSize)
	if err != nil {
		t.Fatal(err)
	}
	defer mem.Close()
	shadow, block := mem.Shadow(), mem.As("block")
	shadow.Track(&clearingLog{written: []Run{{3, 2}}})
	shadow.Mark(Run{99, 1})
	view, watch := shadow.NewView(), shadow.NewWatch()
	if err := errors.Join(
		block.Write(5*PageSize-1, []byte("ab")),
		block.Alone(func(alone *Memory) error { return alone.Store64(7*PageSize, 1) }),
		mem.As("balloon").DiscardPages(Run{20, 3}),
		mem.Write(9*PageSize, []byte("c")),
		shadow.Harvest(),
	); err != nil {
		t.Fatal(err)
	}
	wantRuns(t, view.Take(), Run{3, 3}, Run{7, 1}, Run{9, 1}, Run{20, 3})
	written := watch.Take()
	wantRuns(t, written[Guest], Run{3, 2})
	wantRuns(t, written["block"], Run{4, 2}, Run{7, 1})
	wantRuns(t, written["balloon"], Run{20, 3})
	wantRuns(t, written[Host], Run{9, 1})

	shadow.Mark(Run{30, 1})
	wantRuns(t, watch.Take()[Host], Run{30, 1})
	wantRuns(t, view.Take(), Run{30, 1})

	watch.Close()
	shadow.Mark(Run{31, 1})
	for _, pages := range watch.Take() {
		wantRuns(t, pages)
	}
}
