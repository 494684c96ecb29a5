package dirtylog

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// deferLog gives m a log that has yet to start. The test's own writes to m.ram stand for a guest's.
func deferLog(t *testing.T, m *Memory, enable func() error) {
	pagemap, err := os.Open(pagemapPath)
	must(t, err)
	m.shadow.deferred = &deferredLog{mem: m, pagemap: pagemap, enable: enable}
	m.shadow.Track(&clearingLog{})
	t.Cleanup(func() { must(t, m.shadow.deferred.close()) })
}

func TestTheFirstHarvestHasWhatWasWrittenBeforeTheLog(t *testing.T) {
	m, view := newMemory(t, 8<<20)
	deferLog(t, m, func() error {
		m.ram[900*PageSize] = 1 // too early for the log
		return nil
	})
	m.UseHugePages(Run{Count: 2048})
	must(t, m.MapPages(Run{10, 4}, fileOfOnes(t, 4), 0))
	must(t, m.Write(20*PageSize, []byte{1}))
	view.Take() // as a restore does

	m.ram[3*PageSize+100], m.ram[1500*PageSize] = 1, m.ram[10*PageSize]
	clear(pagesOf(m.ram, Run{11, 1}))
	// The host may drop an anonymous page that is all zeros.
	must(t, unix.Madvise(pagesOf(m.ram, Run{20, 1}), unix.MADV_DONTNEED))
	must(t, m.shadow.Harvest())
	wantRuns(t, view.Take(), Run{3, 1}, Run{11, 1}, Run{20, 1}, Run{900, 1}, Run{1500, 1})
	must(t, m.shadow.Harvest())
	wantRuns(t, view.Take())
}

func TestALogThatCannotStartLeavesEveryPageDirty(t *testing.T) {
	m, view := newMemory(t, 16*PageSize)
	refused := errors.New("refused")
	deferLog(t, m, func() error { return refused })
	if err := m.shadow.Harvest(); !errors.Is(err, refused) {
		t.Errorf("got %v", err)
	}
	wantRuns(t, view.Take(), Run{0, 16})
	refused = nil
	must(t, m.shadow.deferred.pagemap.Close())
	if err := m.shadow.Harvest(); !errors.Is(err, os.ErrClosed) {
		t.Errorf("got %v", err)
	}
	wantRuns(t, view.Take(), Run{0, 16})
}
