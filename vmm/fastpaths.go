package vmm

import (
	"fmt"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/devices"
	"github.com/ramify-vmm/ramify/kvm"
)

const (
	// busyAfter is the number of notifications after which a device gets its fast paths. Each waits for a grace
	// period, which a child that runs one command would not earn back.
	busyAfter = 64
	// firstMirrorSlot is the first of KVM's memory slots after those of RAM.
	firstMirrorSlot = 2
)

// fastPaths spare a guest most of the three exits to user space that each request to a busy device costs. Its registers
// are read from a read-only page, and its notifications go to an ioeventfd. A snapshot needs to know of neither:
// the device keeps the page current, and looks at all of its queues when it resumes.
type fastPaths struct {
	vm            *kvm.VM
	notifications []atomic.Int64 // by slot
	mirrors       []byte         // a page for each slot
}

func newFastPaths(vm *kvm.VM) (*fastPaths, error) {
	mirrors, err := unix.Mmap(-1, 0, len(slots)*windowSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, fmt.Errorf("reserving pages for the devices' registers: %w", err)
	}
	return &fastPaths{vm, make([]atomic.Int64, len(slots)), mirrors}, nil
}

// close comes after the devices and the vCPUs have ended.
func (f *fastPaths) close() error { return unix.Munmap(f.mirrors) }

// count notes an access to a device's window. Where KVM refuses a fast path, the guest goes on with exits.
func (f *fastPaths) count(slot int, addr uint64, d virtioDevice) {
	if f == nil || addr%windowSize != devices.NotifyOffset || f.notifications[slot].Add(1) != busyAfter {
		return
	}
	window, page := addr-devices.NotifyOffset, f.mirrors[slot*windowSize:][:windowSize]
	d.Mirror(page)
	_ = f.vm.SetReadOnlyMemory(uint32(firstMirrorSlot+slot), window, page)
	if !slots[slot].ioEventFD {
		return
	}
	if event, err := f.vm.IOEventFD(addr); err == nil {
		d.UseEventFD(event)
	}
	if !virtioResources(slot).Edge {
		return
	}
	// Nobody need hear of an acknowledgement, and KVM keeps the eventfd.
	if event, err := f.vm.IOEventFD(window + devices.AcknowledgeOffset); err == nil {
		_ = event.Close()
	}
}
