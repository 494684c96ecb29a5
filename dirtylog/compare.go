package dirtylog

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Linux's Documentation/admin-guide/mm/pagemap.rst specifies the page map.
const (
	pagemapPath      = "/proc/self/pagemap"
	pagemapEntrySize = 8
	pagemapBatch     = 8192 // entries in one read

	pageOfFile  = 1 << 61
	pageSwapped = 1 << 62
	pagePresent = 1 << 63
)

// Compare keeps a second copy of memory, and reports the pages that differ from
// it. It is the reference for the other methods: it depends on no log, and never
// reports a page that has not changed. A harvest reads all that the guest has
// ever written.
func Compare() Method {
	return Method{Name: "compare", NeedsPause: true, Start: func(t Target) (Tracker, error) {
		pagemap, err := os.Open(pagemapPath)
		if err != nil {
			return nil, err
		}
		known, err := unix.Mmap(-1, 0, len(t.RAM), ramProtection, ramFlags|unix.MAP_ANONYMOUS)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("reserving a second copy of memory: %w", err), pagemap.Close())
		}
		return &comparer{Target: t, known: known, pagemap: pagemap, entries: make([]byte, pagemapBatch*pagemapEntrySize)}, nil
	}}
}

type comparer struct {
	Target
	known   []byte // RAM as it was last seen
	pagemap *os.File
	entries []byte
}

// Harvest passes over the pages that have no memory of their own. Those hold
// what the VMM has mapped there, which Sweep has seen, and to read them all would
// take seconds for each GiB.
func (c *comparer) Harvest(dirty *Set) error {
	base, pages := int64(address(c.RAM)/PageSize), c.all().Count
	for first := 0; first < pages; first += pagemapBatch {
		count := min(pagemapBatch, pages-first)
		if _, err := c.pagemap.ReadAt(c.entries[:count*pagemapEntrySize], (base+int64(first))*pagemapEntrySize); err != nil {
			return err
		}
		for i := range count {
			entry := binary.NativeEndian.Uint64(c.entries[i*pagemapEntrySize:])
			if entry&(pagePresent|pageSwapped) != 0 && entry&pageOfFile == 0 {
				c.compare(first+i, dirty)
			}
		}
	}
	return nil
}

func (c *comparer) Sweep(r Run, dirty *Set) error {
	for page := r.First; page < r.End(); page++ {
		c.compare(page, dirty)
	}
	return nil
}

func (c *comparer) compare(page int, dirty *Set) {
	r := Run{page, 1}
	if now, known := pagesOf(c.RAM, r), pagesOf(c.known, r); !bytes.Equal(now, known) {
		copy(known, now)
		dirty.Add(r)
	}
}

func (c *comparer) Close() error { return errors.Join(unix.Munmap(c.known), c.pagemap.Close()) }
