package kvm

// Regs is the general registers: struct kvm_regs.
type Regs struct {
	RAX, RBX, RCX, RDX uint64
	RSI, RDI, RSP, RBP uint64
	R8, R9, R10, R11   uint64
	R12, R13, R14, R15 uint64
	RIP, RFLAGS        uint64
}

// Segment is a segment register with its hidden part: struct kvm_segment.
type Segment struct {
	Base               uint64
	Limit              uint32
	Selector           uint16
	Type, Present, DPL uint8
	DB, S, L, G, AVL   uint8
	Unusable           uint8
	_                  uint8
}

// DescriptorTable is the GDTR or the IDTR: struct kvm_dtable.
type DescriptorTable struct {
	Base  uint64
	Limit uint16
	_     [3]uint16
}

// Sregs is the segment and control registers: struct kvm_sregs.
type Sregs struct {
	CS, DS, ES, FS, GS, SS  Segment
	TR, LDT                 Segment
	GDT, IDT                DescriptorTable
	CR0, CR2, CR3, CR4, CR8 uint64
	EFER, APICBase          uint64
	InterruptBitmap         [4]uint64
}

// XSave is an XSAVE area in the standard format, with the offsets of the host's
// CPUID leaf 0xD: struct kvm_xsave.
type XSave struct {
	Region [4096]byte
}

// XCR is one extended control register: struct kvm_xcr.
type XCR struct {
	Index uint32
	_     uint32
	Value uint64
}

// XCRs is the extended control registers: struct kvm_xcrs.
type XCRs struct {
	Count, Flags uint32
	XCRs         [16]XCR
	_            [16]uint64
}

// DebugRegs is the debug registers: struct kvm_debugregs.
type DebugRegs struct {
	DB       [4]uint64
	DR6, DR7 uint64
	Flags    uint64
	_        [9]uint64
}

// LAPIC is the local APIC's register page: struct kvm_lapic_state.
type LAPIC struct {
	Regs [1024]byte
}

// Events is the exceptions and interrupts that a vCPU has yet to take: struct
// kvm_vcpu_events. Flags says which of the optional fields are valid.
type Events struct {
	Exception struct {
		Injected, Vector, HasErrorCode, Pending uint8
		ErrorCode                               uint32
	}
	Interrupt           struct{ Injected, Vector, Soft, Shadow uint8 }
	NMI                 struct{ Injected, Pending, Masked, _ uint8 }
	SIPIVector          uint32
	Flags               uint32
	SMI                 struct{ SMM, Pending, InsideNMI, LatchedInit uint8 }
	TripleFaultPending  uint8
	_                   [26]uint8
	ExceptionHasPayload uint8
	ExceptionPayload    uint64
}

// MPState is a vCPU's run state: struct kvm_mp_state.
type MPState uint32

// The run states of x86.
const (
	MPRunnable MPState = iota
	MPUninitialized
	MPInitReceived
	MPHalted
	MPSIPIReceived
)

// CPUIDEntry is one leaf or subleaf of CPUID: struct kvm_cpuid_entry2.
type CPUIDEntry struct {
	Function, Index    uint32
	Flags              uint32
	EAX, EBX, ECX, EDX uint32
	_                  [3]uint32
}

// CPUIDSignificantIndex is set in [CPUIDEntry.Flags] if the leaf has subleaves.
const CPUIDSignificantIndex = 1

// A ChipID names one of the in-kernel interrupt controllers.
type ChipID uint32

// The controllers that [VM.CreateIRQChip] makes.
const (
	ChipPICMaster ChipID = iota
	ChipPICSlave
	ChipIOAPIC
)

// IRQChip is the state of one interrupt controller: struct kvm_irqchip.
type IRQChip struct {
	ID    ChipID
	_     uint32
	State [512]byte // struct kvm_pic_state or struct kvm_ioapic_state
}

// Clock is a reading of kvmclock: struct kvm_clock_data.
type Clock struct {
	Clock    uint64 // in nanoseconds
	Flags    uint32
	_        uint32
	Realtime uint64 // the host's wall clock at that instant
	HostTSC  uint64 // the host's time-stamp counter at that instant
	_        [4]uint32
}

// The bits of [Clock.Flags].
const (
	ClockTSCStable = 1 << 1 // all vCPUs see this same value
	ClockRealtime  = 1 << 2 // Realtime is valid
	ClockHostTSC   = 1 << 3 // HostTSC is valid
)
