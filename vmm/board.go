package vmm

import (
	"context"
	"fmt"
	"os"

	"github.com/ramify-vmm/ramify/devices"
	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/vmm/internal/machine/acpi"
	"github.com/ramify-vmm/ramify/vmm/internal/machine/crng"
)

// The board's layout. Stored guests know it, so it can only be added to.
const (
	acpiAddr   = 0xe_0000
	genIDAddr  = 0xf_f000
	serialPort = 0x3f8
	virtioBase = 0xd000_0000
	windowSize = 0x1000

	// KVM also routes lines below 16 to the PIC. Until a guest programs that, they arrive as vectors
	// from 0 up, which are exceptions. So they suit only a device that waits for its driver.
	serialGSI = 16
	genIDGSI  = 17
	// The virtio devices go from virtioGSI to the last line of KVM's IOAPIC, and then downwards from 15.
	virtioGSI, lastGSI = 18, 23
)

const consoleBytes = 256 << 10

// device is the part of [devices.Device] that does not depend on the state's type.
type device interface {
	Read(offset uint64, p []byte)
	Write(offset uint64, p []byte)
	Pause()
	Resume()
	Close()
}

type virtioDevice interface {
	device
	NotifyFault(chan<- error)
	UseEventFD(*os.File)
	Mirror(page []byte)
}

// A board is the devices of a machine, and the routes to them.
type board struct {
	console   *devices.Console
	serial    *devices.Serial
	genID     *devices.GenID
	virtio    []virtioDevice // by slot
	fastPaths *fastPaths     // may be nil
	// These are also in virtio.
	vsock   *devices.Vsock
	block   *devices.Block
	balloon *devices.Balloon
	fs      *devices.FS

	custom []Device
	faults chan error // has room for one of each virtio device

	announced latch // the agent is listening
	// generator is where the kernel's generator was last found. Snapshots carry it, to spare
	// each restore the search.
	generator crng.Location
}

// newBoard makes the devices, each with its own line and its own writer of w.mem. booted is
// called when the agent announces itself.
func newBoard(w wiring, line func(gsi uint32) devices.Line, booted func(), custom []func(*dirtylog.Memory) Device) *board {
	mem := w.mem
	b := &board{console: devices.NewConsole(consoleBytes), faults: make(chan error, len(slots))}
	b.serial = devices.NewSerial(line(serialGSI), b.console)
	b.genID = devices.NewGenID(mem.As("genid"), genIDAddr, line(genIDGSI))
	w.guestDialed = func(port uint32) {
		if port == wire.ReadyPort {
			booted()
			b.announced.set(true)
		}
	}
	for i, slot := range slots {
		w.mem, w.line = mem.As(slot.name), line(virtioResources(i).GSI)
		d := slot.create(w)
		d.NotifyFault(b.faults)
		b.virtio = append(b.virtio, d)
	}
	b.vsock, b.block, b.balloon = b.virtio[vsockSlot].(*devices.Vsock), b.virtio[blockSlot].(*devices.Block), b.virtio[balloonSlot].(*devices.Balloon)
	b.fs = b.virtio[fsSlot].(*devices.FS)
	for i, newDevice := range custom {
		b.custom = append(b.custom, newDevice(mem.As(fmt.Sprint("custom", i))))
	}
	return b
}

// virtioResources returns the window and the interrupt line of a slot.
func virtioResources(slot int) acpi.Virtio {
	gsi := virtioGSI + uint32(slot)
	if gsi > lastGSI {
		gsi = serialGSI - (gsi - lastGSI)
	}
	return acpi.Virtio{Addr: virtioBase + uint64(slot)*windowSize, Size: windowSize, GSI: gsi, Edge: slot == fsSlot}
}

// DeviceFaults delivers the first fault of each virtio device that the guest breaks, or
// that is broken in a snapshot which the machine restores. Such a device stands still
// until the guest resets it. The channel need not be read, and is never closed.
func (m *Machine) DeviceFaults() <-chan error { return m.board.faults }

// SetFileServer is [devices.FS.SetServer]. The server belongs to the machine, so a restore keeps it and a branch has none.
func (m *Machine) SetFileServer(server devices.FileServer) { m.board.fs.SetServer(server) }

func (m *Machine) acpiTables() []byte {
	machine := acpi.Machine{CPUs: m.config.CPUs, SerialGSI: serialGSI, GenIDAddr: genIDAddr, GenIDGSI: genIDGSI}
	for i, slot := range slots {
		if slot.visible == nil || slot.visible(m) {
			machine.Virtio = append(machine.Virtio, virtioResources(i))
		}
	}
	return acpi.Tables(acpiAddr, machine)
}

func (b *board) mmio(ctx context.Context, addr uint64, p []byte, write bool) {
	if slot := (addr - virtioBase) / windowSize; slot < uint64(len(b.virtio)) {
		access(b.virtio[slot], addr%windowSize, p, write)
		b.fastPaths.count(int(slot), addr, b.virtio[slot])
	} else if slot := (addr - DeviceBase) / windowSize; slot < uint64(len(b.custom)) {
		b.custom[slot].Access(ctx, addr%windowSize, p, write)
	} else if !write {
		readUnmapped(p)
	}
}

func (b *board) port(port uint16, p []byte, write bool) {
	switch {
	case port-serialPort < 8:
		access(b.serial, uint64(port-serialPort), p, write)
	case write:
	case port == acpi.SleepStatusPort:
		clear(p)
	default:
		readUnmapped(p)
	}
}

func access(d device, offset uint64, p []byte, write bool) {
	if write {
		d.Write(offset, p)
	} else {
		d.Read(offset, p)
	}
}

// readUnmapped returns all ones, as a bus with nothing on it does.
func readUnmapped(p []byte) {
	for i := range p {
		p[i] = 0xff
	}
}

func (b *board) each(do func(device)) {
	do(b.serial)
	for _, d := range b.virtio {
		do(d)
	}
}

// pause begins with the one device that may wait for the host, so that the others work meanwhile.
func (b *board) pause() {
	b.fs.Pause()
	b.each(device.Pause)
}

func (b *board) resume() { b.each(device.Resume) }

// resumeAllButDisk lets the guest go on while its disk is still being copied.
func (b *board) resumeAllButDisk() {
	b.each(func(d device) {
		if d != device(b.block) {
			d.Resume()
		}
	})
}

func (b *board) close() {
	b.each(device.Close)
	b.console.Close()
}
