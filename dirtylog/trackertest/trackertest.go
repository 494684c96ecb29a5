// Package trackertest checks a way of tracking dirty pages against a real guest,
// as testing/fstest checks a file system. It needs a /dev/kvm that runs ring 3.
//
//	func TestMine(t *testing.T) {
//		if err := trackertest.Check(t.Context(), mine); err != nil {
//			t.Fatal(err)
//		}
//	}
package trackertest

import (
	"context"
	"errors"
	"fmt"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/kvm"
)

// Check runs every case, each in a new machine with two vCPUs. The error has a
// line for each case that failed, with the pages that were missed or falsely dirty.
func Check(ctx context.Context, method dirtylog.Method) error {
	system, err := kvm.Open()
	if err != nil {
		return err
	}
	defer system.Close()
	if err := method.Probe(system); err != nil {
		return err
	}
	for _, c := range cases {
		err = errors.Join(err, c.check(ctx, system, method))
	}
	return err
}

// A testCase is one thing that a tracker must get right.
type testCase struct {
	name  string
	pages int // of memory
	run   func(*machine) error
}

func (c testCase) check(ctx context.Context, system *kvm.System, method dirtylog.Method) error {
	m := &machine{method: method, pages: c.pages}
	err := m.build(ctx, system)
	if err == nil {
		m.endExact = m.mem.Shadow().KeepExact()
		// A deferred log is started, so that it is the tracker that a case tries.
		if c.name != beforeTheLog {
			_, err = m.take()
		}
		err = errors.Join(err, c.run(m))
	}
	if err = errors.Join(err, m.close()); err != nil {
		return fmt.Errorf("%s: %w", c.name, err)
	}
	return nil
}

// take harvests, and returns what is dirty beyond the guest's own pages.
func (m *machine) take() (*dirtylog.Set, error) {
	err := m.mem.Shadow().Harvest()
	dirty := m.view.Take()
	dirty.Remove(dirtylog.Run{Count: ownPages})
	return dirty, err
}

// expect harvests, and checks that just these pages are dirty.
func (m *machine) expect(stripes ...stripe) error {
	dirty, err := m.take()
	if err != nil {
		return err
	}
	written := dirtylog.NewSet(m.pages)
	for _, s := range stripes {
		s.addTo(written)
	}
	if err := surplus("missed", written, dirty); err != nil {
		return err
	}
	return surplus("falsely dirty", dirty, written)
}

// surplus describes the pages of a that b lacks.
func surplus(are string, a, b *dirtylog.Set) error {
	count, first := 0, 0
	for r := range a.Runs() {
		for page := r.First; page < r.End(); page++ {
			if b.Has(page) {
				continue
			}
			if count++; count == 1 {
				first = page
			}
		}
	}
	if count == 0 {
		return nil
	}
	return fmt.Errorf("%d of %d pages are %s, from page %d on", count, a.Count(), are, first)
}
