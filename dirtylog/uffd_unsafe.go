package dirtylog

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// From linux/userfaultfd.h.
const (
	uffdUserModeOnly = 1
	uffdAPI          = 0xaa

	uffdFeatureWPUnpopulated = 1 << 13
	uffdFeatureWPAsync       = 1 << 15
	uffdRegisterModeWP       = 1 << 1
	uffdProtectModeWP        = 1 << 0

	uffdioAPI          = 0xc018_aa3f
	uffdioRegister     = 0xc020_aa00
	uffdioWriteProtect = 0xc018_aa06
)

// From linux/fs.h.
const (
	pagemapScan      = 0xc060_6610
	scanCheckWPAsync = 1 << 1

	pageIsWritten = 1 << 1
	pageIsFile    = 1 << 2
	pageIsPresent = 1 << 3
	pageIsSwapped = 1 << 4
	pageIsZero    = 1 << 5
)

type (
	uffdHandshake    struct{ api, features, _ uint64 }
	uffdRegistration struct{ start, length, mode, _ uint64 }
	uffdProtection   struct{ start, length, mode uint64 }

	pageRegion struct{ start, end, _ uint64 }
	scanArg    struct {
		size, flags, start, end, walkEnd uint64
		regions                          *pageRegion
		room, _                          uint64
		inverted, allOf, anyOf, returned uint64
	}
)

// Userfaultfd write-protects guest memory in the host's page tables, with no help
// from KVM. The kernel lifts a page's protection by itself at the first write, so
// there is no handler to wait for or to lose, and no need for root.
func Userfaultfd() Method { return Method{Name: "uffd", Start: startProtector} }

// A protector protects only the pages that it has reported. Any other page is
// clean for as long as it has no memory of its own: it is absent, the shared page
// of zeros, or a file's. So untouched memory costs no page tables, and a page
// whose protection is lost is reported once too often, never once too seldom.
type protector struct {
	Target
	faults, pagemap *os.File
	regions         [512]pageRegion
}

func startProtector(t Target) (Tracker, error) {
	// The flag spares us root. It shuts out the kernel's faults only from a handler.
	fd, _, errno := unix.Syscall(unix.SYS_USERFAULTFD, unix.O_CLOEXEC|uffdUserModeOnly, 0, 0)
	if errno != 0 {
		return nil, fmt.Errorf("it needs the system call userfaultfd, which this kernel lacks or a container forbids: %w", errno)
	}
	p := &protector{Target: t, faults: os.NewFile(fd, "userfaultfd")}
	_, err := ioctl(p.faults, "UFFDIO_API", uffdioAPI, &uffdHandshake{api: uffdAPI, features: uffdFeatureWPAsync | uffdFeatureWPUnpopulated})
	if err != nil {
		err = fmt.Errorf("it needs userfaultfd's asynchronous write-protection, of Linux 6.7 or later: %w", err)
	} else if err = p.claim(t.all()); err == nil {
		p.pagemap, err = os.Open(pagemapPath)
	}
	if err != nil {
		return nil, errors.Join(err, p.faults.Close())
	}
	return p, nil
}

// claim prepares the mappings in r.
func (p *protector) claim(r Run) error {
	ram := pagesOf(p.RAM, r)
	// One write would dirty a whole huge page, and merging could turn a written page
	// into the page of zeros. Each call fails only on a kernel that does neither.
	_ = unix.Madvise(ram, unix.MADV_NOHUGEPAGE)
	_ = unix.Madvise(ram, unix.MADV_UNMERGEABLE)
	_, err := ioctl(p.faults, "UFFDIO_REGISTER", uffdioRegister, &uffdRegistration{start: address(ram), length: uint64(len(ram)), mode: uffdRegisterModeWP})
	return err
}

func (p *protector) Harvest(dirty *Set) error { return p.Sweep(p.all(), dirty) }

func (p *protector) Sweep(r Run, dirty *Set) error {
	err := p.scan(r, scanCheckWPAsync, dirty)
	if !errors.Is(err, unix.EPERM) {
		return err
	}
	// The VMM has replaced a mapping.
	if err := p.claim(r); err != nil {
		return err
	}
	return p.scan(r, 0, dirty)
}

// scan reports and protects the written pages of r. PAGEMAP_SCAN could do both in
// one step, but would make KVM drop its mappings of all of r, read or written.
func (p *protector) scan(r Run, flags uint64, dirty *Set) error {
	base := address(p.RAM)
	arg := scanArg{
		size: uint64(unsafe.Sizeof(scanArg{})), flags: flags,
		start: base + uint64(r.First)*PageSize, end: base + uint64(r.End())*PageSize,
		regions: &p.regions[0], room: uint64(len(p.regions)),
		inverted: pageIsFile | pageIsZero, allOf: pageIsWritten | pageIsFile | pageIsZero,
		anyOf: pageIsPresent | pageIsSwapped, returned: pageIsWritten,
	}
	for ; arg.start < arg.end; arg.start = arg.walkEnd {
		n, err := ioctl(p.pagemap, "PAGEMAP_SCAN", pagemapScan, &arg)
		if err != nil {
			return err
		}
		for _, found := range p.regions[:n] {
			length := found.end - found.start
			dirty.Add(Run{int((found.start - base) / PageSize), int(length / PageSize)})
			_, err := ioctl(p.faults, "UFFDIO_WRITEPROTECT", uffdioWriteProtect, &uffdProtection{found.start, length, uffdProtectModeWP})
			// ENOENT is a mapping that has been replaced since the scan.
			if err != nil && !errors.Is(err, unix.ENOENT) {
				return err
			}
		}
	}
	return nil
}

func (p *protector) Close() error { return errors.Join(p.faults.Close(), p.pagemap.Close()) }

func ioctl[T any](f *os.File, name string, request uintptr, arg *T) (int, error) {
	n, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), request, uintptr(unsafe.Pointer(arg)))
	if errno != 0 {
		return 0, os.NewSyscallError(name, errno)
	}
	return int(n), nil
}

// address returns where memory from mmap lies.
func address(mapped []byte) uint64 { return uint64(uintptr(unsafe.Pointer(&mapped[0]))) }
