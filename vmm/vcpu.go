package vmm

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/devices"
	"github.com/ramify-vmm/ramify/kvm"
	"github.com/ramify-vmm/ramify/vmm/internal/machine/acpi"
)

// startThreads gives each vCPU a thread, and returns when all are parked.
func (m *Machine) startThreads() {
	pid, threads := os.Getpid(), make([]int, len(m.cpus.VCPUs))
	m.gate = newGate(len(threads), func() {
		self := unix.Gettid()
		for i, vcpu := range m.cpus.VCPUs {
			// The flag stops a vCPU that has yet to enter, the signal one that has.
			vcpu.SetImmediateExit(true)
			if threads[i] != self {
				_ = unix.Tgkill(pid, threads[i], unix.SIGURG) // fails only if the thread has ended
			}
		}
	})
	for i, vcpu := range m.cpus.VCPUs {
		m.threads.Go(func() {
			// KVM makes a vCPU that changes threads wait for an RCU grace period.
			// The thread keeps the default scheduling policy. SCHED_IDLE would let the threads that
			// carry a response run sooner, but any busy program could then starve the guest.
			// SCHED_BATCH and a longer slice gain nothing.
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			threads[i] = unix.Gettid()
			for m.gate.park() {
				vcpuThread{m, i, vcpu}.run()
			}
		})
	}
	m.gate.awaitParked()
	m.affinity = newBootAffinity(threads)
}

// A vcpuThread runs one vCPU and handles its exits.
type vcpuThread struct {
	m    *Machine
	id   int
	vcpu *kvm.VCPU
}

// run runs the vCPU until the gate wants it.
//
// It never returns straight after an exit for I/O. Half of the instruction is then in
// kernel state that no ioctl can save, and only the next KVM_RUN completes it.
func (t vcpuThread) run() {
	m, id, vcpu := t.m, t.id, t.vcpu
	for m.life.Err() == nil {
		exit, err := vcpu.Run()
		switch {
		case err == nil:
			t.handle(exit)
		case errors.Is(err, unix.EAGAIN) && id == 0:
			// The others get it when they are woken before the guest has started them. The
			// first needs no start, so KVM has failed to make a thread at the VM's first run.
			m.end(Dead, "KVM cannot start a thread for this VM: raise the limit on tasks (pids.max of the cgroup, or ulimit -u)")
		case errors.Is(err, unix.EINTR), errors.Is(err, unix.EAGAIN):
			// Cleared before the look at the gate, so that no kick is lost.
			vcpu.SetImmediateExit(false)
			if m.gate.wanted.Load() {
				return
			}
		case errors.Is(err, unix.EFAULT):
			m.end(Dead, fmt.Sprintf("vCPU %d touched memory that the host cannot supply: the host is out of memory, or a layer is damaged", id))
		default:
			m.end(Dead, fmt.Sprintf("vCPU %d cannot run: %v", id, err))
		}
	}
	m.gate.shut()
}

func (t vcpuThread) handle(exit kvm.Exit) {
	m, id := t.m, t.id
	switch exit := exit.(type) {
	case *kvm.MMIOExit:
		m.board.mmio(m.gate.running, exit.Addr, exit.Data, exit.Write)
	case *kvm.IOExit:
		for i := range exit.Count {
			t.port(exit.Port, exit.Data[i*exit.Size:][:exit.Size], exit.Write)
		}
	case *kvm.DirtyRingFullExit:
		if err := m.mem.Shadow().Harvest(); err != nil {
			m.end(Dead, fmt.Sprintf("the dirty ring of vCPU %d is full: %v", id, err))
		}
	case *kvm.ShutdownExit:
		var r kvm.Regs
		_ = t.vcpu.Regs(&r) // only for the message
		m.end(Panicked, fmt.Sprintf("vCPU %d had a triple fault at %#x", id, r.RIP))
	default:
		m.end(Dead, fmt.Sprintf("KVM cannot run vCPU %d any further: %v", id, exit))
	}
}

func (t vcpuThread) port(port uint16, data []byte, write bool) {
	m := t.m
	switch {
	case write && port == acpi.SleepControlPort && data[0] == acpi.PowerOffValue:
		m.end(Exited, "the guest powered off")
	case write && port == acpi.ResetPort && data[0] == acpi.ResetValue:
		m.rebooted()
	default:
		m.board.port(port, data, write)
	}
}

// line returns the interrupt line with this number.
func (m *Machine) line(gsi uint32) devices.Line {
	return func(level bool) {
		// Synchronous, unlike an irqfd, so that no interrupt is on its way while
		// the controllers are saved.
		if err := m.vm.IRQLine(gsi, level); err != nil {
			m.finish(&End{State: Dead, Reason: fmt.Sprintf("raising interrupt %d: %v", gsi, err)})
		}
	}
}
