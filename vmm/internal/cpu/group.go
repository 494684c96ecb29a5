// Package cpu sets up a machine's vCPUs, and saves and loads the state that KVM
// holds for them, for the interrupt controllers and for the clocks. The order
// of those calls matters throughout; each rule stands beside the call that it
// governs.
package cpu

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ramify-vmm/ramify/kvm"
)

// A Group is the vCPUs of one machine. No vCPU may be running during a call, but for
// [Group.Check]: an ioctl on one waits until it leaves the guest, which an idle one never does.
type Group struct {
	VCPUs []*kvm.VCPU

	system  *kvm.System
	vm      *kvm.VM
	offered []kvm.CPUIDEntry
	hostKHz uint32
	// noOffsets is why KVM has no TSC offsets, or nil.
	noOffsets error

	// Set by Reset or the first Load.
	cpuid [][]kvm.CPUIDEntry
	msrs  []kvm.MSR
	khz   uint32

	// Room for calls during a pause, which must not allocate.
	one     [1]kvm.MSR
	reading kvm.Clock
}

// New makes the interrupt controllers and count vCPUs.
func New(system *kvm.System, vm *kvm.VM, count int) (g *Group, err error) {
	readHost()
	g = &Group{system: system, vm: vm}
	if g.offered, err = offered(system); err != nil {
		return nil, err
	}
	// Four pages that Intel hosts need, in the hole below 4 GiB.
	if err := errors.Join(vm.SetIdentityMapAddr(0xfffb_c000), vm.SetTSSAddr(0xfffb_d000), vm.CreateIRQChip()); err != nil {
		return nil, err
	}
	for id := range count {
		vcpu, err := vm.CreateVCPU(id)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("making vCPU %d of %d: %w", id+1, count, err), g.Close())
		}
		g.VCPUs = append(g.VCPUs, vcpu)
	}
	if g.hostKHz, err = g.VCPUs[0].TSCKHz(); err != nil {
		return nil, errors.Join(err, g.Close())
	}
	g.khz = g.hostKHz
	_, g.noOffsets = g.VCPUs[0].TSCOffset()
	return g, nil
}

// Close releases the vCPUs.
func (g *Group) Close() (err error) {
	for _, vcpu := range g.VCPUs {
		err = errors.Join(err, vcpu.Close())
	}
	return err
}

// Reset prepares new vCPUs for a boot, as the host's processor or as the baseline
// called name. enter sets the first one's registers; the others wait for the guest
// to start them.
func (g *Group) Reset(name string, enter func(*kvm.Regs, *kvm.Sregs)) (err error) {
	if name, err = ParseBaseline(name); err != nil {
		return err
	}
	model := g.offered
	if name != "" {
		if model, err = baseline(name, g.offered); err != nil {
			return err
		}
	}
	const mtrrDefault, enabledWriteBack = 0x2ff, 1<<11 | 6 // as firmware would leave it
	for id, vcpu := range g.VCPUs {
		cpuid := withTopology(model, uint32(id), uint32(len(g.VCPUs)))
		g.cpuid = append(g.cpuid, cpuid)
		if err := errors.Join(vcpu.SetCPUID(cpuid), g.setMSR(vcpu, mtrrDefault, enabledWriteBack), enableVectors(vcpu, cpuid)); err != nil {
			return err
		}
	}
	first := g.VCPUs[0]
	if g.msrs, err = stateMSRs(g.system, first); err != nil {
		return err
	}
	if name != "" {
		g.msrs = slices.DeleteFunc(g.msrs, func(m kvm.MSR) bool { return !within(baselineMSRs, m.Index) && !within(unlisted, m.Index) })
	}
	var r registers
	if err := first.Sregs(&r.Sregs); err != nil {
		return err
	}
	enter(&r.Regs, &r.Sregs)
	return errors.Join(first.SetRegs(&r.Regs), first.SetSregs(&r.Sregs))
}

// enableVectors starts XCR0 at the value that a guest will give it. An emulated
// processor may not tell KVM of the guest's own XSETBV, and KVM would then report
// and save too small an XSAVE area.
func enableVectors(vcpu *kvm.VCPU, cpuid []kvm.CPUIDEntry) error {
	components := leaf(cpuid, 0xd, 0).EAX
	if components == 0 {
		return nil
	}
	xcrs := kvm.XCRs{Count: 1}
	xcrs.XCRs[0].Value = uint64(components)
	return vcpu.SetXCRs(&xcrs)
}

// Save fills in s but for its Time, which must have been saved just before.
// Devices must be quiet, or an interrupt could land between two reads.
func (g *Group) Save(s *State) error {
	// Reading the run state delivers a pending INIT or SIPI, which changes the
	// registers and the local APIC. So it comes first.
	for i, vcpu := range g.VCPUs {
		c := &s.vcpus[i]
		err := errors.Join(
			vcpu.MPState(&c.MP),
			vcpu.Regs(&c.Regs),
			vcpu.Sregs(&c.Sregs),
			vcpu.XSave(&c.XSave),
			vcpu.XCRs(&c.XCRs),
			vcpu.DebugRegs(&c.Debug),
			vcpu.MSRs(c.msrs),
			vcpu.LAPIC(&c.LAPIC),
			vcpu.Events(&c.Events),
		)
		if err != nil {
			return fmt.Errorf("saving vCPU %d: %w", i, err)
		}
	}
	for i := range s.chips {
		if err := g.vm.IRQChip(kvm.ChipID(i), &s.chips[i]); err != nil {
			return err
		}
	}
	return nil
}

// Check reports why s cannot be loaded, and touches no vCPU. exactTime says
// that the guest relies on its clocks.
func (g *Group) Check(s *State, exactTime bool) error {
	if len(s.vcpus) != len(g.VCPUs) {
		return fmt.Errorf("it has %d vCPUs and the machine %d", len(s.vcpus), len(g.VCPUs))
	}
	for i, c := range s.vcpus {
		if err := errors.Join(checkLeaves(c.cpuid), checkMSRs(c.msrs)); err != nil {
			return fmt.Errorf("it is damaged or forged: %w", err)
		}
		if err := checkFit(c.cpuid, g.offered); err != nil {
			return fmt.Errorf("%w; resume it on a processor like the first, or boot with a CPU baseline that both have", err)
		}
		if g.cpuid != nil && !slices.Equal(c.cpuid, g.cpuid[i]) {
			return errors.New("its guest saw another processor than this machine's did; resume it as a new machine")
		}
	}
	if exactTime {
		return g.checkTime(&s.Time)
	}
	return nil
}

// Load sets all of s but its Time, which [Group.LoadTime] sets when the vCPUs
// are about to run. Memory must be in place, since some MSRs point into it.
// Interrupts that are raised before Load returns are lost.
func (g *Group) Load(s *State) error {
	used := g.cpuid != nil
	for i, vcpu := range g.VCPUs {
		c := &s.vcpus[i]
		var err error
		if used {
			err = flushTLB(vcpu, c.Sregs)
		} else {
			// CPUID decides which MSRs and timer modes exist.
			g.cpuid, err = append(g.cpuid, c.cpuid), vcpu.SetCPUID(c.cpuid)
		}
		if err == nil {
			err = loadVCPU(vcpu, c)
		}
		if err != nil {
			return fmt.Errorf("loading vCPU %d: %w", i, err)
		}
	}
	g.msrs = s.vcpus[0].msrs
	// The IOAPIC delivers its pending interrupts again as it is set, so every
	// local APIC must be there to take them.
	for i := range s.chips {
		if err := g.vm.SetIRQChip(&s.chips[i]); err != nil {
			return err
		}
	}
	return nil
}

func loadVCPU(vcpu *kvm.VCPU, c *vcpuState) error {
	return errors.Join(
		vcpu.SetRegs(&c.Regs),   // drops a pending exception, so before the events
		vcpu.SetSregs(&c.Sregs), // holds the APIC's base and mode, so before the APIC
		vcpu.SetXCRs(&c.XCRs),
		vcpu.SetXSave(maskXSave(c.XSave, c.cpuid)),
		vcpu.SetDebugRegs(&c.Debug),
		vcpu.SetLAPIC(&c.LAPIC),
		vcpu.SetMSRs(c.msrs),
		vcpu.SetEvents(&c.Events),
		vcpu.SetMPState(&c.MP), // setting the other registers may make a vCPU runnable
	)
}

// flushTLB makes a used vCPU forget its translations. KVM does that only when a
// control register changes, and page tables can differ under an equal CR3.
func flushTLB(vcpu *kvm.VCPU, next kvm.Sregs) error {
	const writeProtect = 1 << 16
	next.CR0 ^= writeProtect
	next.InterruptBitmap = [4]uint64{}
	return vcpu.SetSregs(&next)
}

func (g *Group) msr(vcpu *kvm.VCPU, index uint32) (uint64, error) {
	g.one[0] = kvm.MSR{Index: index}
	err := vcpu.MSRs(g.one[:])
	return g.one[0].Value, err
}

func (g *Group) setMSR(vcpu *kvm.VCPU, index uint32, value uint64) error {
	g.one[0] = kvm.MSR{Index: index, Value: value}
	return vcpu.SetMSRs(g.one[:])
}
