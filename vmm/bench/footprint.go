package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/vmm/internal/osutil"
)

// The two measures of a footprint that each stand for all of it.
const (
	wholeHost = "all, by meminfo"
	processes = "daemon and workers, by PSS"
)

// A footprint is memory in use on the host, in bytes.
type footprint struct {
	// total is all that is neither free nor a file's cache. The next four are parts of it.
	total, anonymous, pageTables, slab, vmalloc int64
	// proportional is the PSS of the daemon and its VMs' workers.
	proportional int64
}

func (f footprint) less(g footprint) footprint {
	return footprint{
		f.total - g.total, f.anonymous - g.anonymous, f.pageTables - g.pageTables,
		f.slab - g.slab, f.vmalloc - g.vmalloc, f.proportional - g.proportional,
	}
}

type share struct {
	name  string
	bytes int64
}

func (f footprint) parts() []share {
	return []share{
		{wholeHost, f.total},
		{"of it anonymous and shared", f.anonymous},
		{"of it page tables", f.pageTables},
		{"of it slab", f.slab},
		{"of it vmalloc and stacks", f.vmalloc},
		{"of it other kernel pages", f.total - f.anonymous - f.pageTables - f.slab - f.vmalloc},
		{processes, f.proportional},
	}
}

// measureFootprint reads the host's footprint once the daemon is at rest.
func (s *session) measureFootprint(ctx context.Context) (f footprint, err error) {
	if err := s.rest(ctx); err != nil {
		return f, err
	}
	status, statusErr := s.client.Status(ctx)
	vms, vmsErr := s.client.Sandboxes(ctx)
	meminfo, meminfoErr := os.ReadFile("/proc/meminfo")
	zoneinfo, zoneinfoErr := os.ReadFile("/proc/zoneinfo")
	if err := errors.Join(statusErr, vmsErr, meminfoErr, zoneinfoErr); err != nil {
		return f, err
	}
	f = hostFootprint(string(meminfo), string(zoneinfo))
	pids := []int{status.PID}
	for _, vm := range vms {
		pids = append(pids, vm.PID)
	}
	for _, pid := range pids {
		rollup, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
		if err != nil {
			return f, fmt.Errorf("measure a process's memory: %w", err)
		}
		f.proportional += sumOf(string(rollup), "Pss:") << 10
	}
	return f, nil
}

func hostFootprint(meminfo, zoneinfo string) footprint {
	field := func(names ...string) int64 { return sumOf(meminfo, names...) << 10 }
	// MemFree leaves out the free pages that each CPU keeps, which can be hundreds of MiB.
	free := field("MemFree:") + sumOf(zoneinfo, "count:")*dirtylog.PageSize
	return footprint{
		total:      field("MemTotal:") - free - field("Active(file):", "Inactive(file):"),
		anonymous:  field("AnonPages:", "Shmem:"),
		pageTables: field("PageTables:", "SecPageTables:"),
		slab:       field("Slab:"),
		vmalloc:    field("VmallocUsed:"),
	}
}

// sumOf adds up the numbers on the lines of a file in /proc that begin with one of the names.
func sumOf(text string, names ...string) (sum int64) {
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); len(fields) > 1 && slices.Contains(names, fields[0]) {
			n, _ := strconv.ParseInt(fields[1], 10, 64) // the kernel writes numbers
			sum += n
		}
	}
	return sum
}

// noRoom says that the host lacks memory or space.
type noRoom struct {
	of         string
	need, have int64
}

func (n noRoom) Error() string {
	return fmt.Sprintf("that takes %s of %s, and there is %s", size.Format(n.need), n.of, size.Format(max(n.have, 0)))
}

// checkRoom gives a [noRoom] unless the host has that much memory, and the store that much space.
func (s *session) checkRoom(ctx context.Context, memory, space int64) error {
	status, err := s.client.Status(ctx)
	if err != nil {
		return err
	}
	if have := status.MemoryAvailableBytes - status.MemoryReserveBytes; memory > have {
		return noRoom{"memory", memory, have}
	}
	_, free, err := osutil.Space(s.dir)
	if err == nil && space > free {
		return noRoom{"space in " + filepath.Dir(s.dir), space, free}
	}
	return err
}

// warmHost touches that much memory and frees it. A host that is a VM itself may give free
// memory back, and would charge some trial at random for its return.
func warmHost(bytes int64) error {
	if bytes == 0 {
		return nil
	}
	memory, err := unix.Mmap(-1, 0, int(bytes), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return err
	}
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // fails only where there are none
	for i := 0; i < len(memory); i += dirtylog.PageSize {
		memory[i] = 1
	}
	return unix.Munmap(memory)
}
