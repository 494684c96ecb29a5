package kvm

import "fmt"

// An Exit says why [VCPU.Run] returned. It is a pointer to one of this
// package's types whose names end in Exit. It belongs to the vCPU: it and its
// Data are valid until the next Run or Close.
type Exit interface {
	fmt.Stringer
	exit()
}

// IOExit is Count accesses of Size bytes each to one I/O port. Data holds them
// end to end. For a read the caller fills Data, and the next Run completes the
// instruction.
type IOExit struct {
	Port        uint16
	Write       bool
	Size, Count int
	Data        []byte
}

// MMIOExit is an access to a guest-physical address that no slot backs. For a
// read the caller fills Data, and the next Run completes the instruction.
type MMIOExit struct {
	Addr  uint64
	Write bool
	Data  []byte
}

// HaltExit is a HLT instruction in a machine that has no in-kernel irqchip.
type HaltExit struct{}

// ShutdownExit is a triple fault.
type ShutdownExit struct{}

// DirtyRingFullExit says that the vCPU cannot go on until entries of its
// [DirtyRing] have been taken and reset.
type DirtyRingFullExit struct{}

// SystemEventExit is a guest's request or report through a paravirtual interface.
type SystemEventExit struct {
	Type SystemEvent
}

// A SystemEvent is the kind of a [SystemEventExit].
type SystemEvent uint32

// The system events of x86.
const (
	SystemEventShutdown SystemEvent = iota + 1
	SystemEventReset
	SystemEventCrash
)

// FailEntryExit says that the processor refused the vCPU's state.
type FailEntryExit struct {
	Reason uint64 // as the hardware gave it
}

// InternalErrorExit says that KVM cannot go on.
type InternalErrorExit struct {
	Suberror uint32
	Data     []uint64
}

// InternalErrorEmulation is the Suberror for an instruction that KVM cannot emulate.
const InternalErrorEmulation = 1

// OtherExit is any exit that has no type of its own.
type OtherExit struct {
	Reason uint32 // a KVM_EXIT_ number
}

// exits is where a vCPU keeps its latest exit, so that Run need not allocate.
type exits struct {
	io            IOExit
	mmio          MMIOExit
	systemEvent   SystemEventExit
	failEntry     FailEntryExit
	internalError InternalErrorExit
	other         OtherExit
}

func (*IOExit) exit()            {}
func (*MMIOExit) exit()          {}
func (*HaltExit) exit()          {}
func (*ShutdownExit) exit()      {}
func (*DirtyRingFullExit) exit() {}
func (*SystemEventExit) exit()   {}
func (*FailEntryExit) exit()     {}
func (*InternalErrorExit) exit() {}
func (*OtherExit) exit()         {}

func (e *IOExit) String() string {
	return fmt.Sprintf("%s of %d x %d bytes at port %#x", direction(e.Write), e.Count, e.Size, e.Port)
}

func (e *MMIOExit) String() string {
	return fmt.Sprintf("%s of %d bytes at address %#x", direction(e.Write), len(e.Data), e.Addr)
}

func (*HaltExit) String() string     { return "halt" }
func (*ShutdownExit) String() string { return "triple fault" }

func (*DirtyRingFullExit) String() string { return "full dirty ring" }

func (e *SystemEventExit) String() string { return fmt.Sprintf("system event %d", e.Type) }

func (e *FailEntryExit) String() string {
	return fmt.Sprintf("the processor refused to enter the guest, with reason %#x", e.Reason)
}

func (e *InternalErrorExit) String() string {
	if e.Suberror == InternalErrorEmulation {
		return fmt.Sprintf("KVM cannot emulate an instruction (data %#x)", e.Data)
	}
	return fmt.Sprintf("internal error %d in KVM (data %#x)", e.Suberror, e.Data)
}

func (e *OtherExit) String() string { return fmt.Sprintf("KVM exit %d", e.Reason) }

func direction(isWrite bool) string {
	if isWrite {
		return "write"
	}
	return "read"
}
