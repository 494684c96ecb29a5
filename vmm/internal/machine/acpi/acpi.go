// Package acpi describes a machine to its guest in hardware-reduced ACPI tables.
// Section numbers are those of the ACPI specification, version 6.5.
package acpi

import "encoding/binary"

// MaxCPUs is how many processors the tables can describe, with 8-bit APIC ids.
const MaxCPUs = 254

// The machine's power registers: one byte each, on I/O ports.
const (
	// SleepControlPort takes PowerOffValue when the guest powers off.
	SleepControlPort = 0x600
	// SleepStatusPort may ignore writes and read as zero.
	SleepStatusPort = 0x601
	// ResetPort takes ResetValue when the guest reboots. On hardware-reduced
	// machines Linux prefers EFI and the BIOS, unless it is given reboot=acpi.
	ResetPort = 0x602

	// PowerOffValue is the sleep type of S5 together with SLP_EN (4.8.3.7).
	PowerOffValue = sleepTypeS5<<2 | 1<<5
	// ResetValue asks for a reboot.
	ResetValue = 1

	sleepTypeS5 = 5
)

// Machine is what the tables describe.
type Machine struct {
	CPUs      int      // from 1 to MaxCPUs, with APIC ids from 0
	SerialGSI uint32   // of COM1; level-triggered
	Virtio    []Virtio // at most 4096, in the order that the guest finds them
	GenIDAddr uint64   // of VMGenID's 16 bytes, in reserved memory
	GenIDGSI  uint32   // edge-triggered; tells the guest that the id has changed
}

// Virtio is a virtio-mmio device, whose window lies below 4 GiB.
type Virtio struct {
	Addr, Size uint64
	GSI        uint32
	Edge       bool // or else it is level-triggered
}

// Tables returns the tables for m, to be placed at the guest-physical address
// base, a multiple of 16. The RSDP comes first.
func Tables(base uint64, m Machine) []byte {
	image := make([]byte, binary.Size(rsdp{}))
	place := func(table []byte) uint64 {
		image = append(image, make([]byte, -len(image)&7)...)
		addr := base + uint64(len(image))
		image = append(image, table...)
		return addr
	}
	dsdtAddr := place(dsdt(m))
	fadtAddr := place(fadt(dsdtAddr))
	madtAddr := place(madt(m.CPUs))
	xsdtAddr := place(table("XSDT", 1, encode(fadtAddr, madtAddr)))
	copy(image, rootPointer(xsdtAddr))
	return image
}
