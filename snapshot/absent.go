package snapshot

import (
	"fmt"
	"os"
	"slices"

	"github.com/ramify-vmm/ramify/dirtylog"
)

// The first page of a layer's file has a bit for each window, which is set while the layer's pages
// in that window have yet to arrive. Every process that has the file therefore sees the same.
const absentAt, absentBytes = 128, 640

type absentWindows [absentBytes]byte

// An AbsentError reports a page that a [Pull] has yet to bring. The read can be repeated once it has.
type AbsentError struct {
	Layer string
	Page  int
}

func (e *AbsentError) Error() string {
	return fmt.Sprintf("its page %d has not yet been pulled", e.Page)
}

// windowNumber counts the windows before the one that holds a page.
func windowNumber(page int) (n int) {
	start := 0
	for _, size := range windowSizes {
		if page < size.below {
			return n + (page-start)/size.pages
		}
		n, start = n+(size.below-start)/size.pages, size.below
	}
	return n + (page-start)/maxWindowPages
}

func (a *absentWindows) has(page int) bool {
	n := windowNumber(page)
	return a[n/8]&(1<<(n%8)) != 0
}

func (a *absentWindows) set(page int, absent bool) {
	n := windowNumber(page)
	if a[n/8] &^= 1 << (n % 8); absent {
		a[n/8] |= 1 << (n % 8)
	}
}

func (a *absentWindows) read(f *os.File) error {
	_, err := f.ReadAt(a[:], absentAt)
	return err
}

func (a *absentWindows) write(f *os.File) error {
	_, err := f.WriteAt(a[:], absentAt)
	return err
}

// checkPresent returns an [AbsentError] unless all of r is in the file.
func (f *layerFile) checkPresent(r dirtylog.Run) error {
	if !f.partial {
		return nil
	}
	var absent absentWindows
	if err := absent.read(f.File); err != nil {
		return err
	}
	for page := r.First; page < r.End(); page = windowAt(page).End() {
		if absent.has(page) {
			return &AbsentError{f.id, page}
		}
	}
	return nil
}

// isWhole reports whether no page of l has yet to arrive.
func (l *layer) isWhole() bool {
	return l.use(func(f *layerFile) error { return f.checkPresent(dirtylog.Run{Count: maxPages}) }) == nil
}

// IsWhole reports whether no page of s has yet to arrive.
func (s *Snapshot) IsWhole() bool {
	return !slices.ContainsFunc(s.layers, func(l *layer) bool { return !l.isWhole() })
}
