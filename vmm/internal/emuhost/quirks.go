package emuhost

import (
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/kvm"
)

// QEMU 7.2 has two races between the threads of its emulated CPUs, and either crashes the host. This file keeps clear of them.
//
// A CPU that translates code while another writes it may keep the stale translation. The kernel patches its own code
// through a breakpoint, so it dies on a breakpoint that is no longer there. The host therefore boots on one CPU, pins the
// code that KVM and cgroups would patch later, and only then starts the other CPUs.
//
// Whenever any CPU loads its FPU state, QEMU clears a flag of CPU 0's without a lock (cpu_clear_ignne). That can undo a
// change to the same word, which also says whether nested paging is on, and a guest then runs in the host's memory. So the
// host has one CPU more than it uses, and nothing that could run a guest is scheduled on CPU 0.

// spareCPUs is how many CPUs the host has beyond those that it uses.
const spareCPUs = 1

// pinKVM holds idle machines, so that the kernel's static keys for KVM stay on rather than flip as VMs come and go: the one
// for preempt notifiers, and those for vCPUs whose local APIC is missing, or is disabled by hardware or by software.
// They must stay reachable, and end with the host.
func pinKVM() (held []io.Closer, err error) {
	system, err := kvm.Open()
	if err != nil {
		return nil, err
	}
	defer system.Close()

	for _, withAPIC := range []bool{false, true} {
		vm, err := system.CreateVM()
		if err != nil {
			return nil, err
		}
		held = append(held, vm)
		if withAPIC {
			if err := vm.CreateIRQChip(); err != nil {
				return nil, err
			}
		}
		cpu, err := vm.CreateVCPU(0)
		if err != nil {
			return nil, err
		}
		held = append(held, cpu)
		if err := disableAPIC(cpu); err != nil {
			return nil, err
		}
	}
	return held, nil
}

// disableAPIC disables by hardware a local APIC that a reset has left disabled by software.
func disableAPIC(cpu *kvm.VCPU) error {
	const globalEnable = 1 << 11
	var s kvm.Sregs
	if err := cpu.Sregs(&s); err != nil {
		return err
	}
	s.APICBase &^= globalEnable
	return cpu.SetSregs(&s)
}

// pinCgroups leaves an empty cgroup with limits, since the first and the last such one flip static keys in the scheduler and
// in the allocators. A kernel that lacks these controllers has none of those keys.
func pinCgroups() {
	_ = os.WriteFile("/sys/fs/cgroup/cgroup.subtree_control", []byte("+cpu +memory"), 0)
	_ = os.Mkdir("/sys/fs/cgroup/pinned", 0o755)
	_ = os.WriteFile("/sys/fs/cgroup/pinned/cpu.max", []byte("100000"), 0)
}

// startCPUs brings up every CPU but the first, and confines the calling thread and its future children to those.
func startCPUs() error {
	var usable unix.CPUSet
	for cpu := spareCPUs; ; cpu++ {
		dir := fmt.Sprintf("/sys/devices/system/cpu/cpu%d", cpu)
		if _, err := os.Stat(dir); err != nil {
			break
		}
		if err := os.WriteFile(filepath.Join(dir, "online"), []byte("1"), 0); err != nil {
			return fmt.Errorf("start CPU %d: %w", cpu, err)
		}
		usable.Set(cpu)
	}
	if err := unix.SchedSetaffinity(0, &usable); err != nil {
		return fmt.Errorf("leave CPU 0: %w", err)
	}
	// An interrupt on CPU 0 would wake two of QEMU's threads in turn. Some cannot be moved, which does no harm.
	interrupts, _ := filepath.Glob("/proc/irq/*/smp_affinity_list")
	for _, path := range interrupts {
		_ = os.WriteFile(path, fmt.Appendf(nil, "%d-%d", spareCPUs, spareCPUs+usable.Count()-1), 0)
	}
	return nil
}
