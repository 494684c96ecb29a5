package dirtylog

import (
	"fmt"
	"slices"

	"github.com/ramify-vmm/ramify/kvm"
)

// Bitmap reads KVM's dirty bitmap, in one call for each slot that also clears it.
func Bitmap() Method {
	return Method{Name: "bitmap", KVMLogs: true, Start: func(t Target) (Tracker, error) { return newKVMLog(t), nil }}
}

// Manual reads the same bitmap and clears it in a second step, piece by piece,
// so that KVM holds its MMU lock only briefly.
func Manual() Method {
	return Method{Name: "manual", KVMLogs: true, Start: func(t Target) (Tracker, error) {
		if err := t.VM.EnableManualProtect(); err != nil {
			return nil, fmt.Errorf("it needs KVM's manual dirty-log protection, of Linux 5.3 or later: %w", err)
		}
		return manualLog{newKVMLog(t)}, nil
	}}
}

// kvmLog is the only reader of KVM_GET_DIRTY_LOG.
type kvmLog struct {
	vm    *kvm.VM
	slots [][]uint64
}

func newKVMLog(t Target) *kvmLog {
	log := &kvmLog{vm: t.VM}
	for _, slot := range t.Slots {
		log.slots = append(log.slots, make([]uint64, (slot.Count+63)/64))
	}
	return log
}

func (l *kvmLog) Harvest(dirty *Set) error {
	// A slot counts its pages from its own start. The first ends on a whole word.
	base := 0
	for slot, bitmap := range l.slots {
		if err := l.vm.DirtyLog(uint32(slot), bitmap); err != nil {
			return err
		}
		dirty.orWords(base, bitmap)
		base += len(bitmap)
	}
	return nil
}

// pieceWords is how much of the bitmap one call clears: 16 MiB of memory.
const pieceWords = 64

type manualLog struct{ *kvmLog }

// Harvest clears just the bits that it has read, and before anyone can copy their
// pages. Clearing more, or later, would drop the writes in between.
func (l manualLog) Harvest(dirty *Set) error {
	if err := l.kvmLog.Harvest(dirty); err != nil {
		return err
	}
	for slot, bitmap := range l.slots {
		for at := 0; at < len(bitmap); at += pieceWords {
			piece := bitmap[at:min(at+pieceWords, len(bitmap))]
			if slices.Max(piece) == 0 {
				continue
			}
			if err := l.vm.ClearDirtyLog(uint32(slot), at*64, piece); err != nil {
				return err
			}
		}
	}
	return nil
}
