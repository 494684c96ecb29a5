//go:build linuxguest

package workload

import "testing"

// A KVM that cannot run Linux may hide AVX, and leave the YMM register untested.
func TestLinuxHostVerifyFindsDamage(t *testing.T) { TestVerifyFindsDamage(t) }
