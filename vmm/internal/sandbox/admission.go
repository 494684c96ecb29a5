package sandbox

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/ramify-vmm/ramify/guest/size"
)

const (
	// memoryReserve is the host's memory that admission never hands out.
	memoryReserve = 256 << 20
	// workerCost is what a worker holds before its guest has written anything.
	workerCost = 8 << 20
	// bootCost is what Linux touches on its way to the agent.
	bootCost = 96 << 20
	// KVM keeps about ten bytes for each page of a machine, and a guest's
	// kernel sixty-four.
	kvmShare, guestShare = 400, 64
)

// footprint estimates the host memory that a VM holds when it first answers.
// Its nominal size hardly counts, since an untouched page costs nothing.
func footprint(memory int64, bootsLinux bool) int64 {
	n := workerCost + memory/kvmShare
	if bootsLinux {
		n += min(memory, bootCost+memory/guestShare)
	}
	return n
}

type hostMemory struct{ total, available int64 }

func readHostMemory() (hostMemory, error) {
	text, err := os.ReadFile("/proc/meminfo")
	if err != nil {
		return hostMemory{}, err
	}
	return parseMeminfo(string(text))
}

func parseMeminfo(text string) (hostMemory, error) {
	field := func(name string) (int64, error) {
		_, rest, _ := strings.Cut(text, name+":")
		var kib int64
		if _, err := fmt.Sscanf(rest, "%d kB", &kib); err != nil {
			return 0, fmt.Errorf("read %s in /proc/meminfo: %w", name, err)
		}
		return kib << 10, nil
	}
	total, totalErr := field("MemTotal")
	available, availableErr := field("MemAvailable")
	return hostMemory{total: total, available: available}, errors.Join(totalErr, availableErr)
}

// admission refuses VMs that the host has no room for.
type admission struct {
	read func() (hostMemory, error)

	mu       sync.Mutex
	promised int64 // to VMs that are starting; guarded by mu
}

// admit sets memory aside for n VMs, until they have started and the host's
// own figure counts them.
func (a *admission) admit(n int, each int64) (started func(), err error) {
	if n == 0 {
		return func() {}, nil
	}
	memory, err := a.read()
	if err != nil {
		return nil, err
	}
	need := int64(n) * each
	a.mu.Lock()
	defer a.mu.Unlock()
	if room := max(0, memory.available-a.promised-memoryReserve); need > room {
		return nil, refuse(ErrUnavailable, "starting %d VMs takes about %s of memory, and the host has %s beyond its reserve of %s; ask for fewer, or remove or suspend some",
			n, size.Format(need), size.Format(room), size.Format(memoryReserve))
	}
	a.promised += need
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.promised -= need
	}, nil
}
