package vmm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/kvm"
	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/internal/guestkind"
	"github.com/ramify-vmm/ramify/vmm/internal/machine/cow"
	"github.com/ramify-vmm/ramify/vmm/internal/machine/cpu"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

// A Machine is one virtual machine. It is safe for concurrent use; calls that
// stop the guest run one at a time.
type Machine struct {
	config   Config
	vm       *kvm.VM
	mem      *dirtylog.Memory
	cpus     *cpu.Group
	disk     *cow.Disk
	modules  moduleDisk
	board    *board
	gate     *gate
	affinity *bootAffinity

	watchers watcherSet

	life    context.Context // ends with the guest; its cause is an *End
	finish  context.CancelCauseFunc
	threads sync.WaitGroup
	undo    []func() error // what Close does, last first
	close   func() error
	closed  atomic.Bool

	mu syncutil.Mutex // guards the fields below
	// base is the latest snapshot that was taken or restored, and nil while the
	// machine is empty. Memory and disk differ from it in the dirty pages alone.
	base        *snapshot.Snapshot
	dirtyMemory *dirtylog.View
	dirtyDisk   *dirtylog.View
	workload    string
	kind        guestkind.Kind
	decoded     lastDecoded
	frozen      *cpu.Time // where the clocks stand while the machine is paused
}

// New makes an empty machine. That is the slow part of starting a guest, and
// can be done ahead of need.
func New(config Config) (*Machine, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, err
	}
	m := &Machine{config: config, mu: syncutil.NewMutex()}
	m.life, m.finish = context.WithCancelCause(context.Background())
	m.close = sync.OnceValue(m.teardown)
	if err := m.build(); err != nil {
		return nil, errors.Join(fmt.Errorf("making a machine: %w", err), m.Close())
	}
	return m, nil
}

func (m *Machine) build() (err error) {
	system := m.config.KVM
	if system == nil {
		if system, err = kvm.Open(); err != nil {
			return err
		}
		m.undo = append(m.undo, system.Close)
	}
	if m.mem, err = dirtylog.NewMemory(m.config.Memory); err != nil {
		return err
	}
	m.undo = append(m.undo, m.mem.Close)
	m.dirtyMemory = m.mem.Shadow().NewView()
	if m.vm, err = system.CreateVM(); err != nil {
		return err
	}
	m.undo = append(m.undo, m.vm.Close)
	// Slots first: after the interrupt controllers, newer kernels make a slot
	// wait out a slow grace period.
	detach, err := m.mem.Attach(m.vm, m.config.Tracker)
	if err != nil {
		return err
	}
	m.undo = append(m.undo, detach)
	if m.cpus, err = cpu.New(system, m.vm, m.config.CPUs); err != nil {
		return err
	}
	m.disk = cow.New(m.config.TempFile)
	m.undo = append(m.undo, m.cpus.Close, m.disk.Close)
	var fast *fastPaths
	if m.config.FastPaths {
		if fast, err = newFastPaths(m.vm); err != nil {
			return err
		}
		m.undo = append(m.undo, fast.close)
	}
	m.board = newBoard(wiring{mem: m.mem, disk: m.disk, modules: &m.modules, retry: m.config.retry, link: m.config.newLink()}, m.line, func() { m.affinity.set(false) }, m.config.Devices)
	m.board.fastPaths = fast
	m.startThreads()
	codecsWarm.Do(func() { warmUpCodecs(m.cpus) })
	return nil
}

// Close stops the guest at once and releases everything. Snapshots of the
// machine and its branches are unharmed.
func (m *Machine) Close() error { return m.close() }

const closedReason = "the machine was closed"

func (m *Machine) teardown() (err error) {
	m.closed.Store(true)
	m.end(Closed, closedReason)
	m.threads.Wait()
	_ = m.mu.Lock(context.Background()) // it cannot fail, and is never unlocked
	m.watchers.close()
	m.affinity.set(false) // the threads go back to the runtime
	m.setBase(nil)
	m.modules.set(nil)
	for _, undo := range slices.Backward(m.undo) {
		err = errors.Join(err, undo())
	}
	return err
}

// begin locks the machine. The context that it returns also ends with
// the guest, and done turns the resulting error into the guest's end.
func (m *Machine) begin(ctx context.Context) (_ context.Context, done func(*error), _ error) {
	if err := errors.Join(context.Cause(m.life), ctx.Err()); err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(m.life, cancel)
	finish := func(err *error) {
		if errors.Is(*err, context.Canceled) && m.life.Err() != nil {
			*err = context.Cause(m.life)
		}
		stop()
		cancel()
	}
	if m.mu.Lock(ctx) != nil {
		err := ctx.Err()
		finish(&err)
		return nil, nil, err
	}
	return ctx, func(err *error) {
		finish(err)
		m.mu.Unlock()
	}, nil
}

var errEmpty = errors.New("the machine is empty: boot it or restore a snapshot first")

// setBase takes over base.
func (m *Machine) setBase(base *snapshot.Snapshot) {
	if m.base != nil {
		_ = m.base.Close() // it cannot fail
	}
	m.base = base
}

// Memory returns the guest's RAM. Writes through it are part of the next snapshot.
func (m *Machine) Memory() *dirtylog.Memory { return m.mem }

func (m *Machine) pages() int { return int(m.config.Memory / dirtylog.PageSize) }

// Devices returns the custom devices that [Config.Devices] made for this machine.
func (m *Machine) Devices() []Device { return slices.Clone(m.board.custom) }

// Console writes the end of what this machine's guest has printed on its serial
// port. With follow it goes on until the guest or ctx ends.
func (m *Machine) Console(ctx context.Context, w io.Writer, follow bool) error {
	if m.closed.Load() {
		return errors.New(closedReason)
	}
	if follow {
		return m.board.console.Follow(ctx, 0, w)
	}
	_, err := w.Write(m.board.console.Bytes())
	return err
}
