package vmm

import (
	"github.com/ramify-vmm/ramify/devices"
	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/guest/wire"
)

// The slots that the machine itself refers to.
const (
	vsockSlot = iota
	entropySlot
	blockSlot
	netSlot
	balloonSlot
	fsSlot
	modulesSlot
)

// slots is the table of virtio devices. A device's index gives its window and its interrupt
// line, and stored guests know both, so add new devices at the end. One that is newer than a
// snapshot is restored from the zero value of its state, which it must accept.
var slots = []slot{
	vsockSlot:   newSlot("vsock", func(w wiring) *devices.Vsock { return devices.NewVsock(w.mem, w.line, w.guestDialed) }),
	entropySlot: newSlot("entropy", func(w wiring) *devices.Entropy { return devices.NewEntropy(w.mem, w.line) }),
	blockSlot: newSlot("block", func(w wiring) *devices.Block { return devices.NewBlock(w.mem, w.line, w.disk).RetryWith(w.retry) }).
		onlyIf(func(m *Machine) bool { return m.disk.Size() > 0 }).withIOEventFD(),
	netSlot: newSlot("net", func(w wiring) *devices.Net { return devices.NewNet(w.mem, w.line, w.link) }).
		onlyIf(func(m *Machine) bool { return m.config.Network != nil }),
	balloonSlot: newSlot("balloon", func(w wiring) *devices.Balloon { return devices.NewBalloon(w.mem, w.line) }),
	fsSlot: newSlot("fs", func(w wiring) *devices.FS { return devices.NewFS(w.mem, w.line, wire.FoldersTag) }).
		onlyIf(func(m *Machine) bool { return m.config.Folders }).withIOEventFD(),
	modulesSlot: newSlot("modules", func(w wiring) *devices.Block {
		return devices.NewReadOnlyBlock(w.mem, w.line, "modules", w.modules).RetryWith(w.retry)
	}).
		onlyIf(func(m *Machine) bool { return m.modules.Size() > 0 }),
}

// wiring is what a device can be connected to.
type wiring struct {
	mem  *dirtylog.Memory
	line devices.Line

	disk        devices.Disk
	modules     devices.ReadOnlyDisk
	retry       func(error) (wait func())
	link        Link
	guestDialed func(port uint32)
}

// A slot describes one virtio device. Its states are pointers from newState, so that saving
// one inside the pause allocates no interface value.
type slot struct {
	name     string // its key in the saved state, and its writer in a trace
	create   func(wiring) virtioDevice
	newState func() any
	save     func(d virtioDevice, state any)
	restore  func(d virtioDevice, state any) error
	// visible, if set, says whether a booting guest is told of the device.
	visible func(*Machine) bool
	// ioEventFD is for a device whose worker does a request by itself. One that hands it to another goroutine gains nothing.
	ioEventFD bool
}

func newSlot[S any, D interface {
	devices.Device[S]
	virtioDevice
}](name string, create func(wiring) D) slot {
	return slot{
		name:     name,
		create:   func(w wiring) virtioDevice { return create(w) },
		newState: func() any { return new(S) },
		save:     func(d virtioDevice, state any) { *state.(*S) = d.(D).Save() },
		restore:  func(d virtioDevice, state any) error { return d.(D).Restore(*state.(*S)) },
	}
}

func (s slot) onlyIf(visible func(*Machine) bool) slot {
	s.visible = visible
	return s
}

func (s slot) withIOEventFD() slot {
	s.ioEventFD = true
	return s
}
