package dirtylog

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/ramify-vmm/ramify/kvm"
)

// A Method is a way to track a guest's writes. Package trackertest checks one.
type Method struct {
	Name string
	// Start makes the tracker of a machine that has no slot and no vCPU yet, or
	// says what the host lacks. A tracker that is an [io.Closer] is closed before
	// the machine. Its methods are called one at a time, from any thread.
	Start func(Target) (Tracker, error)
	// KVMLogs turns on KVM's dirty logging for every slot.
	KVMLogs bool
	// DefersLog puts that off until the first harvest, and so lets the guest have huge pages meanwhile. That harvest
	// reports each page that has memory of its own, unless it is still zero.
	DefersLog bool
	// NeedsPause says that the tracker misses a page that is changed and changed
	// back between two harvests. A copy made in between would stay wrong, so pages
	// are then copied only while the guest stands still.
	NeedsPause bool
}

// A Target is the machine that a tracker watches.
type Target struct {
	VM *kvm.VM
	// RAM is the guest's memory, with page n at n*PageSize. A tracker must not
	// write it. Any part of it may be mapped anew during a write by the VMM.
	RAM []byte
	// Slots has the pages of each KVM slot, by its number. Each starts at a
	// multiple of 64.
	Slots []Run
}

func (t Target) all() Run { return Run{Count: len(t.RAM) / PageSize} }

// Methods returns the built-in methods. The first is the default.
func Methods() []Method {
	return []Method{Bitmap(), Manual(), Adaptive(), Ring(), Userfaultfd(), Compare()}
}

// MethodNamed returns the built-in method of that name, or the default for "".
func MethodNamed(name string) (Method, error) {
	wanted := strings.ToLower(strings.TrimSpace(name))
	if wanted == "userfaultfd" {
		return Userfaultfd(), nil
	}
	var names []string
	for _, method := range Methods() {
		if wanted == "" || wanted == method.Name {
			return method, nil
		}
		names = append(names, method.Name)
	}
	return Method{}, fmt.Errorf("there is no tracker %.40q: choose one of %s", name, strings.Join(names, ", "))
}

// Probe returns nil if this host has what the method needs, and otherwise the
// reason. It runs no guest.
func (method Method) Probe(system *kvm.System) error {
	mem, err := NewMemory(PageSize)
	if err != nil {
		return err
	}
	defer mem.Close()
	vm, err := system.CreateVM()
	if err != nil {
		return err
	}
	defer vm.Close()
	detach, err := mem.Attach(vm, method)
	if err != nil {
		return err
	}
	return errors.Join(mem.shadow.Harvest(), detach())
}

// Attach makes m the RAM of vm, with one slot for each region, and has the
// shadow track the guest's writes by method. The slots never move, because that
// would drop KVM's log. vm must have no vCPU yet, and m no other user. Call
// detach, then close vm, then m.
func (m *Memory) Attach(vm *kvm.VM, method Method) (detach func() error, err error) {
	if method.Start == nil {
		return nil, fmt.Errorf("the tracker %q has no Start function", method.Name)
	}
	if m.ram == nil {
		return nil, errDetached
	}
	target, first := Target{VM: vm, RAM: m.ram}, 0
	for _, region := range m.Regions() {
		slot := Run{first, int(region.Size / PageSize)}
		target.Slots, first = append(target.Slots, slot), slot.End()
	}
	tracker, err := method.Start(target)
	if err != nil {
		return nil, fmt.Errorf("the tracker %q cannot run on this host: %w", method.Name, err)
	}
	if wide, ok := tracker.(MappingTracker); ok {
		m.filter = newHostWriteFilter(m, wide)
		tracker = m.filter
	}
	detach = func() error {
		m.shadow.Track(detached{})
		return errors.Join(m.shadow.deferred.close(), closeTracker(tracker))
	}
	setSlots := func(logged bool) (err error) {
		for slot, region := range m.Regions() {
			err = errors.Join(err, vm.SetMemory(uint32(slot), region.Addr, pagesOf(target.RAM, target.Slots[slot]), logged))
		}
		return err
	}
	if method.KVMLogs && method.DefersLog {
		// A process that cannot read its page map logs from the start.
		if pagemap, err := os.Open(pagemapPath); err == nil {
			m.shadow.deferred = &deferredLog{mem: m, pagemap: pagemap, enable: func() error { return setSlots(true) }}
		}
	}
	if err := setSlots(method.KVMLogs && m.shadow.deferred == nil); err != nil {
		return nil, errors.Join(fmt.Errorf("giving the machine its memory: %w", err), detach())
	}
	m.shadow.Track(tracker)
	return detach, nil
}

func pagesOf(ram []byte, r Run) []byte { return ram[r.First*PageSize : r.End()*PageSize] }

func closeTracker(t Tracker) error {
	if closer, ok := t.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}

var errDetached = errors.New("the machine is closed")

// detached takes the place of a tracker that was closed.
type detached struct{}

func (detached) Harvest(*Set) error    { return errDetached }
func (detached) Sweep(Run, *Set) error { return errDetached }
