package sandbox

import (
	"syscall"
	"testing"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/vmm/api"
)

// The emulated host's disk is sparse, and by itself seems nearly empty however full the real one is.
func TestDfPromisesNoMoreThanTheRealDiskHas(t *testing.T) {
	r := linux(t)
	free := func() int64 {
		var system syscall.Statfs_t
		check(t, syscall.Statfs(r.Dir, &system))
		return int64(system.Bavail) * system.Frsize
	}
	const othersUse = 1 << 30
	before, shown, after := free(), harness.MustJSON[api.DiskUsage](r, "df").FreeBytes, free()
	if shown <= 0 || shown > max(before, after)+othersUse {
		t.Errorf("df shows %d MiB free, and the real disk has %d", shown>>20, after>>20)
	}
}
