package kvm

import (
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	pageSize         = 4096
	memLogDirtyPages = 1 // KVM_MEM_LOG_DIRTY_PAGES
	memReadOnly      = 2 // KVM_MEM_READONLY
)

// VM is a virtual machine. Its methods, but for Close, may run concurrently.
type VM struct {
	fd      fileDescriptor
	runSize int // of each vCPU's shared mapping

	// mu is held across the ioctls on slots, so that a slot cannot grow between
	// the check of a bitmap's length and the kernel's writing to it.
	mu        sync.Mutex
	slotPages map[uint32]int // guarded by mu

	ringEntries int          // guarded by mu; zero without dirty rings
	rings       []*DirtyRing // guarded by mu
}

// Close releases the machine, which the kernel destroys once its vCPUs are closed too.
func (vm *VM) Close() error { return errors.Join(vm.unmapRings(), vm.fd.close()) }

// Capability is like [System.Capability], for this machine.
func (vm *VM) Capability(c Capability) (int, error) {
	return vm.fd.call(checkExtension, uintptr(c))
}

// SetMemory makes mem the guest's memory at gpa, or deletes the slot if mem is
// empty. mem must be whole pages from mmap, and stay mapped while the slot exists.
func (vm *VM) SetMemory(slot uint32, gpa uint64, mem []byte, logDirty bool) error {
	if logDirty {
		return vm.setMemory(slot, gpa, mem, memLogDirtyPages)
	}
	return vm.setMemory(slot, gpa, mem, 0)
}

// SetReadOnlyMemory is [VM.SetMemory] for memory to which each write is an [MMIOExit].
func (vm *VM) SetReadOnlyMemory(slot uint32, gpa uint64, mem []byte) error {
	return vm.setMemory(slot, gpa, mem, memReadOnly)
}

func (vm *VM) setMemory(slot uint32, gpa uint64, mem []byte, flags uint32) error {
	region := memoryRegion{slot: slot, flags: flags, gpa: gpa, size: uint64(len(mem))}
	if len(mem) > 0 {
		region.memory = &mem[0]
	}
	vm.mu.Lock()
	defer vm.mu.Unlock()
	if err := transfer(vm.fd, setUserMemoryRegion, &region); err != nil {
		return err
	}
	vm.slotPages[slot] = len(mem) / pageSize
	return nil
}

// DirtyLog overwrites bitmap with the pages that the guest has written since
// the last call, and clears KVM's log. Bit 0 is the slot's first page, and
// bitmap must have a bit for each. After an error the log may be lost.
func (vm *VM) DirtyLog(slot uint32, bitmap []uint64) error {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	pages := vm.slotPages[slot]
	if pages == 0 {
		return fmt.Errorf("%s: slot %d has no memory: %w", getDirtyLog.name, slot, unix.ENOENT)
	}
	if len(bitmap)*64 < pages {
		return fmt.Errorf("%s: slot %d has %d pages, but the bitmap holds %d", getDirtyLog.name, slot, pages, len(bitmap)*64)
	}
	return transfer(vm.fd, getDirtyLog, &dirtyLog{slot: slot, bitmap: &bitmap[0]})
}

// SetTSSAddr gives KVM three guest pages below 4 GiB, outside every slot, which
// it needs on Intel hosts.
func (vm *VM) SetTSSAddr(gpa uint64) error { return vm.fd.do(setTSSAddr, uintptr(gpa)) }

// SetIdentityMapAddr gives KVM one more such page. It must precede CreateVCPU.
func (vm *VM) SetIdentityMapAddr(gpa uint64) error { return transfer(vm.fd, setIdentityMapAddr, &gpa) }

// CreateIRQChip makes the two PICs and the IOAPIC in the kernel, and gives
// every later vCPU a local APIC. It must precede CreateVCPU.
func (vm *VM) CreateIRQChip() error { return vm.fd.do(createIRQChip, 0) }

// IRQChip reads the state of the interrupt controller id.
func (vm *VM) IRQChip(id ChipID, chip *IRQChip) error {
	chip.ID = id
	return transfer(vm.fd, getIRQChip, chip)
}

// SetIRQChip writes the state of the interrupt controller chip.ID.
func (vm *VM) SetIRQChip(chip *IRQChip) error { return transfer(vm.fd, setIRQChip, chip) }

// IRQLine sets an interrupt line's level. The controllers have seen the change
// when it returns.
func (vm *VM) IRQLine(gsi uint32, level bool) error {
	arg := irqLevel{irq: gsi}
	if level {
		arg.level = 1
	}
	return transfer(vm.fd, irqLine, &arg)
}

// Clock reads kvmclock.
func (vm *VM) Clock(c *Clock) error { return transfer(vm.fd, getClock, c) }

// SetClock sets kvmclock. With [ClockRealtime] among the flags, KVM adds the
// time that has passed since c.Realtime.
func (vm *VM) SetClock(c *Clock) error { return transfer(vm.fd, setClock, c) }

// CreateVCPU makes the vCPU whose APIC id is id.
func (vm *VM) CreateVCPU(id int) (*VCPU, error) {
	xsaveSize, err := vm.Capability(CapXSave2)
	if err != nil {
		return nil, err
	}
	// KVM_GET_XSAVE2 and KVM_SET_XSAVE move this many bytes, whatever the buffer.
	if xsaveSize > len(XSave{}.Region) {
		return nil, fmt.Errorf("%s: a vCPU's XSAVE area would take %d bytes, and only %d are supported: "+
			"this process must not ask for dynamic guest features such as AMX", createVCPU.name, xsaveSize, len(XSave{}.Region))
	}
	fd, err := vm.fd.call(createVCPU, uintptr(id))
	if err != nil {
		return nil, err
	}
	c := &VCPU{fd: fileDescriptor(fd), hasXSave2: xsaveSize > 0}
	c.shared, err = unix.Mmap(fd, 0, vm.runSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		_ = c.fd.close()
		return nil, fmt.Errorf("map the run structure of vCPU %d: %w", id, err)
	}
	if err := vm.mapRing(c); err != nil {
		return nil, errors.Join(fmt.Errorf("map the dirty ring of vCPU %d: %w", id, err), c.Close())
	}
	return c, nil
}
