package devices

import "testing"

func plugBalloon(d *driver) *Balloon {
	b := NewBalloon(d.mem, d.wire.set)
	d.attach(&b.transport)
	return b
}

func pausedBalloon(t testing.TB, poison uint32) (*Balloon, *ring) {
	d := newDriver(t)
	d.features |= balloonFeaturePoison | balloonFeatureReporting
	b := plugBalloon(d)
	d.initialize(32)
	d.set(regConfig+balloonPoisonOffset, poison)
	return b, d.rings[reportingQueue]
}

func TestBalloonZeroesAndMarksReportedPages(t *testing.T) {
	b, r := pausedBalloon(t, 0)
	first, kept, second := r.room(2*page), r.room(page), r.room(page)
	r.add(first, second)
	equal(t, "changed pages", r.written(), pagesOf(first.gpa, first.gpa+page, second.gpa, r.Used))
	sameBytes(t, "reported pages", r.contents(first, second), make([]byte, 3*page))
	equal(t, "a page in between", r.contents(kept)[0], 0xee)
	equal(t, "completed reports", r.completed(), 1)
	must(t, b.Fault())
}

func TestBalloonMarksNoPageThatWasZeroAlready(t *testing.T) {
	b, r := pausedBalloon(t, 0)
	const unused = ramSize / 2
	used := r.room(page)
	b.Resume()
	r.call(used)
	view := r.mem.Shadow().NewView()
	r.call(used, descriptor{gpa: unused, size: ramSize - unused, flags: descriptorWrite})
	for run := range view.Take().Runs() {
		if run.End()*page > heapBase {
			t.Errorf("the pages %v are marked", run)
		}
	}
}

func TestBalloonKeepsPoisonAlsoInACopy(t *testing.T) {
	b, r := pausedBalloon(t, 0xeeee_eeee)
	poisoned := r.room(page)
	r.add(poisoned)
	child := r.fork()
	copied := plugBalloon(child)
	must(t, copied.Restore(throughJSON(t, b.Save())))
	equal(t, "changed pages", child.written(), pagesOf(r.Used))
	equal(t, "completed reports", child.rings[reportingQueue].completed(), 1)
	equal(t, "the poison", child.get(regConfig+balloonPoisonOffset), 0xeeee_eeee)
}

func TestBalloonAsksForNothingAndTakesNothing(t *testing.T) {
	b, r := pausedBalloon(t, 0)
	b.Resume()
	equal(t, "pages asked for", r.get(regConfig), 0)
	offered := r.room(page)
	for _, i := range []int{inflateQueue, deflateQueue} {
		r.rings[i].call(r.give(le.AppendUint32(nil, uint32(offered.gpa/page))))
	}
	equal(t, "the offered page", r.contents(offered)[0], 0xee)
}

func TestBalloonFinishesAReportThatPausesCutShort(t *testing.T) {
	b, r := pausedBalloon(t, 0)
	parts := make([]descriptor, 32)
	for i := range parts {
		parts[i] = r.room(16 * page)
	}
	r.add(parts...)
	for range 50 {
		b.Resume()
		r.get(regStatus)
		b.Pause()
	}
	b.Resume()
	r.next()
	sameBytes(t, "reported pages", r.contents(parts...), make([]byte, len(parts)*16*page))
}

func TestBalloonRefusesWhatLiesOutsideRAM(t *testing.T) {
	b, r := pausedBalloon(t, 7)
	state := b.Save()
	state.Poison, state.Virtio.Queues[reportingQueue].Used = 8, ramSize
	if b.Restore(state) == nil || b.Save().Poison != 7 {
		t.Error("a state with a ring outside RAM was taken up")
	}
	r.add(descriptor{gpa: ramSize - page, size: 2 * page, flags: descriptorWrite})
	if r.written(); b.Fault() == nil {
		t.Error("a report outside RAM was accepted")
	}
	must(t, b.Restore(BalloonState{}))
	equal(t, "status after the zero state", r.get(regStatus), 0)
}
