package acpi

import "fmt"

// dsdt returns the table of devices (5.2.11.1). Revision 2 has 64-bit integers.
func dsdt(m Machine) []byte {
	devices := []aml{serial(m.SerialGSI)}
	for i, v := range m.Virtio {
		devices = append(devices, virtio(i, v))
	}
	devices = append(devices, genID(m.GenIDAddr), genIDEvents(m.GenIDGSI))
	return table("DSDT", 2, encode(
		name("_S5_", list(integer(sleepTypeS5), integer(0))),
		scope(`\_SB_`, devices...),
	))
}

// serial is a 16550A at COM1's port, which is what makes Linux call it ttyS0.
func serial(gsi uint32) aml {
	return device("COM1",
		name("_HID", text("PNP0501")),
		name("_UID", integer(0)),
		name("_CRS", resources(ioPorts(0x3f8, 8), interrupt(gsi, level))),
	)
}

func virtio(index int, v Virtio) aml {
	trigger := level
	if v.Edge {
		trigger = edge
	}
	return device(fmt.Sprintf("V%03X", index),
		name("_HID", text("LNRO0005")),
		name("_UID", integer(uint64(index))),
		name("_CCA", integer(1)),
		name("_CRS", resources(memory32(uint32(v.Addr), uint32(v.Size)), interrupt(v.GSI, trigger))),
	)
}

// genID follows Microsoft's "Virtual Machine Generation ID".
func genID(addr uint64) aml {
	return device("VGEN",
		name("_HID", text("VMGENCTR")),
		name("_CID", text("VM_GEN_COUNTER")),
		name("_DDN", text("VM_GEN_COUNTER")),
		name("ADDR", list(integer(addr&0xffff_ffff), integer(addr>>32))),
	)
}

// genIDEvents is a generic event device (5.6.9). It has one interrupt, so _EVT
// need not ask which one fired.
func genIDEvents(gsi uint32) aml {
	const idChanged = 0x80
	return device("GED_",
		name("_HID", text("ACPI0013")),
		name("_CRS", resources(interrupt(gsi, edge))),
		method("_EVT", 1, notify("VGEN", idChanged)),
	)
}
