package snapshot

import (
	"os"
	"reflect"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/dirtylog"
)

const (
	hugePages = 512
	hugeBytes = hugePages * pageSize
	// mostly is how much of a huge page must be about to be written. The rest may be wasted.
	mostly = hugePages * 7 / 8
)

// growHuge gives a file in RAM a huge page wherever data, which is about to be written
// at a page of the file, will mostly fill one. Filling that takes a third of the time
// of 512 small pages, and freeing it next to none. MADV_COLLAPSE does it for any user,
// whatever the host's setting for shared memory, from Linux 6.1 on.
func growHuge(f *os.File, first int, data []byte) error {
	stretch := dirtylog.Run{First: first, Count: len(data) / pageSize}
	for block := first / hugePages * hugePages; block < stretch.End(); block += hugePages {
		end := block + hugePages
		if end > stretch.End() || end-max(block, first) < mostly {
			continue
		}
		// The kernel wants one page there already, and the file to reach that far.
		if _, err := f.WriteAt(data[(end-1-first)*pageSize:][:pageSize], int64(end-1)*pageSize); err != nil {
			return err
		}
		if err := collapse(f, int64(block)*pageSize); err != nil {
			return err
		}
	}
	return nil
}

func collapse(f *os.File, offset int64) error {
	// The address must be aligned too.
	room, err := unix.Mmap(-1, 0, 2*hugeBytes, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Munmap(room) }() // fails only for a range that is not mapped
	aligned := room[-reflect.ValueOf(room).Pointer()%hugeBytes:][:hugeBytes]
	if _, err := unix.MmapPtr(int(f.Fd()), offset, reflect.ValueOf(aligned).UnsafePointer(), hugeBytes, unix.PROT_READ, unix.MAP_SHARED|unix.MAP_FIXED); err != nil {
		return err
	}
	return unix.Madvise(aligned, unix.MADV_COLLAPSE)
}
