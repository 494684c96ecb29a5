package dirtylog

import (
	"bytes"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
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
		return &comparer{Target: t, known: known, pagemap: pagemap}, nil
	}}
}

type comparer struct {
	Target
	known   []byte // RAM as it was last seen
	pagemap *os.File
}

// Harvest passes over the pages that have no memory of their own. Those hold
// what the VMM has mapped there, which Sweep has seen, and to read them all would
// take seconds for each GiB.
func (c *comparer) Harvest(dirty *Set) error {
	return EachPageState(c.pagemap, c.RAM, func(page int, state PageState) {
		if state.anonymous() {
			c.compare(page, dirty)
		}
	})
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
