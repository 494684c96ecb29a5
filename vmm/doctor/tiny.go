package doctor

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/kvm"
)

// The memory of a tiny guest, which is mapped one to one and open to ring 3.
const (
	pml4Addr       = 0x1000
	pdptAddr       = 0x2000
	pageDirAddr    = 0x3000
	gdtAddr        = 0x4000
	idtAddr        = 0x5000
	userAddr       = 0x6000 // where the guest starts, in ring 3
	syscallAddr    = 0x7000 // where syscall enters ring 0
	breakpointAddr = 0x8000 // where int3 enters
	scratchAddr    = 0x9000
	stackTop       = 0xf000
	memorySize     = 0x10000

	// reportAddr has no memory behind it, so a write there stops the guest and hands the value to the host.
	reportAddr = memorySize

	pageSize = 4096
)

// The selectors that Linux uses.
const (
	kernelCode = 0x10
	userData   = 0x2b
	userCode   = 0x33
)

// runLimit bounds a guest that needs microseconds. It is long, because a loaded machine must not pass for a broken one.
const runLimit = 5 * time.Second

var errSilent = fmt.Errorf("it did not respond in %v", runLimit)

// A tinyGuest is machine code by its address.
type tinyGuest map[int][]byte

// A tiny is a machine with one vCPU in 64-bit ring 3, and no devices.
type tiny struct {
	memory []byte
	vm     *kvm.VM
	cpu    *kvm.VCPU
}

func newTiny(system *kvm.System, p tinyGuest) (_ *tiny, err error) {
	t := &tiny{}
	defer func() {
		if err != nil {
			t.close()
		}
	}()
	t.memory, err = unix.Mmap(-1, 0, memorySize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, fmt.Errorf("map guest memory: %w", err)
	}
	writeTables(t.memory)
	for addr, code := range p {
		copy(t.memory[addr:], code)
	}
	if t.vm, err = system.CreateVM(); err != nil {
		return nil, err
	}
	if err := t.vm.SetMemory(0, 0, t.memory, true); err != nil {
		return nil, err
	}
	if t.cpu, err = t.vm.CreateVCPU(0); err != nil {
		return nil, err
	}
	cpuid, err := system.SupportedCPUID()
	if err != nil {
		return nil, err
	}
	if err := t.cpu.SetCPUID(cpuid); err != nil {
		return nil, err
	}
	if err := t.enterRing3(); err != nil {
		return nil, err
	}
	return t, nil
}

func (t *tiny) close() {
	if t.cpu != nil {
		_ = t.cpu.Close()
	}
	if t.vm != nil {
		_ = t.vm.Close()
	}
	if t.memory != nil {
		_ = unix.Munmap(t.memory)
	}
}

// writeTables lays out paging, the GDT and the IDT: AMD64 Architecture Programmer's Manual, volume 2, 4.8 and 5.3.
func writeTables(memory []byte) {
	const (
		presentWritableUser = 0x7
		largePage           = 0x80
		interruptGate       = 0x8e
		breakpointVector    = 3
	)
	for addr, entry := range map[int]uint64{
		pml4Addr:    pdptAddr | presentWritableUser,
		pdptAddr:    pageDirAddr | presentWritableUser,
		pageDirAddr: largePage | presentWritableUser,

		gdtAddr + kernelCode:     0x00af_9b00_0000_ffff,
		gdtAddr + kernelCode + 8: 0x00cf_9300_0000_ffff,
		gdtAddr + userData&^3:    0x00cf_f300_0000_ffff,
		gdtAddr + userCode&^3:    0x00af_fb00_0000_ffff,

		idtAddr + 16*breakpointVector: interruptGate<<40 | kernelCode<<16 | breakpointAddr,
	} {
		binary.LittleEndian.PutUint64(memory[addr:], entry)
	}
}

func (t *tiny) enterRing3() error {
	const (
		cr0      = 1<<0 | 1<<1 | 1<<4 | 1<<5 | 1<<31 // PE, MP, ET, NE, PG
		cr4      = 1 << 5                            // PAE
		efer     = 1<<0 | 1<<8 | 1<<10               // SCE, LME, LMA
		msrSTAR  = 0xc000_0081
		msrLSTAR = 0xc000_0082
	)
	var s kvm.Sregs
	if err := t.cpu.Sregs(&s); err != nil {
		return err
	}
	data := kvm.Segment{Limit: 0xffff_ffff, Selector: userData, Type: 3, Present: 1, DPL: 3, DB: 1, S: 1, G: 1}
	s.CS = kvm.Segment{Limit: 0xffff_ffff, Selector: userCode, Type: 11, Present: 1, DPL: 3, L: 1, S: 1, G: 1}
	s.DS, s.ES, s.FS, s.GS, s.SS = data, data, data, data, data
	s.TR.Type = 11 // a busy 64-bit TSS, on which VMX insists
	s.GDT = kvm.DescriptorTable{Base: gdtAddr, Limit: pageSize - 1}
	s.IDT = kvm.DescriptorTable{Base: idtAddr, Limit: pageSize - 1}
	s.CR0, s.CR3, s.CR4, s.EFER = cr0, pml4Addr, cr4, efer
	if err := t.cpu.SetSregs(&s); err != nil {
		return err
	}
	if err := t.cpu.SetMSRs([]kvm.MSR{{Index: msrSTAR, Value: kernelCode << 32}, {Index: msrLSTAR, Value: syscallAddr}}); err != nil {
		return err
	}
	return t.cpu.SetRegs(&kvm.Regs{RIP: userAddr, RSP: stackTop, RFLAGS: 2})
}

// next runs the guest until it reports a value.
func (t *tiny) next(ctx context.Context) (uint32, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, runLimit, errSilent)
	defer cancel()

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	thread, kicked := unix.Gettid(), make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(kicked)
		t.cpu.SetImmediateExit(true)
		_ = unix.Tgkill(unix.Getpid(), thread, unix.SIGURG) // the Go runtime takes this signal at any time
	})
	defer func() {
		if !stop() {
			<-kicked
		}
	}()

	for ctx.Err() == nil {
		exit, err := t.cpu.Run()
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil {
			return 0, err
		}
		if w, ok := exit.(*kvm.MMIOExit); ok && w.Write && w.Addr == reportAddr && len(w.Data) == 4 {
			return binary.LittleEndian.Uint32(w.Data), nil
		}
		return 0, fmt.Errorf("it stopped: %v", exit)
	}
	return 0, context.Cause(ctx)
}

// expect runs the guest until it reports a value, which must be want.
func (t *tiny) expect(ctx context.Context, want uint32) error {
	got, err := t.next(ctx)
	if err == nil && got != want {
		return fmt.Errorf("it reported %#x in place of %#x", got, want)
	}
	return err
}
