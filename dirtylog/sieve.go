package dirtylog

import (
	"slices"
	"sync"
)

// A MappingTracker watches the memory itself and not the vCPUs, so it sees the
// VMM's writes as well. [Memory] sweeps the pages of each such write before and
// after it, and drops what the second sweep finds. Otherwise a device's pages
// would pass for the guest's, and those of a rollback would be dirty at once.
type MappingTracker interface {
	Tracker
	// Sweep is Harvest for the pages of r alone.
	Sweep(r Run, dirty *Set) error
}

// A sieve keeps the VMM's writes out of a MappingTracker's harvests. A write by
// the guest to a page that the VMM is writing is dropped with them. That loses
// nothing, because the page is marked afterwards.
//
// Lock order: the memory's life, then mu.
type sieve struct {
	mem *Memory

	mu      sync.Mutex
	tracker MappingTracker // guarded by mu
	writing []Run          // guarded by mu: the VMM's writes in progress
	kept    *Set           // guarded by mu: the guest's pages for the next harvest
	found   *Set           // guarded by mu; empty between calls
}

func newSieve(mem *Memory, tracker MappingTracker) *sieve {
	pages := int(mem.size / PageSize)
	return &sieve{mem: mem, tracker: tracker, kept: NewSet(pages), found: NewSet(pages)}
}

func (s *sieve) Harvest(dirty *Set) error {
	// The tracker may read RAM, which must stay mapped and may be damaged.
	return s.mem.access(0, 0, func([]byte) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		err := s.tracker.Harvest(s.found)
		s.keep()
		dirty.Union(s.kept)
		s.kept.Clear()
		return err
	})
}

// keep moves the guest's share of what was found to kept. It needs mu.
func (s *sieve) keep() {
	for _, r := range s.writing {
		s.found.Remove(r)
	}
	s.kept.Union(s.found)
	s.found.Clear()
}

// pass lets the VMM write those pages. The caller marks them afterwards.
// Most machines have no sieve, and then s is nil.
func (s *sieve) pass(write func() error, runs ...Run) error {
	for _, r := range runs {
		if s != nil && r.Count > 0 {
			s.enter(r)
			defer s.leave(r)
		}
	}
	return write()
}

func (s *sieve) enter(r Run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tracker.Sweep(r, s.found) != nil {
		s.found.Add(r)
	}
	s.keep()
	s.writing = append(s.writing, r)
}

func (s *sieve) leave(r Run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.Index(s.writing, r)
	s.writing = slices.Delete(s.writing, i, i+1)
	_ = s.tracker.Sweep(r, s.found) // what it leaves is reported once too often
	s.found.Remove(r)
	s.keep()
}

func (s *sieve) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	tracker := s.tracker
	s.tracker = detached{}
	return closeTracker(tracker)
}
