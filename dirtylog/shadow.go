package dirtylog

import (
	"errors"
	"fmt"
	"slices"
	"sync"
)

// A Tracker reports the writes that the guest's own CPUs make.
type Tracker interface {
	// Harvest adds to dirty every page written since the previous call. A
	// write that lands after its page was reported is reported again.
	// While a vCPU runs, its latest writes may be left for a later call.
	Harvest(dirty *Set) error
}

// A Shadow remembers written pages on behalf of each of its views. It is safe
// for concurrent use.
//
// Lock order: mu, then markMu. They are apart so that a device's write never
// waits for a harvest.
type Shadow struct {
	pages    int
	deferred *deferredLog // set by Attach

	mu      sync.Mutex
	tracker Tracker // guarded by mu
	views   []*View // guarded by mu
	fresh   *Set    // guarded by mu; empty between calls
	exact   int     // guarded by mu: the calls of KeepExact that have not ended

	markMu  sync.Mutex
	marked  *Set     // guarded by markMu
	watches []*Watch // guarded by markMu
}

// NewShadow returns a shadow over the given number of pages.
func NewShadow(pages int) *Shadow {
	return &Shadow{pages: pages, fresh: NewSet(pages), marked: NewSet(pages)}
}

// Track makes t the source that [Shadow.Harvest] reads. Nothing else may read t.
func (s *Shadow) Track(t Tracker) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tracker = t
}

// Mark records a write to r. Call it after the write: a consumer may take the
// mark and copy the page at once, and would miss bytes that arrive later.
func (s *Shadow) Mark(r Run) { s.mark(Host, r) }

func (s *Shadow) mark(writer string, runs ...Run) {
	s.markMu.Lock()
	defer s.markMu.Unlock()
	for _, r := range runs {
		if r.Count == 0 {
			continue
		}
		s.marked.Add(r)
		for _, w := range s.watches {
			w.of(writer).Add(r)
		}
	}
}

// Harvest moves the tracker's pages into every view. A tracker that fails may
// have dropped bits already, so then every page counts as dirty.
func (s *Shadow) Harvest() error { return s.HarvestAnd(ProtectIdle) }

// HarvestAnd is [Shadow.Harvest] with a choice that only a [WritableTracker] heeds.
func (s *Shadow) HarvestAnd(protect Protection) error {
	err := s.deferred.start()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tracker == nil {
		return nil
	}
	if writable, ok := s.tracker.(WritableTracker); ok && s.exact == 0 {
		err = errors.Join(err, writable.HarvestAnd(s.fresh, protect))
	} else {
		err = errors.Join(err, s.tracker.Harvest(s.fresh))
	}
	if err != nil {
		s.fresh.Add(Run{Count: s.pages})
		err = fmt.Errorf("reading the dirty log (every page now counts as dirty): %w", err)
	}
	s.publish()
	return err
}

// KeepExact makes every harvest protect all of its pages, until end is called. A live snapshot needs that for its
// rounds to shrink.
func (s *Shadow) KeepExact() (end func()) {
	add := func(n int) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.exact += n
	}
	add(1)
	return func() { add(-1) }
}

func (s *Shadow) addHarvested(pages *Set) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fresh.Union(pages)
	s.publish()
}

// publish hands the fresh and the marked pages to every consumer. It needs mu.
func (s *Shadow) publish() {
	s.markMu.Lock()
	for _, w := range s.watches {
		w.of(Guest).Union(s.fresh)
	}
	s.fresh.Union(s.marked)
	s.marked.Clear()
	s.markMu.Unlock()
	for _, v := range s.views {
		v.pending.Union(s.fresh)
	}
	s.fresh.Clear()
}

// A View is one consumer's share of a shadow: the pages marked or harvested
// since that consumer last took them.
type View struct {
	shadow  *Shadow
	pending *Set // guarded by shadow.mu
}

// NewView returns an empty view.
func (s *Shadow) NewView() *View {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.publish()
	v := &View{shadow: s, pending: NewSet(s.pages)}
	s.views = append(s.views, v)
	return v
}

// Take empties the view and returns what it held. It does not harvest.
func (v *View) Take() *Set {
	taken := NewSet(v.shadow.pages)
	v.TakeInto(taken)
	return taken
}

// TakeInto is [View.Take] without allocation: it adds the pages to dst.
func (v *View) TakeInto(dst *Set) {
	v.shadow.mu.Lock()
	defer v.shadow.mu.Unlock()
	v.shadow.publish()
	dst.Union(v.pending)
	v.pending.Clear()
}

// PeekInto is [View.TakeInto], but leaves the pages in the view.
func (v *View) PeekInto(dst *Set) {
	v.shadow.mu.Lock()
	defer v.shadow.mu.Unlock()
	v.shadow.publish()
	dst.Union(v.pending)
}

// Count returns how many pages [View.Take] would return, and takes none.
func (v *View) Count() int {
	v.shadow.mu.Lock()
	defer v.shadow.mu.Unlock()
	v.shadow.publish()
	return v.pending.Count()
}

// Return puts back pages that were taken for work that then failed.
func (v *View) Return(taken *Set) {
	v.shadow.mu.Lock()
	defer v.shadow.mu.Unlock()
	v.pending.Union(taken)
}

// Close stops the view from collecting pages.
func (v *View) Close() {
	v.shadow.mu.Lock()
	defer v.shadow.mu.Unlock()
	v.shadow.views = slices.DeleteFunc(v.shadow.views, func(other *View) bool { return other == v })
}
