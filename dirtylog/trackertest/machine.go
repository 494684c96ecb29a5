package trackertest

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/kvm"
)

const pageSize = dirtylog.PageSize

// The guest sees page n of RAM at the virtual address n*pageSize, and after the
// last 2 MiB of RAM an address with nothing behind it, where it asks for work.
const (
	codeAddr     = 0x1000
	pml4Addr     = 0x2000
	pdptAddr     = 0x3000
	pageDirsAddr = 0x4000
	// ownPages are the guest's code and tables. With nested paging a tracker may
	// report them at any time, since a walk counts as a write.
	ownPages = 16

	largePage = 2 << 20
	askAddr   = 0xe000_0000
	vcpuCount = 2
)

// program asks for four words: an address, a count, a stride and a value. It
// stores the value that often, or only loads if the value is zero. It stays in
// ring 3, which every KVM can run.
var program = []byte{
	0x48, 0x8b, 0x3b, // 00: mov (%rbx),%rdi
	0x48, 0x8b, 0x0b, // 03: mov (%rbx),%rcx
	0x48, 0x8b, 0x33, // 06: mov (%rbx),%rsi
	0x48, 0x8b, 0x03, // 09: mov (%rbx),%rax
	0x48, 0x85, 0xc0, // 0c: test %rax,%rax
	0x74, 0x05, //       0f: jz 16
	0x48, 0x89, 0x07, // 11: mov %rax,(%rdi)
	0xeb, 0x03, //       14: jmp 19
	0x48, 0x8b, 0x17, // 16: mov (%rdi),%rdx
	0x48, 0x01, 0xf7, // 19: add %rsi,%rdi
	0x48, 0xff, 0xc9, // 1c: dec %rcx
	0x75, 0xeb, //       1f: jnz 0c
	0xeb, 0xdd, //       21: jmp 00
}

// A stripe is count pages from first on, stride pages apart.
type stripe struct{ first, count, stride int }

func span(first, count int) stripe { return stripe{first, count, 1} }

func (s stripe) addTo(set *dirtylog.Set) {
	for i := range s.count {
		set.Add(dirtylog.Run{First: s.first + i*s.stride, Count: 1})
	}
}

// A job is one run of the program.
type job struct {
	pages stripe
	value uint64
	done  chan<- error
}

// A machine runs the program on each of its vCPUs, which stand still between jobs.
type machine struct {
	method   dirtylog.Method
	mem      *dirtylog.Memory
	view     *dirtylog.View
	endExact func()
	pages    int

	jobs    [vcpuCount]chan job
	threads sync.WaitGroup
	undo    []func() error
	value   uint64 // the last that was written
}

// build leaves a machine that must be closed, even if it fails.
func (m *machine) build(ctx context.Context, system *kvm.System) (err error) {
	if m.mem, err = dirtylog.NewMemory(int64(m.pages) * pageSize); err != nil {
		return err
	}
	m.undo = append(m.undo, m.mem.Close)
	vm, err := system.CreateVM()
	if err != nil {
		return err
	}
	m.undo = append(m.undo, vm.Close)
	detach, err := m.mem.Attach(vm, m.method)
	if err != nil {
		return err
	}
	m.undo = append(m.undo, detach)
	ask, err := m.load()
	if err != nil {
		return err
	}
	for id := range m.jobs {
		vcpu, err := vm.CreateVCPU(id)
		if err != nil {
			return err
		}
		m.undo = append(m.undo, vcpu.Close)
		if err := enterRing3(system, vcpu, ask); err != nil {
			return err
		}
		m.jobs[id] = make(chan job)
		m.threads.Go(func() { m.serve(ctx, vcpu, m.jobs[id]) })
	}
	m.view = m.mem.Shadow().NewView()
	return nil
}

func (m *machine) close() (err error) {
	for _, jobs := range m.jobs {
		if jobs != nil {
			close(jobs)
		}
	}
	m.threads.Wait()
	for _, undo := range slices.Backward(m.undo) {
		err = errors.Join(err, undo())
	}
	return err
}

// load writes the program and its page tables, and returns the virtual address of askAddr.
func (m *machine) load() (ask uint64, _ error) {
	const table, leaf = 0x27, 0xe7 // open to ring 3, and accessed and dirty already
	var pdpt, pageDirs []byte
	for _, region := range append(m.mem.Regions(), dirtylog.Region{Addr: askAddr, Size: largePage}) {
		for at := uint64(0); at < region.Size; at += largePage {
			if len(pageDirs)%pageSize == 0 {
				pdpt = binary.LittleEndian.AppendUint64(pdpt, pageDirsAddr+uint64(len(pageDirs))|table)
			}
			ask = uint64(len(pageDirs)/8) * largePage
			pageDirs = binary.LittleEndian.AppendUint64(pageDirs, region.Addr+at|leaf)
		}
	}
	return ask, errors.Join(
		m.mem.Write(codeAddr, program), m.mem.Store64(pml4Addr, pdptAddr|table), m.mem.Write(pdptAddr, pdpt), m.mem.Write(pageDirsAddr, pageDirs))
}

func enterRing3(system *kvm.System, vcpu *kvm.VCPU, ask uint64) error {
	cpuid, err := system.SupportedCPUID()
	if err != nil {
		return err
	}
	var s kvm.Sregs
	if err := errors.Join(vcpu.SetCPUID(cpuid), vcpu.Sregs(&s)); err != nil {
		return err
	}
	s.CS = kvm.Segment{Selector: 0x33, Type: 11, Limit: 0xffff_ffff, Present: 1, DPL: 3, S: 1, L: 1, G: 1}
	s.SS = kvm.Segment{Selector: 0x2b, Type: 3, Limit: 0xffff_ffff, Present: 1, DPL: 3, S: 1, DB: 1, G: 1}
	s.TR.Type = 11                                                   // a busy 64-bit TSS, on which VMX insists
	s.CR0, s.CR3, s.CR4, s.EFER = 0x8000_0033, pml4Addr, 0x20, 0x500 // long mode
	// Interrupts are on, or on Bochs a guest that spins would never be preempted.
	return errors.Join(vcpu.SetSregs(&s), vcpu.SetRegs(&kvm.Regs{RIP: codeAddr, RFLAGS: 0x202, RBX: ask}))
}

func (m *machine) serve(ctx context.Context, vcpu *kvm.VCPU, jobs <-chan job) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	question, err := m.nextQuestion(ctx, vcpu)
	for j := range jobs {
		for _, word := range []uint64{uint64(j.pages.first) * pageSize, uint64(j.pages.count), uint64(j.pages.stride) * pageSize, j.value} {
			if err == nil {
				binary.LittleEndian.PutUint64(question, word)
				question, err = m.nextQuestion(ctx, vcpu)
			}
		}
		j.done <- err
	}
}

// nextQuestion runs the guest until it asks for a word, and returns where that goes.
func (m *machine) nextQuestion(ctx context.Context, vcpu *kvm.VCPU) ([]byte, error) {
	for ctx.Err() == nil {
		exit, err := vcpu.Run()
		switch exit := exit.(type) {
		case nil:
		case *kvm.MMIOExit:
			return exit.Data, nil
		case *kvm.DirtyRingFullExit:
			err = m.mem.Shadow().Harvest()
		default:
			err = fmt.Errorf("the guest stopped: %v", exit)
		}
		if err != nil && !errors.Is(err, unix.EINTR) {
			return nil, err
		}
	}
	return nil, context.Cause(ctx)
}

// start has a vCPU store value in each of the pages, or read them if it is zero.
func (m *machine) start(vcpu int, pages stripe, value uint64) <-chan error {
	done := make(chan error, 1)
	m.jobs[vcpu] <- job{pages, value, done}
	return done
}

// fresh returns a value that no page holds.
func (m *machine) fresh() uint64 {
	m.value++
	return m.value
}
