package dirtylog

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

const (
	ringEntries = 4096
	// resetTries bounds the calls that free one harvest's entries. Only a signal
	// makes a second one necessary.
	resetTries = 1000

	// From linux/membarrier.h.
	barrierPrivateExpedited         = 1 << 3
	barrierRegisterPrivateExpedited = 1 << 4
)

// Ring reads KVM's dirty rings, in which each vCPU queues the pages that it
// writes. A harvest costs in proportion to those pages, whatever the size of
// memory. Whoever runs a vCPU must harvest the shadow when it exits with a full ring.
func Ring() Method {
	return Method{Name: "ring", KVMLogs: true, Start: func(t Target) (Tracker, error) {
		if err := t.VM.EnableDirtyRing(ringEntries); err != nil {
			return nil, fmt.Errorf("it needs KVM's dirty ring, of Linux 5.11 or later: %w", err)
		}
		return &ringLog{Target: t}, membarrier(barrierRegisterPrivateExpedited)
	}}
}

type ringLog struct {
	Target
	// broken is final: pages that are out of the rings but were not protected
	// again would never be logged.
	broken error
}

func (l *ringLog) Harvest(dirty *Set) error {
	if l.broken == nil {
		l.broken = l.drain(dirty)
	}
	return l.broken
}

func (l *ringLog) drain(dirty *Set) error {
	// An Intel processor keeps up to 512 pages in a buffer of its own until the
	// vCPU exits. The barrier interrupts every thread of ours that is running.
	if err := membarrier(barrierPrivateExpedited); err != nil {
		return err
	}
	taken := 0
	for _, ring := range l.VM.DirtyRings() {
		before := taken
		for slot, page, ok := ring.Take(); ok; slot, page, ok = ring.Take() {
			dirty.Add(Run{l.Slots[slot].First + page, 1})
			taken++
		}
		// KVM stops a vCPU short of the end, unless one emulated instruction runs past it.
		if taken-before == ringEntries {
			return errors.New("a vCPU has overrun its dirty ring")
		}
	}
	// The pages must be protected again before anyone copies them.
	for try := 0; taken > 0; try++ {
		if try == resetTries {
			return fmt.Errorf("KVM does not take back %d entries of its dirty rings", taken)
		}
		freed, err := l.VM.ResetDirtyRings()
		if err != nil {
			return err
		}
		taken -= freed
	}
	return nil
}

func membarrier(command uintptr) error {
	if _, _, errno := unix.Syscall(unix.SYS_MEMBARRIER, command, 0, 0); errno != 0 {
		return os.NewSyscallError("membarrier", errno)
	}
	return nil
}
