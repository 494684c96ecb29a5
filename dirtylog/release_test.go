package dirtylog

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/ramify-vmm/ramify/tests/capped"
)

func release(t *testing.T, m *Memory, r Run) {
	t.Helper()
	must(t, m.Release(uint64(r.First)*PageSize, uint64(r.Count)*PageSize))
}

// wantFirstBytes checks the first byte of each page from the start of memory.
func wantFirstBytes(t *testing.T, m *Memory, want ...byte) {
	t.Helper()
	got := make([]byte, len(want))
	for page := range got {
		must(t, m.Read(uint64(page)*PageSize, got[page:page+1]))
	}
	if !slices.Equal(got, want) {
		t.Errorf("the pages start with %v, want %v", got, want)
	}
}

func TestReleaseZeroesAndMarksOnlyWhatWasFilled(t *testing.T) {
	m, view := newMemory(t, 1<<30)
	must(t, m.Write(0, bytes.Repeat([]byte{2}, 3*PageSize)))
	must(t, m.MapPages(Run{4, 4}, fileOfOnes(t, 4), 0))
	must(t, m.Write(5*PageSize, []byte{3}))
	view.Take()

	must(t, m.Release(1, 8*PageSize-2))
	wantFirstBytes(t, m, 2, 0, 0, 0, 0, 0, 0, 1)
	wantRuns(t, view.Take(), Run{1, 2}, Run{4, 3})

	release(t, m, Run{1, 1<<18 - 1})
	wantRuns(t, view.Take(), Run{7, 1})
	must(t, m.Release(5, 7))
	wantFirstBytes(t, m, 2, 0, 0, 0, 0, 0, 0, 0)
	if m.Release(1<<30-PageSize, 2*PageSize) == nil {
		t.Error("released pages beyond RAM")
	}
}

// reportOnce is a tracker of a guest that has written these pages.
type reportOnce struct{ pending []Run }

func (r *reportOnce) Harvest(dirty *Set) error {
	for _, run := range r.pending {
		dirty.Add(run)
	}
	r.pending = nil
	return nil
}

func TestReleaseMarksTheGuestsPagesOnceTheyAreHarvested(t *testing.T) {
	m, view := newMemory(t, 1<<20)
	guest := &reportOnce{pending: []Run{{0, 1}}}
	m.Shadow().Track(guest)
	m.ram[0], m.ram[PageSize] = 1, 1
	must(t, m.Shadow().Harvest())
	view.Take() // a round of pre-copy takes the first page, and not yet the second

	release(t, m, Run{0, 2})
	wantRuns(t, view.Take(), Run{0, 1})
	wantFirstBytes(t, m, 0, 0)
}

func TestReleaseFreesTheHostsMemory(t *testing.T) {
	resident := func() (pages int) {
		statm, err := os.ReadFile("/proc/self/statm")
		must(t, err)
		_, err = fmt.Sscan(string(statm), new(int), &pages)
		must(t, err)
		return pages
	}
	all := Run{Count: 8192}
	m, _ := newMemory(t, int64(all.Count)*PageSize)
	for page := range all.Count {
		m.ram[page*PageSize] = 1
	}
	before := resident()
	release(t, m, all)
	if freed := before - resident(); freed < all.Count*3/4 {
		t.Errorf("%d of %d pages were freed", freed, all.Count)
	}
}

func TestReleaseKeepsTheMappingsBounded(t *testing.T) {
	capped.Guard(t)
	const pages = 6 * maxSplits
	mappings := func() int {
		maps, err := os.ReadFile("/proc/self/maps")
		must(t, err)
		return bytes.Count(maps, []byte("\n"))
	}
	m, view := newMemory(t, pages*PageSize)
	file := fileOfOnes(t, 1)
	must(t, file.Truncate(pages*PageSize))
	must(t, m.MapPages(Run{Count: pages}, file, 0))
	view.Take()
	before := mappings()
	for page := 1; page < pages-1; page += 2 {
		release(t, m, Run{page, 1})
	}
	if added, marked := mappings()-before, view.Take().Count(); added > 2*maxSplits+32 || marked != maxSplits {
		t.Errorf("releasing every other page added %d mappings and marked %d pages", added, marked)
	}
	release(t, m, Run{Count: pages})
	if added := mappings() - before; added > 32 {
		t.Errorf("%d more mappings are left when all is released", added)
	}
}
