package vmm

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/ramify-vmm/ramify/devices"
	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/kvm"
	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/internal/machine/acpi"
)

// The limits of a machine.
const (
	MinMemory = 64 << 20
	MaxMemory = 64 << 30
	MaxCPUs   = acpi.MaxCPUs
)

// Config is the shape of a machine. The zero value is usable.
type Config struct {
	// Memory is the size of RAM in bytes: whole pages, from MinMemory to
	// MaxMemory. It costs nothing until it is touched. The default is 512 MiB.
	Memory int64
	// CPUs is the number of vCPUs. The default is 1.
	CPUs int
	// Tracker finds the pages that the guest writes, in this machine and its
	// branches. The default is [dirtylog.Bitmap].
	Tracker dirtylog.Method

	// Devices make the machine's custom devices, and those of its branches. The
	// i-th one occupies the 4 KiB at DeviceBase + 4096*i.
	Devices []func(*dirtylog.Memory) Device

	// Network makes the link of the machine, and those of its branches. Without
	// it a guest boots with no network card, and a restored one finds its card unplugged.
	Network func() Link

	// Folders is for ramify's own worker. It gives a booting guest the device behind [Machine.SetFileServer].
	Folders bool

	// FastPaths is likewise. It spares a busy device most of its exits. The disk and the folders then each keep a thread,
	// and with it one of the scheduler's processors, so GOMAXPROCS should exceed the vCPUs by four.
	FastPaths bool

	// KVM is an open /dev/kvm that outlives the machine and its branches. By
	// default each machine opens its own.
	KVM *kvm.System
	// TempFile returns an empty file with no name. One takes the guest's disk
	// writes. The default makes it in [os.TempDir].
	TempFile func() (*os.File, error)
	// AwaitBlock returns a function that waits until a block of a snapshot may have been pulled.
	// Without it, the guest gets an I/O error for such a block.
	AwaitBlock func(snapshot.AbsentError) (wait func())
}

// retry is for [devices.Block.RetryWith].
func (c Config) retry(err error) (wait func()) {
	if absent, ok := errors.AsType[*snapshot.AbsentError](err); ok && c.AwaitBlock != nil {
		return c.AwaitBlock(*absent)
	}
	return nil
}

// DeviceBase is the guest-physical address of the first custom device.
const DeviceBase = 0xe000_0000

// A Device is a memory-mapped device of the caller's own.
type Device interface {
	// Access reads into p or writes p, at an offset into the device's window.
	// It runs on the vCPU's thread. It may block, but must return when ctx ends.
	Access(ctx context.Context, offset uint64, p []byte, write bool)
	// Save returns the device's state. It runs inside the pause, so it must be
	// quick, and it must not write guest memory. All devices together may save 2 MiB.
	Save() []byte
	// Restore loads a state while the vCPUs are stopped. The state is untrusted.
	Restore(state []byte) error
}

// A Link is the far end of a machine's network card: it takes the guest's
// Ethernet frames and gives it others. A Linux guest has the addresses that
// package wire names, and uses no ARP.
type Link = devices.Link

func (c Config) newLink() Link {
	if c.Network == nil {
		return nil
	}
	return c.Network()
}

func (c Config) withDefaults() (Config, error) {
	if c.Memory == 0 {
		c.Memory = 512 << 20
	}
	if c.CPUs == 0 {
		c.CPUs = 1
	}
	if c.Tracker.Name == "" && c.Tracker.Start == nil {
		c.Tracker = dirtylog.Bitmap()
	}
	if c.TempFile == nil {
		c.TempFile = tempFile
	}
	if c.Memory < MinMemory || c.Memory > MaxMemory || c.Memory%dirtylog.PageSize != 0 {
		return c, fmt.Errorf("a machine cannot have %d bytes of memory: give it whole pages, from 64 MiB to 64 GiB", c.Memory)
	}
	if c.CPUs < 1 || c.CPUs > MaxCPUs {
		return c, fmt.Errorf("a machine cannot have %d vCPUs: give it 1 to %d", c.CPUs, MaxCPUs)
	}
	return c, nil
}

func tempFile() (*os.File, error) {
	f, err := os.CreateTemp("", "ramify-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(f.Name()); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}
