package cpu

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/ramify-vmm/ramify/kvm"
)

// KVM's paravirtual features that a guest may use: kvmclock with its stable
// bit, no I/O delay, and the calls that wake, interrupt and yield to a vCPU.
// Asynchronous faults, steal time and paravirtual EOI stay off, which leaves the
// kvmclock pages as the only guest memory that KVM writes by itself.
const paravirtualFeatures = 1<<0 | 1<<1 | 1<<3 | 1<<7 | 1<<11 | 1<<13 | 1<<24

// hiddenLeaves describe the performance counters and SVM, and are all zero in a guest.
var hiddenLeaves = []uint32{0xa, 0x8000_000a, 0x8000_0022}

// offered returns the CPUID that this host can give a guest, less the features
// whose state a snapshot does not hold.
func offered(system *kvm.System) ([]kvm.CPUIDEntry, error) {
	entries, err := system.SupportedCPUID()
	if err != nil {
		return nil, err
	}
	deadline, err := system.Capability(kvm.CapTSCDeadlineTimer)
	if err != nil {
		return nil, err
	}
	const machineCheck = 1<<7 | 1<<14
	for i := range entries {
		switch e := &entries[i]; {
		case e.Function == 1:
			e.ECX &^= 1<<5 | 1<<15 // VMX, performance capabilities
			e.ECX |= 1 << 31       // hypervisor
			if deadline > 0 {
				e.ECX |= 1 << 24
			}
			e.EDX &^= machineCheck
			e.EDX |= 1 << 28 // EBX counts the processors
		case e.Function == 7 && e.Index == 0:
			e.EBX &^= 1<<2 | 1<<25                          // SGX, processor trace
			e.ECX &^= 1<<7 | 1<<30                          // shadow stacks, SGX launch control
			e.EDX &^= 1<<19 | 1<<20 | 1<<22 | 1<<24 | 1<<25 // branch records, branch tracking, AMX
		case e.Function == 0x4000_0001:
			e.EAX &= paravirtualFeatures
		case e.Function == 0x8000_0001:
			e.ECX &^= 1<<2 | 1<<22 | 1<<23 // SVM, topology leaves, performance counters
			e.EDX &^= machineCheck
		case slices.Contains(hiddenLeaves, e.Function):
			e.EAX, e.EBX, e.ECX, e.EDX = 0, 0, 0, 0
		}
	}
	return entries, nil
}

// withTopology describes processor id of one package of single-threaded cores.
func withTopology(entries []kvm.CPUIDEntry, id, count uint32) []kvm.CPUIDEntry {
	idBits := uint32(bits.Len32(count - 1))
	ids := uint32(1) << idBits
	var out []kvm.CPUIDEntry
	for _, e := range entries {
		switch e.Function {
		case 1:
			e.EBX = e.EBX&0xffff | min(ids, 0xff)<<16 | id<<24
		case 4:
			sharers := uint32(0)
			if level := e.EAX >> 5 & 7; level > 2 {
				sharers = ids - 1
			}
			e.EAX = e.EAX&0x3fff | sharers<<14 | min(ids-1, 0x3f)<<26
		case 0xb, 0x1f:
			if e.Index == 0 {
				level := func(index, shift, processors, kind uint32) kvm.CPUIDEntry {
					return kvm.CPUIDEntry{
						Function: e.Function, Index: index, Flags: kvm.CPUIDSignificantIndex,
						EAX: shift, EBX: processors, ECX: kind<<8 | index, EDX: id,
					}
				}
				out = append(out, level(0, 0, 1, 1), level(1, idBits, count, 2), level(2, 0, 0, 0))
			}
			continue
		case 0x8000_0008:
			e.ECX = idBits<<12 | (count - 1)
		}
		out = append(out, e)
	}
	return out
}

func leaf(entries []kvm.CPUIDEntry, function, index uint32) kvm.CPUIDEntry {
	i := slices.IndexFunc(entries, func(e kvm.CPUIDEntry) bool { return e.Function == function && e.Index == index })
	if i < 0 {
		return kvm.CPUIDEntry{}
	}
	return entries[i]
}

func vendor(entries []kvm.CPUIDEntry) string {
	e := leaf(entries, 0, 0)
	name, _ := binary.Append(nil, binary.LittleEndian, []uint32{e.EBX, e.EDX, e.ECX}) // a fixed-size type
	return string(name)
}

// checkFit reports why a guest that has seen one CPUID cannot go on with a host's.
func checkFit(guest, host []kvm.CPUIDEntry) error {
	if vendor(guest) != vendor(host) {
		return fmt.Errorf("it was taken on a %q processor and this one is %q", vendor(guest), vendor(host))
	}
	if missing := lacking(guest, host); len(missing) > 0 {
		return fmt.Errorf("its guest uses features that this processor lacks (%s)", strings.Join(missing, ", "))
	}
	// The saved vector registers lie where the first host's processor put them.
	for components := leaf(guest, 0xd, 0).EAX &^ 3; components != 0; components &= components - 1 {
		i := uint32(bits.TrailingZeros32(components))
		if g, h := leaf(guest, 0xd, i), leaf(host, 0xd, i); g.EAX != h.EAX || g.EBX != h.EBX {
			return fmt.Errorf("this processor lays out XSAVE component %d differently", i)
		}
	}
	return nil
}

// checkLeaves refuses a CPUID that would get more of KVM than checkFit sees. KVM takes
// the first entry of a leaf that has no subleaves, whatever its index, and lets an
// entry without the flag stand for every subleaf.
func checkLeaves(entries []kvm.CPUIDEntry) error {
	for _, e := range entries {
		if slices.Contains(hiddenLeaves, e.Function) && e.EAX|e.EBX|e.ECX|e.EDX != 0 {
			return fmt.Errorf("it shows CPUID leaf %#x, which ramify hides", e.Function)
		}
		checked := e.Function == 0 || slices.ContainsFunc(featureWords, func(w featureWord) bool { return w.function == e.Function })
		indexed := e.Function == 7 || e.Function == 0xd
		if checked && (indexed != (e.Flags&kvm.CPUIDSignificantIndex != 0) || !indexed && e.Index != 0) {
			return fmt.Errorf("its CPUID leaf %#x is ambiguous", e.Function)
		}
	}
	return nil
}
