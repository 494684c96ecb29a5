package vmm

import (
	"sync/atomic"

	"github.com/ramify-vmm/ramify/devices"
	"github.com/ramify-vmm/ramify/kvm"
)

// busyAfter is the number of notifications after which a device gets an ioeventfd. One costs a thread and a grace
// period, which a child that runs one command would not earn back.
const busyAfter = 64

// ioEventFDs moves the notifications of busy devices into the kernel. A snapshot needs to know nothing of that,
// since a device that resumes looks at all of its queues.
type ioEventFDs struct {
	vm            *kvm.VM
	notifications []atomic.Int64 // by slot
}

// count notes an access to a device's window. If it fails to make an ioeventfd, the guest goes on with exits.
func (e *ioEventFDs) count(slot int, addr uint64, d virtioDevice) {
	if e == nil || addr%windowSize != devices.NotifyOffset || !slots[slot].ioEventFD || e.notifications[slot].Add(1) != busyAfter {
		return
	}
	if f, err := e.vm.IOEventFD(addr); err == nil {
		d.UseEventFD(f)
	}
}
