package vmm_test

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/ramify-vmm/ramify/guest"
	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm"
)

// booted is Linux at the instant when it first takes commands. Any number of
// machines can start from it.
var booted = sync.OnceValue(func() *snapshot.Snapshot {
	ctx := context.Background()
	files, err := guest.Open(ctx, "busybox", nil)
	check(err)
	defer files.Close()
	m, err := vmm.New(vmm.Config{Memory: 128 << 20})
	check(err)
	defer m.Close()
	check(m.Boot(ctx, vmm.Guest{Kernel: files.Kernel, Initramfs: files.Initramfs, Image: files.Image, DiskSize: 1 << 30}))
	_, err = m.Agent().Ping(ctx)
	check(err)
	s, _, err := m.Snapshot(ctx, vmm.SnapshotOptions{})
	check(err)
	return s
})

// target counts its runs, and has a bug that wrecks the system.
const target = `echo >>/runs; printf 'run %d' "$(wc -l </runs)"; if grep -q %n; then rm /usr/bin/busybox; kill -SEGV $$; fi`

// A fuzzer rolls one machine back before each input, so every run is the first.
// A rollback copies only the pages that the last run wrote.
func Example_fuzzer() {
	ctx := context.Background()
	m, err := vmm.New(vmm.Config{Memory: 128 << 20})
	check(err)
	defer m.Close()

	for _, input := range []string{"%s", "%n", "%d"} {
		check(m.Restore(ctx, booted()))
		var output strings.Builder
		result, err := m.Agent().Exec(ctx, wire.Command{
			Args: []string{"sh", "-c", target}, Stdin: strings.NewReader(input), Stdout: &output,
		})
		check(err)
		fmt.Printf("%s: %s, exit code %d\n", input, &output, result.Code)
	}
}
