//go:build linuxguest

package workload

import "testing"

// Only a KVM that runs Linux runs the guest's ring 0 on the processor, and obeys its CPUID.
func TestLinuxHostRunsTheWorkloads(t *testing.T) {
	t.Run("boot", TestEveryWorkloadBootsAndVerifies)
	t.Run("damage", TestVerifyFindsDamage)
}
