package vmm_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/ramify-vmm/ramify/dirtylog"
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

// A harness gives the guest an input in its first register, and takes the result in its second.
type harness struct {
	input  atomic.Uint32
	report func(result uint32)
}

func (h *harness) Access(_ context.Context, offset uint64, p []byte, write bool) {
	switch {
	case len(p) != 4:
	case write && offset == 4:
		h.report(binary.LittleEndian.Uint32(p))
	case !write:
		binary.LittleEndian.PutUint32(p, h.input.Load())
	}
}

func (*harness) Save() []byte         { return nil }
func (*harness) Restore([]byte) error { return nil }

// A ResetLoop is for a target that reports to a device. The vCPU's own thread then does each rollback.
func ExampleResetLoop() {
	ctx := context.Background()
	var loop vmm.ResetLoop
	h := new(harness)
	h.report = func(result uint32) {
		fmt.Printf("%d gives %d\n", h.input.Load(), result)
		loop.Reset()
	}
	m, err := vmm.New(vmm.Config{
		Memory: 128 << 20, Tracker: dirtylog.Adaptive(),
		Devices: []func(*dirtylog.Memory) vmm.Device{func(*dirtylog.Memory) vmm.Device { return h }},
	})
	check(err)
	defer m.Close()
	check(m.Restore(ctx, booted()))

	// The snapshot has the target waiting for an input.
	script := fmt.Sprintf(`until n=$(($(devmem %d 32))); [ $n != 0 ]; do :; done; devmem %d 32 $((n * n))`, vmm.DeviceBase, vmm.DeviceBase+4)
	_, err = m.Agent().StartJob(ctx, wire.Command{Args: []string{"sh", "-c", script}})
	check(err)
	waiting, _, err := m.Snapshot(ctx, vmm.SnapshotOptions{})
	check(err)
	defer waiting.Close()

	inputs := []uint32{3, 5, 8, 0}
	check(loop.Run(ctx, m, waiting, func() bool {
		h.input.Store(inputs[0])
		inputs = inputs[1:]
		return len(inputs) > 0
	}))
}
