package kvm

import (
	"errors"
	"fmt"
)

// Debian 12's header lacks these two, so TestKernelHeaderAgrees does not check them.
var preFaultMemory = define[preFaultRange]("KVM_PRE_FAULT_MEMORY", read|write, 0xd5)

// preFaultRange is struct kvm_pre_fault_memory.
type preFaultRange struct {
	gpa, size uint64
	_         [6]uint64
}

// PreFault maps whole pages into the guest as its reading them would, without
// the exits. A page that this process can write without a fault is mapped
// writable, and the dirty log then has it. It takes Linux 6.11 and nested paging.
//
// A vCPU with a dirty ring gives [errors.ErrUnsupported]. Only Run stops for a full
// ring; here KVM would overwrite its entries and log a warning on the host.
func (c *VCPU) PreFault(gpa, size uint64) error {
	if c.hasRing {
		return fmt.Errorf("%s would overrun the dirty ring: %w", preFaultMemory.name, errors.ErrUnsupported)
	}
	// KVM may stop early, and leaves the rest in the argument.
	for rest := (preFaultRange{gpa: gpa, size: size}); rest.size > 0; {
		if err := transfer(c.fd, preFaultMemory, &rest); err != nil {
			return err
		}
	}
	return nil
}
