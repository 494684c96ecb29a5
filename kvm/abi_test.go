package kvm

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

// A fact is a C expression and the value that this package takes it to have.
type fact struct {
	expression string
	value      uintptr
}

// layout pairs the fields of T, in order and without the blank ones, with the C
// members named in members. A nested struct counts as its fields.
func layout[T any](t *testing.T, cType, members string) []fact {
	var facts []fact
	names := strings.Fields(members)
	var walk func(reflect.Type, uintptr)
	walk = func(typ reflect.Type, base uintptr) {
		for f := range typ.Fields() {
			switch {
			case f.Name == "_":
			case f.Type.Kind() == reflect.Struct && f.Type.Name() == "":
				walk(f.Type, base+f.Offset)
			case len(names) == 0:
				t.Fatalf("%s has no C name for %s", cType, f.Name)
			default:
				facts = append(facts,
					fact{fmt.Sprintf("offsetof(%s, %s)", cType, names[0]), base + f.Offset},
					fact{fmt.Sprintf("sizeof(((%s *)0)->%s)", cType, names[0]), f.Type.Size()})
				names = names[1:]
			}
		}
	}
	walk(reflect.TypeFor[T](), 0)
	if len(names) > 0 {
		t.Fatalf("%s has no fields for %v", cType, names)
	}
	return facts
}

// whole is layout for a T that covers all of a C struct.
func whole[T any](t *testing.T, name, members string) []fact {
	return append(layout[T](t, "struct "+name, members), fact{"sizeof(struct " + name + ")", reflect.TypeFor[T]().Size()})
}

func structFacts(t *testing.T) [][]fact {
	exit := func(member string) string { return "typeof(((struct kvm_run *)0)->" + member + ")" }
	offset := func(field string) uintptr {
		f, _ := reflect.TypeFor[runState]().FieldByName(field)
		return f.Offset
	}
	return [][]fact{
		whole[Regs](t, "kvm_regs", "rax rbx rcx rdx rsi rdi rsp rbp r8 r9 r10 r11 r12 r13 r14 r15 rip rflags"),
		whole[Segment](t, "kvm_segment", "base limit selector type present dpl db s l g avl unusable"),
		whole[DescriptorTable](t, "kvm_dtable", "base limit"),
		whole[Sregs](t, "kvm_sregs", "cs ds es fs gs ss tr ldt gdt idt cr0 cr2 cr3 cr4 cr8 efer apic_base interrupt_bitmap"),
		whole[XSave](t, "kvm_xsave", "region"),
		whole[XCR](t, "kvm_xcr", "xcr value"),
		whole[XCRs](t, "kvm_xcrs", "nr_xcrs flags xcrs"),
		whole[DebugRegs](t, "kvm_debugregs", "db dr6 dr7 flags"),
		whole[LAPIC](t, "kvm_lapic_state", "regs"),
		whole[Events](t, "kvm_vcpu_events", `
			exception.injected exception.nr exception.has_error_code exception.pending exception.error_code
			interrupt.injected interrupt.nr interrupt.soft interrupt.shadow nmi.injected nmi.pending nmi.masked
			sipi_vector flags smi.smm smi.pending smi.smm_inside_nmi smi.latched_init
			triple_fault.pending exception_has_payload exception_payload`),
		whole[CPUIDEntry](t, "kvm_cpuid_entry2", "function index flags eax ebx ecx edx"),
		whole[IRQChip](t, "kvm_irqchip", "chip_id chip"),
		whole[Clock](t, "kvm_clock_data", "clock flags realtime host_tsc"),
		whole[MSR](t, "kvm_msr_entry", "index data"),
		whole[listHeader](t, "kvm_msrs", "nmsrs"),
		whole[listHeader](t, "kvm_cpuid2", "nent"),
		whole[ioEventFDArg](t, "kvm_ioeventfd", "addr fd"),
		whole[irqLevel](t, "kvm_irq_level", "irq level"),
		whole[memoryRegion](t, "kvm_userspace_memory_region", "slot flags guest_phys_addr memory_size userspace_addr"),
		whole[dirtyLog](t, "kvm_dirty_log", "slot dirty_bitmap"),
		whole[deviceAttr](t, "kvm_device_attr", "group attr addr"),
		whole[enableCapArg](t, "kvm_enable_cap", "cap args"),
		whole[clearDirtyLogArg](t, "kvm_clear_dirty_log", "slot num_pages first_page dirty_bitmap"),
		whole[ringEntry](t, "kvm_dirty_gfn", "flags slot offset"),
		layout[runIO](t, exit("io"), "direction size port count data_offset"),
		layout[runMMIO](t, exit("mmio"), "phys_addr data len is_write"),
		layout[runInternalError](t, exit("internal"), "suberror ndata data"),
		layout[SystemEventExit](t, exit("system_event"), "type"),
		layout[FailEntryExit](t, exit("fail_entry"), "hardware_entry_failure_reason"),
		{
			{"1 << 8 * offsetof(struct kvm_run, immediate_exit)", immediateExit},
			{"offsetof(struct kvm_run, exit_reason)", offset("exitReason")},
			{"offsetof(struct kvm_run, io)", offset("detail")},
		},
	}
}

func constantFacts() (facts []fact) {
	for _, r := range []request{
		getAPIVersion, createVM, getMSRIndexList, checkExtension, getVCPUMmapSize, getSupportedCPUID, createVCPU, getDirtyLog,
		setUserMemoryRegion, setTSSAddr, setIdentityMapAddr, createIRQChip, irqLine, ioEventFD, getIRQChip, setIRQChip, setClock, getClock,
		runVCPU, getRegs, setRegs, getSregs, setSregs, getMSRs, setMSRs, getLAPIC, setLAPIC, setCPUID2, getMPState, setMPState,
		getVCPUEvents, setVCPUEvents, getDebugRegs, setDebugRegs, setTSCKHz, getTSCKHz, getXSave, setXSave, getXCRs, setXCRs,
		kvmclockCtrl, getXSave2, setDeviceAttr, getDeviceAttr, enableCap, clearDirtyLog, resetDirtyRings,
	} {
		facts = append(facts, fact{r.name, r.number})
	}
	for name, c := range map[string]Capability{
		"TSC_CONTROL": CapTSCControl, "TSC_DEADLINE_TIMER": CapTSCDeadlineTimer, "XSAVE2": CapXSave2,
		"MANUAL_DIRTY_LOG_PROTECT2": CapManualDirtyLogProtect, "DIRTY_LOG_RING": CapDirtyLogRing,
	} {
		facts = append(facts, fact{"KVM_CAP_" + name, uintptr(c)})
	}
	for name, value := range map[string]uintptr{
		"API_VERSION": apiVersion, "MEM_LOG_DIRTY_PAGES": memLogDirtyPages, "CPUID_FLAG_SIGNIFCANT_INDEX": CPUIDSignificantIndex,
		"VCPU_TSC_CTRL": tscControlGroup, "VCPU_TSC_OFFSET": tscOffsetAttr, "INTERNAL_ERROR_EMULATION": InternalErrorEmulation,
		"CLOCK_TSC_STABLE": ClockTSCStable, "CLOCK_REALTIME": ClockRealtime, "CLOCK_HOST_TSC": ClockHostTSC,
		"EXIT_IO": exitIO, "EXIT_HLT": exitHalt, "EXIT_MMIO": exitMMIO, "EXIT_SHUTDOWN": exitShutdown,
		"EXIT_FAIL_ENTRY": exitFailEntry, "EXIT_INTERNAL_ERROR": exitInternalError, "EXIT_SYSTEM_EVENT": exitSystemEvent,
		"SYSTEM_EVENT_SHUTDOWN": uintptr(SystemEventShutdown), "SYSTEM_EVENT_RESET": uintptr(SystemEventReset),
		"SYSTEM_EVENT_CRASH": uintptr(SystemEventCrash), "IRQCHIP_PIC_MASTER": uintptr(ChipPICMaster),
		"IRQCHIP_PIC_SLAVE": uintptr(ChipPICSlave), "IRQCHIP_IOAPIC": uintptr(ChipIOAPIC),
		"MP_STATE_RUNNABLE": uintptr(MPRunnable), "MP_STATE_UNINITIALIZED": uintptr(MPUninitialized),
		"MP_STATE_INIT_RECEIVED": uintptr(MPInitReceived), "MP_STATE_HALTED": uintptr(MPHalted),
		"MP_STATE_SIPI_RECEIVED": uintptr(MPSIPIReceived), "EXIT_DIRTY_RING_FULL": exitDirtyRingFull,
		"DIRTY_LOG_MANUAL_PROTECT_ENABLE": manualProtectEnable, "DIRTY_LOG_PAGE_OFFSET": dirtyRingPage,
		"DIRTY_GFN_F_DIRTY": entryDirty, "DIRTY_GFN_F_RESET": entryReset,
	} {
		facts = append(facts, fact{"KVM_" + name, value})
	}
	return facts
}

func TestKernelHeaderAgrees(t *testing.T) {
	var source strings.Builder
	source.WriteString("#include <stddef.h>\n#include <linux/const.h>\n#include <linux/kvm.h>\n")
	for _, facts := range append(structFacts(t), constantFacts()) {
		for _, f := range facts {
			fmt.Fprintf(&source, "_Static_assert((%s) == %#xul, \"%[1]s is %#[2]x in Go\");\n", f.expression, f.value)
		}
	}
	gcc := exec.CommandContext(t.Context(), "gcc", "-x", "c", "-c", "-o", filepath.Join(t.TempDir(), "abi.o"), "-")
	gcc.Stdin = strings.NewReader(source.String())
	if out, err := gcc.CombinedOutput(); err != nil {
		t.Fatalf("gcc, with the headers of linux-libc-dev: %v\n%s", err, out)
	}
}

func TestStateHasNoHiddenPadding(t *testing.T) {
	for _, state := range []any{
		&Regs{}, &Sregs{}, &XSave{}, &XCRs{}, &DebugRegs{}, &LAPIC{}, &Events{}, new(MPState), &CPUIDEntry{}, &MSR{}, &IRQChip{}, &Clock{},
	} {
		size := reflect.TypeOf(state).Elem().Size()
		ones := bytes.Repeat([]byte{1}, int(size))
		if n, err := binary.Decode(ones, binary.LittleEndian, state); n != len(ones) || err != nil {
			t.Errorf("encoding/binary reads %d of the %d bytes of %T: %v", n, size, state, err)
		}
	}
}
