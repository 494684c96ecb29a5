package vmm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/internal/guestkind"
	"github.com/ramify-vmm/ramify/vmm/internal/machine/cow"
	"github.com/ramify-vmm/ramify/vmm/internal/machine/cpu"
	"github.com/ramify-vmm/ramify/vmm/internal/machine/loader"
)

// Guest is what a machine boots. The caller keeps the files, and may close them
// once Boot returns.
type Guest struct {
	// Kernel is a bzImage or an ELF file.
	Kernel *os.File
	// Initramfs is optional.
	Initramfs *os.File
	// Modules is optional too. It is a second, read-only disk, from which the agent loads the
	// kernel's modules on demand. All that is said of Image holds for it, and snapshots keep it.
	Modules *os.File
	// Cmdline is added to the kernel's command line.
	Cmdline string

	// Image is the start of the guest's disk: a raw file, or one from
	// [snapshot.Store.OpenImage]. It is never written, and must not change while
	// the machine or a snapshot of it lives. With none there is no disk.
	Image *os.File
	// Disk takes the place of Image: the guest boots from the disk of this snapshot.
	Disk *snapshot.Snapshot
	// DiskSize is the disk's size in bytes. The default is that of the image or the snapshot.
	DiskSize int64
	// Overlay is for ramify's own worker, which keeps the disk's writes durably.
	Overlay *cow.Overlay

	// CPU is the processor that the guest sees: "host", which is the default, or
	// one of the baselines "x86-64-v2", "x86-64-v3" and "x86-64-v4". A snapshot
	// with a baseline can be restored on other models of the same vendor.
	CPU string

	// Workload names a guest that is not Linux. Such a guest has no agent, and
	// is resumed even on a host that cannot keep its clocks exact.
	Workload string
}

// ParseCPU checks a value for [Guest.CPU] and returns its usual spelling, which
// for the host's own processor is empty.
func ParseCPU(name string) (string, error) { return cpu.ParseBaseline(name) }

// cmdline is what this board needs of Linux. A panic reboots at once, and as a
// warm reboot, which tells it from one that was asked for. There is no PCI bus,
// and no device needs bounce buffers.
const cmdline = "console=ttyS0 quiet panic=-1 reboot=acpi,panic_warm pci=off swiotlb=noforce cryptomgr.notests " + absentHardware

// absentHardware skips the searches for PCI and for machine checks, which log an error when they find none.
const absentHardware = "initcall_blacklist=pci_arch_init,pci_subsys_init,mcheck_init_device"

// softwareCmdline is added where the processor is emulated. That does not
// speculate and is no security boundary, and each of these is expensive there: the
// first three at each allocation and system call, the last half a second of boot.
const softwareCmdline = "mitigations=off init_on_alloc=0 hardened_usercopy=off initcall_blacklist=jent_mod_init"

// softwareQuirks keeps the kernel from cmpxchg16b, after which QEMU 7.2 can leave a
// pointer's bits in the flags. Programs still see the feature, which baselines need.
const softwareQuirks = "clearcpuid=cx16"

func commandLine(guest Guest) string {
	if cpu.Software() {
		return cmdline + " " + softwareCmdline + " " + softwareQuirks + " " + guest.Cmdline
	}
	return cmdline + " " + guest.Cmdline
}

// Boot starts a guest in an empty machine, and returns as soon as it runs. If it
// fails, the machine can only be closed.
func (m *Machine) Boot(ctx context.Context, guest Guest) (err error) {
	ctx, done, err := m.begin(ctx)
	if err != nil {
		return err
	}
	defer done(&err)
	if m.base != nil {
		return errors.New("the machine already has a guest; boot a new one")
	}
	if err := m.load(ctx, guest); err != nil {
		m.end(Dead, fmt.Sprintf("the boot failed: %v", err))
		return err
	}
	m.placeVCPUs()
	m.board.resume()
	_, err = m.stop(func() (bool, error) { return false, nil })
	return err
}

func (m *Machine) load(ctx context.Context, guest Guest) (err error) {
	if guest.Kernel == nil {
		return errors.New("a guest needs a kernel")
	}
	options := loader.Options{Cmdline: commandLine(guest), RSDP: acpiAddr}
	if options.Kernel, err = whole(guest.Kernel); err != nil {
		return err
	}
	if options.Initramfs, err = whole(guest.Initramfs); err != nil {
		return err
	}
	if m.base, err = guest.base(m.config); err != nil {
		return err
	}
	m.workload, m.kind = guest.Workload, guestkind.Of(guest.Workload)
	m.dirtyDisk = m.disk.Reset(m.base, guest.Overlay)
	if err := m.modules.open(guest.Modules); err != nil {
		return err
	}
	m.mem.UseHugePages(dirtylog.Run{Count: m.pages()})
	entry, err := loader.Load(m.mem, options)
	if err != nil {
		return err
	}
	err = errors.Join(
		m.mem.Write(acpiAddr, m.acpiTables()),
		m.board.genID.Renew(),
		m.cpus.Reset(guest.CPU, entry.Apply),
	)
	if err != nil || m.kind != guestkind.Linux {
		return err
	}
	return prefetcher{m}.prefetch(ctx, bootSet(entry, m.pages()))
}

// base returns the empty memory and the disk that the guest starts with.
func (g Guest) base(config Config) (*snapshot.Snapshot, error) {
	if g.Disk == nil {
		return snapshot.Blank(config.Memory, g.Image, g.DiskSize)
	}
	has := g.Disk.Info().DiskBytes
	if g.Image != nil || g.DiskSize != 0 && g.DiskSize < has {
		return nil, fmt.Errorf("a guest that boots a snapshot's disk takes no image, and needs a disk of at least %d MiB", has>>20)
	}
	return g.Disk.DiskOnly(snapshot.Info{MemoryBytes: config.Memory, DiskBytes: max(has, g.DiskSize), CPUs: config.CPUs, CPU: g.CPU})
}

func whole(f *os.File) (*io.SectionReader, error) {
	if f == nil {
		return nil, nil
	}
	stat, err := f.Stat()
	if err != nil {
		return nil, err
	}
	size := stat.Size()
	if stat.Mode().Type() == os.ModeDevice { // a block device has its size nowhere else
		if size, err = f.Seek(0, io.SeekEnd); err != nil {
			return nil, err
		}
	}
	return io.NewSectionReader(f, 0, size), nil
}
