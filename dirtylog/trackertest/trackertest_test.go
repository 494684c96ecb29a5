package trackertest

import (
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/kvm"
	"github.com/ramify-vmm/ramify/tests/oldlinux"
)

func openKVM(t *testing.T) *kvm.System {
	t.Helper()
	system, err := kvm.Open()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = system.Close() })
	return system
}

func TestBuiltInTrackersConform(t *testing.T) {
	for _, method := range dirtylog.Methods() {
		t.Run(method.Name, func(t *testing.T) {
			t.Parallel()
			err := Check(t.Context(), method)
			if oldlinux.Lacks(oldlinux.Running(), method.Name) {
				if err == nil || !strings.Contains(err.Error(), oldlinux.ErrorText) {
					t.Errorf("on Linux %s it gave %v, want an error", oldlinux.Running(), err)
				}
			} else if err != nil {
				t.Error(err)
			}
		})
	}
}

type harvest func(dirty *dirtylog.Set) error

// A faultyTracker has a harvest of its own, and no Sweep.
type faultyTracker struct {
	harvest
	sound dirtylog.Tracker
}

func (h harvest) Harvest(dirty *dirtylog.Set) error { return h(dirty) }

func (s faultyTracker) Close() error {
	if closer, ok := s.sound.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}

func spoil(method dirtylog.Method, wrap func(t dirtylog.Target, sound dirtylog.Tracker) harvest) dirtylog.Method {
	start := method.Start
	method.Start = func(t dirtylog.Target) (dirtylog.Tracker, error) {
		sound, err := start(t)
		if err != nil {
			return nil, err
		}
		return faultyTracker{wrap(t, sound), sound}, nil
	}
	return method
}

func setFor(t dirtylog.Target) *dirtylog.Set { return dirtylog.NewSet(len(t.RAM) / pageSize) }

// filter reports each page of the bitmap as the page that to gives, or not at all for -1.
func filter(to func(page int) int) dirtylog.Method {
	return spoil(dirtylog.Bitmap(), func(t dirtylog.Target, sound dirtylog.Tracker) harvest {
		return func(dirty *dirtylog.Set) error {
			found := setFor(t)
			err := sound.Harvest(found)
			for r := range found.Runs() {
				for page := r.First; page < r.End(); page++ {
					span(to(page), 1).addTo(dirty)
				}
			}
			return err
		}
	})
}

func keepIf(keep func(page int) bool) dirtylog.Method {
	return filter(func(page int) int {
		if keep(page) {
			return page
		}
		return -1
	})
}

// unmapped forgets the pages that the VMM has changed, as a userfaultfd does
// whose mapping was replaced.
type unmapped struct {
	dirtylog.Tracker
	forgotten []dirtylog.Run
}

func (u *unmapped) Sweep(r dirtylog.Run, _ *dirtylog.Set) error {
	u.forgotten = append(u.forgotten, r)
	return nil
}

func (u *unmapped) Harvest(dirty *dirtylog.Set) error {
	err := u.Tracker.Harvest(dirty)
	for _, r := range u.forgotten {
		dirty.Remove(r)
	}
	return err
}

func TestWrongTrackersFail(t *testing.T) {
	seen, armed, taken := map[int]int{}, map[int]int{}, 0
	unaware := dirtylog.Compare()
	unaware.NeedsPause = false
	wrongs := []struct {
		fault, caughtBy, as string
		method              dirtylog.Method
	}{
		{"skips pages that were never touched", "first writes", "missed", keepIf(func(page int) bool { seen[page]++; return seen[page] > 1 })},
		{"drops the last word of the bitmap", "first writes", "missed", keepIf(func(page int) bool { return page < small/64*64 })},
		{"never protects a page again", "writes after a harvest", "missed", keepIf(func(page int) bool { armed[page]++; return armed[page] == 1 })},
		{"counts a slot's pages from zero", "memory above 3 GiB", "missed", filter(func(page int) int { return page % holePage })},
		{"has a buffer that overflows", "a burst", "missed", keepIf(func(int) bool { taken++; return taken <= 4096 })},
		{"compares contents of a running guest", "a change that is undone", "missed", unaware},
		{"takes the VMM's writes for the guest's", "the VMM's writes", "falsely dirty",
			spoil(dirtylog.Userfaultfd(), func(_ dirtylog.Target, sound dirtylog.Tracker) harvest { return sound.Harvest })},
		{"never clears its log", "no writes", "falsely dirty", spoil(dirtylog.Bitmap(), func(t dirtylog.Target, sound dirtylog.Tracker) harvest {
			ever := setFor(t)
			return func(dirty *dirtylog.Set) error {
				defer dirty.Union(ever)
				return sound.Harvest(ever)
			}
		})},
		{"clears its log after the copy", "writes after a harvest", "missed", spoil(dirtylog.Manual(), func(t dirtylog.Target, _ dirtylog.Tracker) harvest {
			bitmap := make([]uint64, (t.Slots[0].Count+63)/64)
			return func(dirty *dirtylog.Set) error {
				if err := t.VM.ClearDirtyLog(0, 0, bitmap); err != nil {
					return err
				}
				err := t.VM.DirtyLog(0, bitmap)
				for page := range t.Slots[0].Count {
					span(page, int(bitmap[page/64]>>(page%64)&1)).addTo(dirty)
				}
				return err
			}
		})},
		{"clears more than it has read", "a running guest", "missed", spoil(dirtylog.Bitmap(), func(t dirtylog.Target, sound dirtylog.Tracker) harvest {
			return func(dirty *dirtylog.Set) error {
				if err := sound.Harvest(dirty); err != nil {
					return err
				}
				time.Sleep(time.Millisecond) // the fault's window, widened
				return sound.Harvest(setFor(t))
			}
		})},
		{"reads one vCPU's ring", "each vCPU", "missed", spoil(dirtylog.Ring(), func(t dirtylog.Target, _ dirtylog.Tracker) harvest {
			return func(dirty *dirtylog.Set) error {
				ring := t.VM.DirtyRings()[0]
				for _, page, ok := ring.Take(); ok; _, page, ok = ring.Take() {
					span(page, 1).addTo(dirty)
				}
				_, err := t.VM.ResetDirtyRings()
				return err
			}
		})},
		{"loses sight of a new mapping", "replaced mappings", "missed", dirtylog.Method{KVMLogs: true, Start: func(t dirtylog.Target) (dirtylog.Tracker, error) {
			sound, err := dirtylog.Bitmap().Start(t)
			return &unmapped{Tracker: sound}, err
		}}},
	}
	system := openKVM(t)
	for _, wrong := range wrongs {
		t.Run(wrong.fault, func(t *testing.T) {
			c := cases[slices.IndexFunc(cases, func(c testCase) bool { return c.name == wrong.caughtBy })]
			want := "pages are " + wrong.as
			if oldlinux.Lacks(oldlinux.Running(), wrong.method.Name) {
				want = oldlinux.ErrorText
			}
			if err := c.check(t.Context(), system, wrong.method); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("the case %q gave %v, want an error with %q", c.name, err, want)
			}
		})
	}
}

func TestTrackerThatTheHostLacksIsRefused(t *testing.T) {
	// KVM refuses the ring once a machine has a vCPU, as an old one does at any time.
	late := dirtylog.Ring()
	late.Start = func(target dirtylog.Target) (dirtylog.Tracker, error) {
		vcpu, err := target.VM.CreateVCPU(0)
		if err != nil {
			return nil, err
		}
		defer vcpu.Close()
		return dirtylog.Ring().Start(target)
	}
	const want = `the tracker "ring" cannot run on this host: it needs KVM's dirty ring, of Linux 5.11 or later`
	if err := Check(t.Context(), late); err == nil || !strings.HasPrefix(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestChecksummingADamagedLayerIsAnErrorNotACrash(t *testing.T) {
	layer, err := os.CreateTemp(t.TempDir(), "")
	if err != nil {
		t.Fatal(err)
	}
	defer layer.Close()
	err = testCase{"a truncated layer", small, func(m *machine) error {
		m.endExact()
		page := span(100, 1)
		if err := errors.Join(
			layer.Truncate(pageSize), m.mem.MapPages(dirtylog.Run{First: page.first, Count: 1}, layer, 0),
			m.writes(page), <-m.start(0, page, m.fresh()), layer.Truncate(0),
		); err != nil {
			return err
		}
		return m.mem.Shadow().Harvest()
	}}.check(t.Context(), openKVM(t), dirtylog.Adaptive())
	if err == nil || !strings.Contains(err.Error(), "offset 0x64000 cannot be read") {
		t.Errorf("the harvest gave %v", err)
	}
}
