package dirtylog

import (
	"hash/crc32"
	"math/bits"
	"runtime/debug"
	"sync"
)

// A Protection says which of a harvest's pages a [WritableTracker] protects again.
type Protection int

// The protections.
const (
	// ProtectIdle is for a reader that only looks. Pages that the guest keeps writing may stay writable.
	ProtectIdle Protection = iota
	// ProtectAll makes the next harvest exact.
	ProtectAll
	// ProtectNone is for a reader that expects the same pages to be written again.
	ProtectNone
)

// A WritableTracker can leave pages writable, which spares the guest a fault on each. It reports such a page at every
// harvest, changed or not, until it has protected it again. So no choice of its can lose a write.
type WritableTracker interface {
	Tracker
	// HarvestAnd is Harvest, which is the same as with [ProtectAll].
	HarvestAnd(dirty *Set, protect Protection) error
}

// recentHarvests is how soon a page must be written again to be left writable. It is more than one, because a guest
// that faults on every page may take several intervals to come back to it.
const recentHarvests = 8

// Adaptive is [Manual], but leaves a page writable for as long as its checksum keeps changing. That page is reported
// after its last write too, for as many harvests as lay between its last two.
func Adaptive() Method {
	manual := Manual()
	return Method{Name: "adaptive", KVMLogs: true, Start: func(t Target) (Tracker, error) {
		log, err := manual.Start(t)
		if err != nil {
			return nil, err
		}
		return &adaptiveLog{kvmLog: log.(*kvmLog), harvests: recentHarvests, history: map[int]*[64]pageHistory{}}, nil
	}}
}

type adaptiveLog struct {
	*kvmLog
	harvests uint32
	history  map[int]*[64]pageHistory // by the word of the bitmap
}

type pageHistory struct {
	changed uint32 // the harvest that last found a write
	sum     uint32 // zero once the page is protected
	period  uint32 // the harvests between its last two writes
}

func (l *adaptiveLog) HarvestAnd(dirty *Set, protect Protection) (err error) {
	switch protect {
	case ProtectNone:
		return l.harvest(dirty, func(int, uint64) uint64 { return 0 })
	case ProtectIdle:
		// idle reads guest memory.
		defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
		defer recoverFault(l.RAM, &err)
		l.harvests++
		return l.harvest(dirty, l.idle)
	}
	return l.Harvest(dirty)
}

// castagnoli takes a fifth of a millisecond to build, which no process should pay as it starts.
var castagnoli = sync.OnceValue(func() *crc32.Table { return crc32.MakeTable(crc32.Castagnoli) })

// idle returns those of a word's pages that were not written lately, or have stopped changing.
func (l *adaptiveLog) idle(word int, pages uint64) (idle uint64) {
	history := l.history[word]
	if history == nil {
		history = new([64]pageHistory)
		l.history[word] = history
	}
	for ; pages != 0; pages &= pages - 1 {
		bit := bits.TrailingZeros64(pages)
		h := &history[bit]
		since, sum := l.harvests-h.changed, uint32(0)
		if since <= recentHarvests {
			sum = crc32.Checksum(pagesOf(l.RAM, Run{word*64 + bit, 1}), castagnoli()) | 1
		}
		if sum == 0 || sum != h.sum {
			*h = pageHistory{changed: l.harvests, sum: sum, period: since}
		} else if since >= h.period {
			h.sum = 0
		}
		if h.sum == 0 {
			idle |= 1 << bit
		}
	}
	return idle
}
