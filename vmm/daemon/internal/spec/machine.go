package spec

import (
	"cmp"
	"fmt"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/internal/guestkind"
)

const mib, gib = 1 << 20, 1 << 30

// The defaults and limits of a machine, beside those of package vmm.
const (
	DefaultMemory = 512 * mib
	DefaultDisk   = 4 * gib
	maxDisk       = 1024 * gib

	// diskRoom is the least that a default disk has beyond its image.
	diskRoom = 1 * gib
)

// A Machine is a VM's guest and its virtual hardware.
type Machine struct {
	Image       string `json:"image,omitempty"`
	Workload    string `json:"workload,omitempty"`
	MemoryBytes int64  `json:"memory_bytes,omitempty"`
	DiskBytes   int64  `json:"disk_bytes,omitempty"`
	CPUs        int    `json:"cpus,omitempty"`
	CPU         string `json:"cpu,omitempty"`
	Tracker     string `json:"tracker,omitempty"`
}

// NewMachine checks the sizes that a boot asks for, and fills in the defaults. The disk's size
// depends on the image, and is left to [DiskSize].
func NewMachine(req api.CreateRequest) (Machine, error) {
	memory, cpus, disk := ValueOr(req.MemoryBytes, DefaultMemory), ValueOr(req.CPUs, 1), ValueOr(req.DiskBytes, DefaultDisk)
	switch {
	case memory < vmm.MinMemory || memory > vmm.MaxMemory:
		return Machine{}, errs.Invalid("memory is %s, and must be from %s to %s", size.Format(memory), size.Format(vmm.MinMemory), size.Format(vmm.MaxMemory))
	case cpus < 1 || cpus > vmm.MaxCPUs:
		return Machine{}, errs.Invalid("cpus is %d, and must be from 1 to %d", cpus, vmm.MaxCPUs)
	case disk <= 0 || disk > maxDisk:
		return Machine{}, errs.Invalid("the disk is %s, and must be more than 0 and at most %s", size.Format(disk), size.Format(maxDisk))
	}
	cpu, err := vmm.ParseCPU(req.CPU)
	if err != nil {
		return Machine{}, errs.Invalid("%v", err)
	}
	return Machine{MemoryBytes: roundUp(memory, mib), CPUs: cpus, CPU: cpu}, nil
}

// Resized checks the sizes that a boot of an existing disk asks for, and returns the machine with them.
func (m Machine) Resized(req api.StartRequest) (Machine, error) {
	if req.MemoryBytes == nil && req.DiskBytes == nil && req.CPUs == nil {
		return m, nil
	}
	sizes, err := NewMachine(api.CreateRequest{MemoryBytes: cmp.Or(req.MemoryBytes, &m.MemoryBytes), CPUs: cmp.Or(req.CPUs, &m.CPUs), DiskBytes: req.DiskBytes})
	if m.MemoryBytes, m.CPUs = sizes.MemoryBytes, sizes.CPUs; req.DiskBytes != nil {
		if m.Kind() == guestkind.Workload {
			return m, errs.Invalid("the workload guest has no disk")
		}
		m.DiskBytes = roundUp(*req.DiskBytes, mib)
	}
	return m, err
}

// DiskSize returns the size of a disk that starts as an image. asked may be nil.
func DiskSize(asked *int64, image string, imageBytes int64) (int64, error) {
	if asked == nil {
		return max(DefaultDisk, min(roundUp(imageBytes+diskRoom, gib), maxDisk)), nil
	}
	if *asked < imageBytes {
		return 0, errs.Invalid("a disk of %s is smaller than image %s; ask for %s or more", size.Format(*asked), image, size.Format(roundUp(imageBytes, mib)))
	}
	return roundUp(*asked, mib), nil
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

// ValueOr returns the value of a request's optional field.
func ValueOr[T any](p *T, fallback T) T {
	if p == nil {
		return fallback
	}
	return *p
}

// Kind returns the kind of the guest.
func (m Machine) Kind() guestkind.Kind { return guestkind.Of(m.Workload) }

// TrackerName is never empty.
func (m Machine) TrackerName() string { return cmp.Or(m.Tracker, dirtylog.Bitmap().Name) }

// WithInfo returns the machine with all that a snapshot fixes.
func (m Machine) WithInfo(info snapshot.Info) Machine {
	m.Workload, m.MemoryBytes, m.DiskBytes, m.CPUs, m.CPU = info.Workload, info.MemoryBytes, info.DiskBytes, info.CPUs, info.CPU
	return m
}

// Fits reports whether the guest of one machine can take the place of the other's.
func (m Machine) Fits(other Machine) bool {
	return m.Kind() == other.Kind() && m.CPUs == other.CPUs && m.MemoryBytes == other.MemoryBytes && m.DiskBytes == other.DiskBytes
}

// Summary describes what [Machine.Fits] compares.
func (m Machine) Summary() string {
	if m.Kind() == guestkind.Workload {
		return fmt.Sprintf("the workload guest with %d vCPUs and %s of memory", m.CPUs, size.Format(m.MemoryBytes))
	}
	return fmt.Sprintf("Linux with %d vCPUs, %s of memory and %s of disk", m.CPUs, size.Format(m.MemoryBytes), size.Format(m.DiskBytes))
}
