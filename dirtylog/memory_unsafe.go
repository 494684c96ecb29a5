package dirtylog

import (
	"fmt"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	ramProtection = unix.PROT_READ | unix.PROT_WRITE
	ramFlags      = unix.MAP_PRIVATE | unix.MAP_NORESERVE
)

// Load16 atomically reads the aligned 16-bit word at gpa.
func (m *Memory) Load16(gpa uint64) (value uint16, err error) {
	err = aligned(m.Peek, gpa, 2, func(p unsafe.Pointer) {
		word, shift := enclosing(p)
		value = uint16(atomic.LoadUint32(word) >> shift)
	})
	return value, err
}

// Store16 atomically writes the aligned 16-bit word at gpa. It is a full fence.
func (m *Memory) Store16(gpa uint64, value uint16) error {
	return aligned(m.Fill, gpa, 2, func(p unsafe.Pointer) {
		// Adding the difference changes one half and keeps whatever the guest
		// stores in the other, with no loop that a guest could keep spinning.
		word, shift := enclosing(p)
		old := uint16(atomic.LoadUint32(word) >> shift)
		atomic.AddUint32(word, uint32(value)<<shift-uint32(old)<<shift)
	})
}

// Load64 atomically reads the aligned 64-bit word at gpa.
func (m *Memory) Load64(gpa uint64) (value uint64, err error) {
	err = aligned(m.Peek, gpa, 8, func(p unsafe.Pointer) { value = atomic.LoadUint64((*uint64)(p)) })
	return value, err
}

// Store64 atomically writes the aligned 64-bit word at gpa. It is a full fence.
func (m *Memory) Store64(gpa, value uint64) error {
	return aligned(m.Fill, gpa, 8, func(p unsafe.Pointer) { atomic.StoreUint64((*uint64)(p), value) })
}

func aligned(access func(gpa, n uint64, do func([]byte) error) error, gpa, size uint64, do func(unsafe.Pointer)) error {
	if gpa%size != 0 {
		return fmt.Errorf("guest address %#x is not aligned to %d bytes", gpa, size)
	}
	return access(gpa, size, func(ram []byte) error {
		do(unsafe.Pointer(&ram[0]))
		return nil
	})
}

// enclosing returns the aligned 32-bit word around a 16-bit one, since
// sync/atomic has no narrower operations.
func enclosing(p unsafe.Pointer) (word *uint32, shift uint) {
	skew := int(uintptr(p) % 4)
	return (*uint32)(unsafe.Add(p, -skew)), uint(skew) * 8
}

func mapOver(ram []byte, fd int, offset int64, flags int) error {
	if len(ram) == 0 {
		return nil
	}
	_, err := unix.MmapPtr(fd, offset, unsafe.Pointer(&ram[0]), uintptr(len(ram)), ramProtection, ramFlags|unix.MAP_FIXED|flags)
	if err != nil {
		return fmt.Errorf("mapping %d KiB of guest memory: %w", len(ram)>>10, err)
	}
	return nil
}
