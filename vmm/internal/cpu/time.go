package cpu

import (
	"cmp"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/kvm"
)

// Time is one instant on both of a guest's clocks, with the timers set on them.
type Time struct {
	instant
	deadlines []uint64 // each vCPU's TSC deadline
}

type instant struct {
	Clock uint64 // kvmclock, in nanoseconds
	TSC   uint64
	KHz   uint32
}

func alike(a, b uint32) bool {
	return uint64(max(a, b)-min(a, b))*1_000_000 <= uint64(b)*tolerancePPM()
}

// NewTime returns room for [Group.SaveTime].
func (g *Group) NewTime() Time { return Time{deadlines: make([]uint64, len(g.VCPUs))} }

// CopyFrom makes t equal to other, which belongs to the same machine.
func (t *Time) CopyFrom(other *Time) {
	t.instant = other.instant
	copy(t.deadlines, other.deadlines)
}

// SaveTime reads the clocks. It must precede [Group.Save]: KVM zeroes a deadline
// as it posts the timer's interrupt to the local APIC, so the other order could
// miss both.
func (g *Group) SaveTime(t *Time) error {
	clock, base, err := g.now()
	if err != nil {
		return err
	}
	t.instant = instant{Clock: clock, KHz: g.khz}
	for i, vcpu := range g.VCPUs {
		// A guest can set its vCPUs apart. The latest wins, so that none goes back.
		t.TSC = max(t.TSC, base+offsetOf(vcpu))
		if t.deadlines[i], err = g.msr(vcpu, msrTSCDeadline); err != nil {
			return err
		}
	}
	return nil
}

// offsetOf is zero on a host that has no offsets; base then includes it.
func offsetOf(vcpu *kvm.VCPU) uint64 {
	offset, err := vcpu.TSCOffset()
	if err != nil {
		return 0
	}
	return offset
}

// now returns kvmclock, and the guest's TSC less its offset. KVM reads both at
// one instant if it can; otherwise the TSC is a little later.
func (g *Group) now() (clock, base uint64, err error) {
	if err := g.vm.Clock(&g.reading); err != nil {
		return 0, 0, err
	}
	if g.reading.Flags&kvm.ClockHostTSC != 0 && alike(g.khz, g.hostKHz) {
		return g.reading.Clock, g.reading.HostTSC, nil
	}
	tsc, err := g.msr(g.VCPUs[0], msrTSC)
	return g.reading.Clock, tsc - offsetOf(g.VCPUs[0]), err
}

func (g *Group) checkTime(t *Time) error {
	if g.noOffsets != nil {
		return fmt.Errorf("this host cannot set a guest's TSC exactly (%w); use Linux 5.16 or later", g.noOffsets)
	}
	if !g.canRunAt(t.KHz) {
		return fmt.Errorf("its TSC ran at %d kHz, and this host's runs at %d kHz and cannot be scaled; resume it on a host like the first",
			t.KHz, g.hostKHz)
	}
	return nil
}

func (g *Group) canRunAt(khz uint32) bool {
	if alike(khz, g.hostKHz) {
		return true
	}
	scaling, err := g.system.Capability(kvm.CapTSCControl)
	return err == nil && scaling > 0 && khz > 0
}

// LoadTime makes both clocks go on from t. Call it just before the vCPUs run,
// because the clocks do not wait for them.
func (g *Group) LoadTime(t *Time) error {
	// KVM takes vCPUs as synchronised only at one frequency, so that comes first.
	if t.KHz != g.khz && g.canRunAt(t.KHz) {
		for _, vcpu := range g.VCPUs {
			if err := vcpu.SetTSCKHz(t.KHz); err != nil {
				return err
			}
		}
		g.khz = t.KHz
	}
	// With no flags, KVM does not add the real time that has passed since t.
	if err := g.vm.SetClock(&kvm.Clock{Clock: t.Clock}); err != nil {
		return err
	}
	clock, base, err := g.now()
	if err != nil {
		return err
	}
	elapsed := uint64(max(int64(clock-t.Clock), 0))
	offset := t.TSC + elapsed*uint64(g.khz)/1_000_000 - base
	for _, vcpu := range g.VCPUs {
		// Check has refused a guest that needs offsets on a host that lacks them.
		if err := vcpu.SetTSCOffset(offset); err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENXIO) {
			return err
		}
	}
	// A deadline counts from the TSC as it is when written, and is ignored unless
	// the local APIC has been loaded. Zero may hide an interrupt that was on its
	// way, so the timer fires once more.
	for i, vcpu := range g.VCPUs {
		if err := g.setMSR(vcpu, msrTSCDeadline, cmp.Or(t.deadlines[i], t.TSC)); err != nil {
			return err
		}
	}
	return nil
}

// NotePause tells the guest that it was stopped, so that its watchdogs do not
// take the gap for a lockup.
func (g *Group) NotePause() error {
	for _, vcpu := range g.VCPUs {
		// EINVAL: the guest has not enabled kvmclock.
		if err := vcpu.KVMClockCtrl(); err != nil && !errors.Is(err, unix.EINVAL) {
			return err
		}
	}
	return nil
}
