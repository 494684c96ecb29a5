package vmm

import (
	"context"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/dirtylog"
)

// A stage holds the pages of the last round until the guest runs again. The
// zero value has no room.
type stage struct {
	buffer []byte
	used   int
	runs   []dirtylog.Run
}

func (s *stage) reserve(pages int) (err error) {
	s.runs = make([]dirtylog.Run, 0, pages)
	s.buffer, err = unix.Mmap(-1, 0, pages*dirtylog.PageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_POPULATE)
	if err != nil {
		return fmt.Errorf("reserving room for the last pages: %w", err)
	}
	return nil
}

func (s *stage) fits(r dirtylog.Run) bool { return s.used+r.Count*dirtylog.PageSize <= len(s.buffer) }

func (s *stage) add(mem *dirtylog.Memory, r dirtylog.Run) error {
	s.runs = append(s.runs, r)
	return mem.PeekPages(r, func(ram []byte) error {
		s.used += copy(s.buffer[s.used:], ram)
		return nil
	})
}

func (s *stage) flush(put func(first int, data []byte) error) error {
	rest := s.buffer
	for _, r := range s.runs {
		size := r.Count * dirtylog.PageSize
		if err := put(r.First, rest[:size]); err != nil {
			return err
		}
		rest = rest[size:]
	}
	return nil
}

func (s *stage) free() {
	if s.buffer != nil {
		_ = unix.Munmap(s.buffer) // fails only for a range that is not mapped
	}
}

// stageMemory runs inside the pause, and takes the last round into the stage. What does not fit there goes
// straight into the layer, which only costs time.
func (c *capture) stageMemory(ctx context.Context) (err error) {
	for r := range cutAt(widePages, c.memory.round) {
		if c.stage.fits(r) {
			err = c.stage.add(c.m.mem, r)
		} else {
			err = c.copyMemory(ctx, r)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
