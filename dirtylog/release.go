package dirtylog

import (
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// maxSplits bounds how often [Memory.Release] cuts a file's mapping in two. Each
// time costs two of the 65,530 mappings that a process may have.
const maxSplits = 4096

// Release gives the host back the whole pages among the n bytes at gpa, whose
// contents the guest no longer needs. Each either becomes zero or, if the process
// can spare no mapping for it, stays as it is. Pages that were zero all along are
// neither read nor marked, so a guest's unused memory adds nothing to a snapshot.
func (m *Memory) Release(gpa, n uint64) error {
	offset, err := m.offset(gpa, n)
	if err != nil {
		return err
	}
	if err := m.access(offset, 0, func([]byte) error { return nil }); err != nil {
		return err
	}
	first := (offset + PageSize - 1) / PageSize
	whole := Run{first, (offset+int(n))/PageSize - first}

	// One hold covers the change and its marks, which come in separate steps.
	held := *m
	held.alone = true
	if !m.alone {
		m.writers.RLock()
		defer m.writers.RUnlock()
	}
	ofFiles, anonymous := m.backing.divide(whole)
	for _, r := range ofFiles {
		if err := held.DiscardPages(r); err != nil {
			return err
		}
	}
	for _, r := range anonymous {
		if err := held.drop(r); err != nil {
			return err
		}
	}
	return nil
}

// drop zeroes anonymous memory, and then marks the pages of which a consumer may
// have seen other bytes. Asking afterwards needs no harvest: a page that the
// tracker has yet to report can only be copied from now on, as zeros.
func (m *Memory) drop(r Run) error {
	err := m.PeekPages(r, func(ram []byte) error { return os.NewSyscallError("madvise", unix.Madvise(ram, unix.MADV_DONTNEED)) })
	for _, filled := range m.backing.filledIn(r) {
		if err := m.FillPages(filled, func([]byte) error { return nil }); err != nil {
			return err
		}
	}
	if err != nil {
		return fmt.Errorf("giving back %d KiB of guest memory: %w", r.Count*PageSize>>10, err)
	}
	m.backing.zeroed(r)
	return nil
}

// A backing knows what lies behind each page of a [Memory].
//
// Lock order: the memory's writers, then mu, then the shadow's locks.
type backing struct {
	written *View

	mu     sync.Mutex
	filled *Set // guarded by mu; with written, the pages that were written since they were last zeroed
	files  *Set // guarded by mu: the pages that may lie in a file's mapping
	splits int  // guarded by mu
}

func newBacking(shadow *Shadow) *backing {
	return &backing{written: shadow.NewView(), filled: NewSet(shadow.pages), files: NewSet(shadow.pages)}
}

func (b *backing) mapFile(r Run) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.files.Add(r)
}

// zeroed records that r is fresh anonymous memory. Call it after r has been
// marked, and before the guest may use it again.
func (b *backing) zeroed(r Run) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.written.TakeInto(b.filled)
	b.filled.Remove(r)
	b.files.Remove(r)
}

func (b *backing) filledIn(r Run) (runs []Run) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.written.TakeInto(b.filled)
	for part, filled := range b.filled.Split(r) {
		if filled {
			runs = append(runs, part)
		}
	}
	return runs
}

// contents returns the pages that may not be zero without the guest's doing, and those of them that have no file. The
// host may drop such a page once the guest has zeroed it, which leaves no trace of that write.
func (b *backing) contents() (filled, anonymous *Set) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.written.TakeInto(b.filled)
	filled, anonymous = NewSet(b.filled.limit), NewSet(b.filled.limit)
	filled.Union(b.filled)
	anonymous.Union(b.filled)
	for r := range b.files.Runs() {
		anonymous.Remove(r)
	}
	return filled, anonymous
}

// divide sorts the pages of r, and leaves out those that it cannot afford to map
// anew. New memory that borders on anonymous memory joins its mapping.
func (b *backing) divide(r Run) (ofFiles, anonymous []Run) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for part, ofFile := range b.files.Split(r) {
		switch {
		case !ofFile:
			anonymous = append(anonymous, part)
		case !b.files.Has(part.First-1) || !b.files.Has(part.End()):
			ofFiles = append(ofFiles, part)
		case b.splits < maxSplits:
			b.splits++
			ofFiles = append(ofFiles, part)
		}
	}
	return ofFiles, anonymous
}
