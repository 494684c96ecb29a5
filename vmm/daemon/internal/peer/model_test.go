package peer

import (
	"maps"
	"slices"
	"testing"
)

// A world is a state of the protocol in docs/internals/migration.md.
type world struct {
	// These survive a crash of the source.
	sourceHas, departed bool
	// These do not. Once it has sent the last round, the source sends no other.
	sending, sentLast, asking bool

	// These survive a crash of the target. arrived is known only to the model.
	listed, unconfirmed, removalNoted, arrived bool
	open                                       bool // its session

	// These messages are on their way, and may be late or lost.
	last, question, yes, no, confirmation bool
}

// rules can each be broken, to show that the model needs it.
type rules struct{ departFirst, questionEndsSession, noteRemoval, confirmLast bool }

func (r rules) next(w world) (all []world) {
	step := func(possible bool, change func(*world)) {
		if after := w; possible {
			change(&after)
			all = append(all, after)
		}
	}
	step(w.sending && !w.departed, func(w *world) { w.departed = true })
	step(w.sending && !w.sentLast && (w.departed || !r.departFirst), func(w *world) { w.sentLast, w.last = true, true })
	step(w.sending, func(w *world) { w.sending = false }) // it gives up, or crashes
	step(w.sourceHas && w.departed && !w.sending, func(w *world) { w.asking, w.question = true, true })
	step(w.asking, func(w *world) { w.asking = false })
	step(w.yes && (w.sending || w.asking), func(w *world) { w.sourceHas, w.confirmation, w.sending, w.asking = false, true, false, false })
	step(w.yes && !r.confirmLast, func(w *world) { w.confirmation = true })
	step(w.no && w.asking, func(w *world) { w.departed, w.asking = false, false })

	step(w.last && w.open, func(w *world) { w.listed, w.unconfirmed, w.arrived, w.open, w.yes = true, true, true, false, true })
	step(w.open, func(w *world) { w.open = false }) // it gives up, or crashes
	step(w.question, func(w *world) {
		has := w.listed && w.unconfirmed || w.removalNoted
		w.open, w.yes, w.no = w.open && !r.questionEndsSession, w.yes || has, w.no || !has
	})
	step(w.confirmation, func(w *world) { w.unconfirmed, w.removalNoted = false, false })
	step(w.listed, func(w *world) { w.listed, w.removalNoted = false, w.unconfirmed && r.noteRemoval }) // by its user, or by another move

	step(w.last, func(w *world) { w.last = false })
	step(w.question, func(w *world) { w.question = false })
	step(w.yes, func(w *world) { w.yes = false })
	step(w.no, func(w *world) { w.no = false })
	step(w.confirmation, func(w *world) { w.confirmation = false })
	return all
}

func (r rules) reachable(from world) []world {
	seen := map[world]bool{from: true}
	for queue := []world{from}; len(queue) > 0; queue = queue[1:] {
		for _, w := range r.next(queue[0]) {
			if !seen[w] {
				seen[w], queue = true, append(queue, w)
			}
		}
	}
	return slices.Collect(maps.Keys(seen))
}

func (w world) twoCopiesOrNone() bool {
	return w.arrived && w.sourceHas && !w.departed || !w.arrived && !w.sourceHas
}

func TestTheProtocolLeavesOneCopy(t *testing.T) {
	start, sound := world{sourceHas: true, sending: true, open: true}, rules{true, true, true, true}
	settled := func(w world) bool { return !w.sending && (!w.sourceHas || !w.departed) }
	for _, w := range sound.reachable(start) {
		if w.twoCopiesOrNone() || !slices.ContainsFunc(sound.reachable(w), settled) {
			t.Fatalf("this state is wrong, or can never be settled: %+v", w)
		}
	}
	for _, broken := range []rules{{false, true, true, true}, {true, false, true, true}, {true, true, false, true}, {true, true, true, false}} {
		if !slices.ContainsFunc(broken.reachable(start), world.twoCopiesOrNone) {
			t.Errorf("the model holds even with the rules %+v", broken)
		}
	}
}
