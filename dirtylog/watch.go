package dirtylog

import "slices"

// The writers that every memory has. [Memory.As] names the others.
const (
	// Guest wrote what the tracker reports.
	Guest = "guest"
	// Host wrote what was marked under no other name.
	Host = "host"
)

// A Watch is a view that tells writers apart. It takes nothing from the other
// consumers, and however seldom it is read, it holds one set for each writer.
type Watch struct {
	shadow  *Shadow
	pending map[string]*Set // guarded by shadow.markMu
	taken   map[string]*Set
}

// NewWatch returns an empty watch. Harvest first, or it will also get what the
// guest wrote before now.
func (s *Shadow) NewWatch() *Watch {
	// The guest's sets are made now, because a harvest may be inside a pause.
	w := &Watch{shadow: s, pending: map[string]*Set{Guest: NewSet(s.pages)}, taken: map[string]*Set{Guest: NewSet(s.pages)}}
	s.markMu.Lock()
	defer s.markMu.Unlock()
	s.watches = append(s.watches, w)
	return w
}

// Take returns the pages of each writer since the previous call, and does not
// harvest. The sets are valid until the next call, so only one goroutine may take.
func (w *Watch) Take() map[string]*Set {
	for _, pages := range w.taken {
		pages.Clear()
	}
	w.shadow.markMu.Lock()
	defer w.shadow.markMu.Unlock()
	w.pending, w.taken = w.taken, w.pending
	return w.taken
}

// Close stops the watch from collecting pages.
func (w *Watch) Close() {
	w.shadow.markMu.Lock()
	defer w.shadow.markMu.Unlock()
	w.shadow.watches = slices.DeleteFunc(w.shadow.watches, func(other *Watch) bool { return other == w })
}

// of needs the shadow's markMu.
func (w *Watch) of(writer string) *Set {
	pages := w.pending[writer]
	if pages == nil {
		pages = NewSet(w.shadow.pages)
		w.pending[writer] = pages
	}
	return pages
}
