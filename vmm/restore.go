package vmm

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/internal/guestkind"
	"github.com/ramify-vmm/ramify/vmm/internal/machine/cow"
	"github.com/ramify-vmm/ramify/vmm/internal/machine/cpu"
	"github.com/ramify-vmm/ramify/vmm/internal/machine/crng"
)

// ErrUnfit marks the error of a snapshot that does not fit a machine or its host.
var ErrUnfit = errors.New("the snapshot cannot be restored")

// Restore makes the machine go on from s, which must have its shape, and leaves
// it running. An empty machine maps the snapshot's memory, and shares each page
// until it writes it. A machine with a guest is rolled back: only the pages that
// differ are copied.
//
// The guest's clocks go on from the captured instant, its VMGenID changes and
// its vsock connections are reset. A Linux kernel's random generator is reseeded
// before the guest runs, and its boot_id is new. Follow with the agent's Renew to
// give it the right wall clock, a hostname and a machine id.
//
// A snapshot that does not fit is refused and changes nothing. A failure after
// that ends the guest.
func (m *Machine) Restore(ctx context.Context, s *snapshot.Snapshot) error {
	return m.RestoreOnto(ctx, s, nil)
}

// RestoreOnto is [Machine.Restore] for ramify's own worker, which keeps the disk's writes durably.
func (m *Machine) RestoreOnto(ctx context.Context, s *snapshot.Snapshot, overlay *cow.Overlay) (err error) {
	_, done, err := m.begin(ctx)
	if err != nil {
		return err
	}
	defer done(&err)
	r, err := newRestorer(m, s)
	if err != nil {
		return err
	}
	defer r.close()
	r.overlay = overlay
	return r.run(r.restore)
}

// A restorer has the steps of a restore. They need the machine's lock.
type restorer struct {
	machine  *Machine
	snapshot *snapshot.Snapshot
	state    *machineState
	overlay  *cow.Overlay
	protect  dirtylog.Protection
	stale    *dirtylog.Set // empty between restores
	repeated bool          // it has restored before, and has held the machine's lock since
}

func newRestorer(m *Machine, s *snapshot.Snapshot) (r *restorer, err error) {
	r = &restorer{machine: m, snapshot: s.Clone(), stale: dirtylog.NewSet(m.pages())}
	if r.state, err = r.check(r.snapshot); err != nil {
		r.close()
		return nil, fmt.Errorf("%w: %w", ErrUnfit, err)
	}
	return r, nil
}

func (r *restorer) close() { _ = r.snapshot.Close() } // it cannot fail

// run stops the machine for restore, and leaves it running.
func (r *restorer) run(restore func() error) error {
	r.machine.board.pause()
	if err := r.tryCPUs(r.state.cpus); err != nil {
		return err
	}
	return r.machine.proceed("restoring the snapshot", restore)
}

func (r *restorer) check(s *snapshot.Snapshot) (*machineState, error) {
	m := r.machine
	if err := s.Err(); err != nil {
		return nil, err
	}
	info := s.Info()
	kind := guestkind.Of(info.Workload)
	if info.DiskOnly {
		return nil, errors.New("it has only a disk, which a new machine can boot")
	}
	if info.MemoryBytes != m.config.Memory {
		return nil, fmt.Errorf("it has %d MiB of memory and the machine %d MiB", info.MemoryBytes>>20, m.config.Memory>>20)
	}
	state, err := m.decoded.of(s.State())
	if err != nil {
		return nil, err
	}
	if m.base != nil {
		switch {
		case info.DiskBytes != m.disk.Size():
			return nil, fmt.Errorf("it has a disk of %d MiB and the machine one of %d MiB", info.DiskBytes>>20, m.disk.Size()>>20)
		case kind != m.kind:
			return nil, errors.New("it holds another kind of guest than the machine; resume it as a new machine")
		case kind == guestkind.Linux && cpu.ShadowPaging():
			return nil, errors.New("this host's KVM has nested paging turned off, and would keep the guest's old page tables; resume it as a new machine")
		}
	}
	return state, errors.Join(m.cpus.Check(state.cpus, kind == guestkind.Linux), m.board.check(&state.board))
}

// tryCPUs lets KVM itself judge the state that a guest is to be rolled back to, before its
// memory and disk are touched. The devices are paused. If KVM takes the state the vCPUs
// stay stopped, and the restore must follow; if not, the guest goes on as it was.
func (r *restorer) tryCPUs(s *cpu.State) error {
	m := r.machine
	if m.base == nil || m.cpus.HasLoaded(s) {
		return nil
	}
	var rejected error
	if _, err := m.stop(func() (hold bool, err error) {
		rejected, err = m.cpus.Try(s)
		return rejected == nil || err != nil || m.frozen != nil, err
	}); err != nil {
		m.end(Dead, fmt.Sprintf("putting the vCPUs' state back failed: %v", err))
		return err
	}
	if rejected == nil {
		return nil
	}
	if m.frozen == nil {
		m.board.resume()
	}
	return fmt.Errorf("%w: this host's KVM refuses its state (%w); resume it on a host like the first", ErrUnfit, rejected)
}

// restore runs with the vCPUs and the devices stopped.
func (r *restorer) restore() error {
	m, s, state := r.machine, r.snapshot, r.state
	if err := m.mem.As("rollback").Alone(func(mem *dirtylog.Memory) error { return r.restoreMemory(mem, s) }); err != nil {
		return err
	}
	if !r.repeated {
		m.setBase(s.Clone())
		m.workload = s.Info().Workload
		m.kind = guestkind.Of(m.workload)
		m.modules.set(s.Modules())
	}
	// A new disk takes several bitmaps of its size, which a loop's next run needs only if the last has written.
	if !r.repeated || m.dirtyDisk.Count() > 0 {
		m.dirtyDisk = m.disk.Reset(s, r.overlay)
	}
	r.repeated = true
	if err := m.cpus.Load(state.cpus); err != nil {
		return err
	}
	// Interrupts come after the controllers, whose saved state would erase them.
	if err := errors.Join(m.board.restore(&state.board), m.board.genID.Renew()); err != nil {
		return err
	}
	if m.kind == guestkind.Linux {
		m.board.generator = crng.Reseed(m.mem.As("genid"), state.cpus.Kernel(), state.board.generator)
	}
	m.placeVCPUs()
	m.board.genID.Notify()
	return errors.Join(m.cpus.LoadTime(&state.cpus.Time), m.cpus.NotePause())
}

func (r *restorer) restoreMemory(mem *dirtylog.Memory, s *snapshot.Snapshot) error {
	m := r.machine
	if m.base != nil {
		_ = mem.Shadow().HarvestAnd(r.protect) // after a failure every page is dirty, and is copied
	}
	stale := r.stale
	defer stale.Clear()
	m.dirtyMemory.TakeInto(stale)
	if m.base == nil {
		avoidHugePages(mem)
		if err := s.MapMemory(mem); err != nil {
			return err
		}
	} else if m.base.Info().ID != s.Info().ID {
		changed, _, err := snapshot.Diff(m.base, s)
		if err != nil {
			return err
		}
		addRanges(stale, changed)
	}
	if err := s.CopyMemory(mem, stale); err != nil {
		return err
	}
	// Those were writes like any other, but they made memory equal to the new base.
	m.dirtyMemory.TakeInto(stale)
	return nil
}

func addRanges(set *dirtylog.Set, ranges []snapshot.Range) {
	for _, r := range ranges {
		set.Add(dirtylog.Run{First: int(r.Offset / dirtylog.PageSize), Count: int(r.Length / dirtylog.PageSize)})
	}
}

// Branch returns a running copy of the machine, which goes on undisturbed. A
// Linux child has responded by then, and has its own identity.
func (m *Machine) Branch(ctx context.Context) (*Machine, error) {
	child, err := New(m.config)
	if err != nil {
		return nil, err
	}
	s, _, err := m.Snapshot(ctx, SnapshotOptions{})
	if err == nil {
		defer s.Close()
		err = child.Restore(ctx, s)
	}
	if err == nil && child.kind == guestkind.Linux {
		err = child.Agent().Renew(ctx, "branch-"+strings.ToLower(rand.Text()[:12]))
	}
	if err != nil {
		return nil, errors.Join(err, child.Close())
	}
	return child, nil
}

// Latest returns the snapshot that the machine last took or was restored from,
// which its next one will build on. It is nil if there is none.
func (m *Machine) Latest(ctx context.Context) (s *snapshot.Snapshot, err error) {
	_, done, err := m.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer done(&err)
	if m.base == nil || m.base.Info().ID == "" {
		return nil, nil
	}
	return m.base.Clone(), nil
}

// Rebase swaps the machine's latest snapshot for s, if that is the same snapshot
// in other files. It lets layers leave RAM that another process has stored.
func (m *Machine) Rebase(ctx context.Context, s *snapshot.Snapshot) (err error) {
	_, done, err := m.begin(ctx)
	if err != nil {
		return err
	}
	defer done(&err)
	if err := s.Err(); err != nil {
		return err
	}
	if m.base != nil && m.base.Info().ID == s.Info().ID {
		m.rebase(s)
	}
	return nil
}

func (m *Machine) rebase(s *snapshot.Snapshot) {
	m.setBase(s.Clone())
	m.disk.Rebase(s)
	m.modules.set(s.Modules())
}
