package oldlinux

import "testing"

func TestOnlyUserfaultfdIsExcusedAndOnlyOnAnOldKernel(t *testing.T) {
	for release, want := range map[string]bool{"5.15.0": true, "6.1.0-50-amd64": true, "6.7": false, "6.12.1-arch1-1": false, "7.0.0": false, "": false} {
		if Lacks(release, "uffd") != want || Lacks(release, "ring") {
			t.Errorf("Linux %q lacks uffd: %v, and ring: %v", release, Lacks(release, "uffd"), Lacks(release, "ring"))
		}
	}
}
