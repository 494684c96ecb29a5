package trackertest

import (
	"bytes"
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/dirtylog"
)

const (
	// small and large do not end on a whole word of a bitmap.
	small    = 8192 + 5
	holePage = 3 << 30 / pageSize // the first page of the second slot
	large    = holePage + 1024 + 5
	// burst is more than a dirty ring holds, of the size that KVM's users choose.
	burst = 4200
)

const beforeTheLog = "writes before any harvest"

var cases = []testCase{
	{beforeTheLog, small, func(m *machine) error { return m.writes(span(63, 2), stripe{1000, 40, 67}) }},
	{"first writes", small, func(m *machine) error {
		return m.writes(span(63, 2), stripe{1000, 40, 67}, span(small-1, 1))
	}},
	{"writes after a harvest", small, func(m *machine) error {
		return errors.Join(m.writes(span(100, 80)), m.writes(stripe{100, 40, 2}), m.writes(span(100, 80)))
	}},
	{"no writes", small, noWrites},
	{"each vCPU", small, func(m *machine) error {
		a, b := stripe{100, 20, 2}, stripe{101, 20, 2}
		return errors.Join(
			<-m.start(0, a, m.fresh()), <-m.start(1, b, m.fresh()), m.expect(a, b),
			<-m.start(1, a, m.fresh()), m.expect(a),
		)
	}},
	{"memory above 3 GiB", large, func(m *machine) error {
		return errors.Join(m.writes(span(holePage-3, 70), span(large-1, 1)), m.writes(span(holePage+20, 2), span(large-1, 1)))
	}},
	{"a burst", small, func(m *machine) error { return m.writes(span(100, burst)) }},
	{"replaced mappings", small, replacedMappings},
	{"the VMM's writes", small, hostWrites},
	{"a change that is undone", small, undoneChange},
	{"a running guest", small, runningGuest},
	{"pages that are written at every harvest", small, hotPages},
}

// writes has the guest change the pages, and expects just those.
func (m *machine) writes(stripes ...stripe) (err error) {
	for _, s := range stripes {
		err = errors.Join(err, <-m.start(0, s, m.fresh()))
	}
	return errors.Join(err, m.expect(stripes...))
}

// reads has the guest read the pages, and expects none.
func (m *machine) reads(pages stripe) error { return errors.Join(<-m.start(0, pages, 0), m.expect()) }

func noWrites(m *machine) error {
	// KVM logs a page as soon as it maps it writable, which it does for a read of a
	// page that was once written, whenever it has dropped its own mapping. So only
	// untouched pages are read, and they lie beyond the written ones' huge page.
	written, untouched := span(100, 20), span(4096, 20)
	return errors.Join(m.expect(), m.writes(written), m.expect(), m.reads(untouched), m.writes(untouched))
}

// replacedMappings does what a resume and a balloon do to memory.
func replacedMappings(m *machine) error {
	pages, half := span(100, 40), stripe{100, 20, 2}
	r := dirtylog.Run{First: pages.first, Count: pages.count}
	fd, err := unix.MemfdCreate("layer", unix.MFD_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("memfd_create", err)
	}
	layer := os.NewFile(uintptr(fd), "layer")
	defer layer.Close()
	if _, err := layer.Write(bytes.Repeat([]byte{0xff}, r.Count*pageSize)); err != nil {
		return err
	}
	return errors.Join(
		m.writes(pages),
		m.mem.MapPages(r, layer, 0), m.expect(pages), m.reads(pages), m.writes(half), m.writes(pages), m.expect(),
		m.mem.DiscardPages(r), m.expect(pages), m.writes(half), m.writes(pages), m.expect(),
	)
}

// hostWrites does what a rollback does: it takes its own marks with no harvest.
func hostWrites(m *machine) error {
	pages, byGuest := span(100, 10), span(108, 4)
	fill := func() error {
		defer m.view.Take()
		return m.mem.Write(uint64(pages.first)*pageSize, bytes.Repeat([]byte{byte(m.fresh())}, pages.count*pageSize))
	}
	return errors.Join(
		fill(), m.expect(), m.writes(pages), fill(), m.expect(),
		<-m.start(0, byGuest, m.fresh()), fill(), m.expect(byGuest),
	)
}

// undoneChange is how a copy of a running guest goes wrong, if it is made between
// the second write and the third.
func undoneChange(m *machine) error {
	if m.method.NeedsPause {
		return nil
	}
	pages, value := span(100, 4), m.fresh()
	return errors.Join(
		<-m.start(0, pages, value), m.expect(pages),
		<-m.start(0, pages, m.fresh()), <-m.start(0, pages, value), m.expect(pages),
	)
}

// hotPages is the one case in which a [dirtylog.WritableTracker] may leave pages writable. It must still report each
// write, and may report a page once more after its last.
func hotPages(m *machine) (err error) {
	m.endExact()
	pages := span(100, 80)
	for range 4 {
		err = errors.Join(err, m.writes(pages))
	}
	_, harvestErr := m.take()
	return errors.Join(err, harvestErr, m.expect(), m.writes(span(120, 3)))
}

// runningGuest copies memory as a live snapshot does. Each page is written once in
// a pass, so no later write can make up for one that is missed.
func runningGuest(m *machine) error {
	const first, each, passes = 100, 200, 3
	copied := map[int]uint64{}
	pending := dirtylog.NewSet(m.pages)
	round := func(stopped bool) error {
		dirty, err := m.take()
		if pending.Union(dirty); err != nil || m.method.NeedsPause && !stopped {
			return err
		}
		defer pending.Clear()
		for r := range pending.Runs() {
			for page := r.First; page < r.End() && err == nil; page++ {
				copied[page], err = m.mem.Load64(uint64(page) * pageSize)
			}
		}
		return err
	}
	for range passes {
		value := m.fresh()
		if err := errors.Join(m.whileWriting(first, each, value, func() error { return round(false) }), round(true)); err != nil {
			return err
		}
		written, current := dirtylog.NewSet(m.pages), dirtylog.NewSet(m.pages)
		span(first, each*vcpuCount).addTo(written)
		for page, got := range copied {
			if got == value {
				span(page, 1).addTo(current)
			}
		}
		if err := surplus("missed", written, current); err != nil {
			return err
		}
	}
	return nil
}

// whileWriting repeats do until each vCPU has written its count of pages. They
// write a few at a time, and every few see a call begin.
func (m *machine) whileWriting(first, count int, value uint64, do func() error) (err error) {
	const few = 20
	var writers sync.WaitGroup
	var errs [vcpuCount]error
	calls, written := make(chan struct{}, vcpuCount), make(chan struct{})
	for id := range vcpuCount {
		writers.Go(func() {
			for at := 0; at < count && errs[id] == nil; at += few {
				<-calls
				errs[id] = <-m.start(id, stripe{first + at*vcpuCount + id, few, vcpuCount}, value)
			}
		})
	}
	go func() {
		writers.Wait()
		close(written)
	}()
	for {
		select {
		case <-written:
			return errors.Join(err, errors.Join(errs[:]...))
		case calls <- struct{}{}:
		default:
		}
		if err == nil {
			err = do()
		}
	}
}
