package cpu

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ramify-vmm/ramify/kvm"
)

const (
	msrTSC         = 0x10
	msrTSCDeadline = 0x6e0
)

type msrRange struct{ first, last uint32 }

func within(ranges []msrRange, index uint32) bool {
	return slices.ContainsFunc(ranges, func(r msrRange) bool { return r.first <= index && index <= r.last })
}

// unlisted are state that KVM's own list leaves out: the MTRRs.
var unlisted = []msrRange{{0x200, 0x20f}, {0x250, 0x250}, {0x258, 0x259}, {0x268, 0x26f}, {0x2ff, 0x2ff}}

// unsaved are on KVM's list but not in a snapshot. Everything else on that list
// is saved, so an MSR that a later kernel adds is not missed.
var unsaved = []msrRange{
	// Part of the clock, which is set last.
	{msrTSC, msrTSC}, {msrTSCDeadline, msrTSCDeadline},
	// Not state but commands: a write makes KVM store the wall clock in guest RAM.
	{0x11, 0x11}, {0x4b56_4d00, 0x4b56_4d00},
	// The old name of the kvmclock MSR. Writing it turns the stable clock off.
	{0x12, 0x12},
	// These belong to features that CPUID hides.
	{0x4b56_4d02, 0x4b56_4dff}, // KVM's other paravirtual features
	{0x4000_0000, 0x4000_01ff}, // Hyper-V
	{0x480, 0x493},             // VMX
	{0xc001_0114, 0xc001_0117}, // SVM
	{0xc000_0104, 0xc000_0104}, // SVM's TSC ratio
	{0x17a, 0x17b},             // machine checks
	{0x4d0, 0x4d0},
	{0x560, 0x58f}, // processor trace
	{0x6a0, 0x6a8}, // shadow stacks
	{0xc1, 0xd2},   // performance counters, but see below
	{0x186, 0x197},
	{0x309, 0x30c},
	{0x38d, 0x390},
	{0x3f1, 0x3f2},
	{0x600, 0x600},
	{0x1d9, 0x1d9}, // branch records
	{0xc000_0300, 0xc000_0303},
	{0xc001_0000, 0xc001_0007},
	{0xc001_0200, 0xc001_020b},
}

// msrPlatformInfo lies among the counters' numbers and is state.
const msrPlatformInfo = 0xce

func saved(index uint32) bool { return !within(unsaved, index) || index == msrPlatformInfo }

// checkMSRs refuses those that no snapshot holds. KVM lets the host set an MSR even
// if CPUID hides its feature.
func checkMSRs(msrs []kvm.MSR) error {
	for _, m := range msrs {
		if !saved(m.Index) {
			return fmt.Errorf("it sets MSR %#x, which ramify never saves", m.Index)
		}
	}
	return nil
}

// stateMSRs returns the MSRs that make up the state of vcpu, whose CPUID is set.
func stateMSRs(system *kvm.System, vcpu *kvm.VCPU) ([]kvm.MSR, error) {
	indexes, err := system.MSRIndexes()
	if err != nil {
		return nil, err
	}
	for _, r := range unlisted {
		for index := r.first; index <= r.last; index++ {
			indexes = append(indexes, index)
		}
	}
	var msrs []kvm.MSR
	for _, index := range indexes {
		if saved(index) && !slices.Contains(msrs, kvm.MSR{Index: index}) {
			msrs = append(msrs, kvm.MSR{Index: index})
		}
	}
	// The list is the host's. What KVM will not even read on this vCPU, the
	// guest cannot hold state in. From here on a short transfer is an error.
	for {
		var refused *kvm.MSRError
		if err := vcpu.MSRs(msrs); !errors.As(err, &refused) {
			return msrs, err
		}
		msrs = slices.Delete(msrs, refused.Done, refused.Done+1)
	}
}
