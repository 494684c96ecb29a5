package dirtylog

import (
	"fmt"
	"iter"
	"slices"
)

// Bitmap reads KVM's dirty bitmap, in one call for each slot that also clears it. The log starts with the first harvest.
func Bitmap() Method {
	return Method{Name: "bitmap", KVMLogs: true, DefersLog: true, Start: func(t Target) (Tracker, error) { return newKVMLog(t, false), nil }}
}

// Manual reads the same bitmap and clears it in a second step, piece by piece,
// so that KVM holds its MMU lock only briefly.
func Manual() Method {
	return Method{Name: "manual", KVMLogs: true, Start: func(t Target) (Tracker, error) {
		if err := t.VM.EnableManualProtect(); err != nil {
			return nil, fmt.Errorf("it needs KVM's manual dirty-log protection, of Linux 5.3 or later: %w", err)
		}
		return newKVMLog(t, true), nil
	}}
}

// kvmLog is the only reader of KVM_GET_DIRTY_LOG.
type kvmLog struct {
	Target
	manual bool
	bitmap []uint64 // of one slot at a time, which keeps it in the processor's cache
}

func newKVMLog(t Target, manual bool) *kvmLog {
	words := 0
	for _, slot := range t.Slots {
		words = max(words, wordsOf(slot))
	}
	return &kvmLog{t, manual, make([]uint64, words)}
}

func wordsOf(slot Run) int { return (slot.Count + 63) / 64 }

// Harvest clears just the bits that it has read, and before anyone can copy their
// pages. Clearing more, or later, would drop the writes in between.
func (l *kvmLog) Harvest(dirty *Set) error { return l.harvest(dirty, nil) }

// harvest asks protect, unless that is nil, which of each word's pages to protect again. That needs manual protection.
func (l *kvmLog) harvest(dirty *Set, protect func(word int, pages uint64) uint64) error {
	for id, slot := range l.Slots {
		bitmap := l.bitmap[:wordsOf(slot)]
		if err := l.VM.DirtyLog(uint32(id), bitmap); err != nil {
			return err
		}
		for at, piece := range dirtyPieces(bitmap) {
			dirty.orWords(slot.First/64+at, piece)
			for i := 0; protect != nil && i < len(piece); i++ {
				if piece[i] != 0 {
					piece[i] = protect(slot.First/64+at+i, piece[i])
				}
			}
			if !l.manual || isClean(piece) {
				continue
			}
			if err := l.VM.ClearDirtyLog(uint32(id), at*64, piece); err != nil {
				return err
			}
		}
	}
	return nil
}

// pieceWords is how much of the bitmap is looked at, and cleared, at once: 16 MiB of memory.
const pieceWords = 64

// dirtyPieces yields each piece of bitmap that has a bit set, with the index of its first word.
func dirtyPieces(bitmap []uint64) iter.Seq2[int, []uint64] {
	return func(yield func(int, []uint64) bool) {
		for at := 0; at < len(bitmap); at += pieceWords {
			piece := bitmap[at:min(at+pieceWords, len(bitmap))]
			if !isClean(piece) && !yield(at, piece) {
				return
			}
		}
	}
}

var cleanPiece [pieceWords]uint64

func isClean(piece []uint64) bool {
	if len(piece) < pieceWords {
		return slices.Max(piece) == 0
	}
	return *(*[pieceWords]uint64)(piece) == cleanPiece // arrays are compared with vector instructions
}
