package kvm

import (
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The KVM_EXIT_ numbers that have a type.
const (
	exitIO            = 2
	exitHalt          = 5
	exitMMIO          = 6
	exitShutdown      = 8
	exitFailEntry     = 9
	exitInternalError = 17
	exitSystemEvent   = 24
	exitDirtyRingFull = 31
)

// runState is the start of struct kvm_run.
type runState struct {
	// input holds the bytes request_interrupt_window and immediate_exit, and
	// padding. It is one word because Go has no atomic store of a byte.
	input      atomic.Uint32
	_          uint32
	exitReason uint32
	_          [20]byte
	detail     [32]uint64 // a union, chosen by exitReason
}

const immediateExit = 1 << 8 // in runState.input

// The members of runState.detail.
type (
	runIO struct {
		out, size  uint8
		port       uint16
		count      uint32
		dataOffset uint64
	}
	runMMIO struct {
		addr    uint64
		data    [8]byte
		length  uint32
		isWrite uint8
	}
	runInternalError struct {
		suberror, count uint32
		data            [16]uint64
	}
)

func (c *VCPU) runState() *runState { return (*runState)(unsafe.Pointer(&c.shared[0])) }

// Run runs the guest until it needs the caller, and does not allocate.
//
// It returns a bare unix.EINTR when a signal or SetImmediateExit stopped it, and
// a bare unix.EAGAIN when a vCPU that awaits its start-up was woken. Neither is
// a failure. The instruction behind an [IOExit] or an [MMIOExit] is half done
// until the next Run, so the vCPU's state is whole only after EINTR.
func (c *VCPU) Run() (Exit, error) {
	switch _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(c.fd), runVCPU.number, 0); errno {
	case 0:
		return c.decodeExit(), nil
	case unix.EINTR, unix.EAGAIN:
		return nil, errno
	default:
		return nil, runVCPU.check(errno)
	}
}

// SetImmediateExit makes each Run complete a pending instruction and return EINTR
// without entering the guest, until it is turned off. A Run that has already
// entered needs a signal too. Any thread may call it at any time, even after Close.
func (c *VCPU) SetImmediateExit(on bool) {
	var input uint32
	if on {
		input = immediateExit
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.shared != nil {
		c.runState().input.Store(input)
	}
}

func (c *VCPU) decodeExit() Exit {
	state, e := c.runState(), &c.exits
	detail := unsafe.Pointer(&state.detail)
	switch state.exitReason {
	case exitIO:
		io := (*runIO)(detail)
		size, count := int(io.size), int(io.count)
		e.io = IOExit{Port: io.port, Write: io.out != 0, Size: size, Count: count, Data: c.shared[io.dataOffset:][:size*count]}
		return &e.io
	case exitMMIO:
		mmio := (*runMMIO)(detail)
		e.mmio = MMIOExit{Addr: mmio.addr, Write: mmio.isWrite != 0, Data: mmio.data[:mmio.length]}
		return &e.mmio
	case exitHalt:
		return &HaltExit{}
	case exitShutdown:
		return &ShutdownExit{}
	case exitDirtyRingFull:
		return &DirtyRingFullExit{}
	case exitSystemEvent:
		e.systemEvent.Type = *(*SystemEvent)(detail)
		return &e.systemEvent
	case exitFailEntry:
		e.failEntry.Reason = state.detail[0]
		return &e.failEntry
	case exitInternalError:
		internal := (*runInternalError)(detail)
		e.internalError = InternalErrorExit{Suberror: internal.suberror, Data: internal.data[:min(int(internal.count), len(internal.data))]}
		return &e.internalError
	default:
		e.other.Reason = state.exitReason
		return &e.other
	}
}
