//go:build linuxguest

package kvm

import "testing"

func TestLinuxHostAppliesTheTSCOffset(t *testing.T) {
	m := newMachine(t, 0x0f, 0x31, 0x89, 0x13) // rdtsc; mov %edx,(%rbx)
	check(t, m.cpu.SetTSCOffset(0x40<<56))
	if offset, err := m.cpu.TSCOffset(); offset != 0x40<<56 || err != nil {
		t.Errorf("TSCOffset = %#x, %v", offset, err)
	}
	if high := runTo[*MMIOExit](t, m.cpu).Data; high[3] != 0x40 {
		t.Errorf("the upper half of the guest's TSC is % x", high)
	}
}
