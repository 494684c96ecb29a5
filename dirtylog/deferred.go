package dirtylog

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// A deferredLog leaves KVM's log off until the first harvest, because KVM maps logged memory in small pages only.
// That harvest gets, in place of a log, every page that can differ from what the VMM put there.
//
// Lock order: mu, then the locks of the memory, its backing and its shadow.
type deferredLog struct {
	mem    *Memory
	enable func() error

	mu      sync.Mutex
	pagemap *os.File // guarded by mu; nil once the log is on
}

// start gives the shadow the pages that were written so far. Most memories have no deferred log, and then d is nil.
func (d *deferredLog) start() error {
	if d == nil {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.pagemap == nil {
		return nil
	}
	// The log comes first. A write that the scan misses is then in the log.
	if err := d.enable(); err != nil {
		return err
	}
	written, err := d.scan()
	if err != nil {
		written.Add(Run{Count: d.mem.shadow.pages}) // before another harvest can pass
	}
	d.mem.shadow.addHarvested(written)
	return errors.Join(err, d.end())
}

var zeroPage [PageSize]byte

func (d *deferredLog) scan() (*Set, error) {
	filled, written := d.mem.backing.contents()
	err := d.mem.access(0, int(d.mem.size), func(ram []byte) error {
		return EachPageState(d.pagemap, ram, func(page int, state PageState) {
			// Most of a huge page may never have been written, and is as zero as it began.
			r := Run{page, 1}
			if state.anonymous() && (!state.Present() || filled.Has(page) || !bytes.Equal(pagesOf(ram, r), zeroPage[:])) {
				written.Add(r)
			}
		})
	})
	if err != nil {
		return written, fmt.Errorf("finding the pages that the guest has written: %w", err)
	}
	return written, nil
}

// end needs mu.
func (d *deferredLog) end() error {
	pagemap := d.pagemap
	if d.pagemap = nil; pagemap == nil {
		return nil
	}
	return pagemap.Close()
}

func (d *deferredLog) close() error {
	if d == nil {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.end()
}

// UseHugePages has the host back the zero pages of r with huge ones, if the tracker lets KVM map those.
func (m *Memory) UseHugePages(r Run) {
	if m.shadow.deferred != nil {
		_ = m.PeekPages(r, func(ram []byte) error { return unix.Madvise(ram, unix.MADV_HUGEPAGE) }) // fails only where there are none
	}
}
