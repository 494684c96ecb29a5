package dirtylog

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"sync"

	"golang.org/x/sys/unix"
)

// RAM leaves the last GiB below 4 GiB to devices.
const (
	holeStart = 3 << 30
	holeEnd   = 4 << 30
)

// Memory is a guest's RAM, and the only way for the VMM to write it. Every
// write marks the [Shadow] once the bytes are in place. An address outside RAM
// is an error, as is any use after Close. It is safe for concurrent use.
//
// Devices name bytes by guest-physical address. Snapshots name pages by
// number, counted through RAM without regard to the hole below 4 GiB.
type Memory struct {
	*mapping
	writer string
	alone  bool // this handle came from Alone, which holds writers
}

// Lock order: writers, then life.
type mapping struct {
	size    int64
	shadow  *Shadow
	backing *backing
	filter  *hostWriteFilter // set by Attach, for a MappingTracker

	writers sync.RWMutex // held shared by each write, and exclusively by Alone

	life     sync.RWMutex
	ram      []byte // guarded by life; nil once closed
	reserved []byte // holds ram
}

// A Region is a stretch of guest-physical addresses that RAM backs.
type Region struct {
	Addr, Size uint64
}

// NewMemory reserves size bytes of zeroed RAM, which cost nothing until touched.
func NewMemory(size int64) (*Memory, error) {
	if size <= 0 || size%PageSize != 0 {
		return nil, fmt.Errorf("guest memory of %d bytes is not a positive multiple of %d", size, PageSize)
	}
	// KVM maps a huge page only where the host's address is aligned as the guest's is.
	const hugePage = 2 << 20
	reserved, err := unix.Mmap(-1, 0, int(size)+hugePage, ramProtection, ramFlags|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, fmt.Errorf("reserving %d MiB of guest memory: %w", size>>20, err)
	}
	ram := reserved[-address(reserved)%hugePage:][:size:size]
	shadow := NewShadow(int(size / PageSize))
	return &Memory{writer: Host, mapping: &mapping{size: size, ram: ram, reserved: reserved, shadow: shadow, backing: newBacking(shadow)}}, nil
}

// As returns another handle on the same RAM, whose writes a [Watch] credits to
// writer. Each device has its own.
func (m *Memory) As(writer string) *Memory {
	return &Memory{mapping: m.mapping, writer: writer, alone: m.alone}
}

// Close releases the RAM, after any access in progress.
func (m *Memory) Close() error {
	m.life.Lock()
	defer m.life.Unlock()
	if m.ram == nil {
		return nil
	}
	m.ram = nil
	return unix.Munmap(m.reserved)
}

// Size returns the amount of RAM in bytes.
func (m *Memory) Size() int64 { return m.size }

// Shadow returns the shadow that writes mark.
func (m *Memory) Shadow() *Shadow { return m.shadow }

// Regions returns where RAM lies: from 0 up to 3 GiB, and the rest from 4 GiB.
func (m *Memory) Regions() []Region {
	if m.size <= holeStart {
		return []Region{{0, uint64(m.size)}}
	}
	return []Region{{0, holeStart}, {holeEnd, uint64(m.size) - holeStart}}
}

// Read fills p from the guest-physical address gpa.
func (m *Memory) Read(gpa uint64, p []byte) error {
	return m.Peek(gpa, uint64(len(p)), func(ram []byte) error {
		copy(p, ram)
		return nil
	})
}

// Write copies p to the guest-physical address gpa.
func (m *Memory) Write(gpa uint64, p []byte) error {
	return m.Fill(gpa, uint64(len(p)), func(ram []byte) error {
		copy(ram, p)
		return nil
	})
}

// Peek lends use the n bytes at gpa. It must neither change nor keep them.
func (m *Memory) Peek(gpa, n uint64, use func([]byte) error) error {
	offset, err := m.offset(gpa, n)
	if err != nil {
		return err
	}
	return m.access(offset, int(n), use)
}

// Fill lends fill the n bytes at gpa to write. They are marked even if it
// fails, since it may have written some. It must not keep them.
func (m *Memory) Fill(gpa, n uint64, fill func([]byte) error) error {
	offset, err := m.offset(gpa, n)
	if err != nil {
		return err
	}
	return m.change(offset, int(n), fill)
}

// PeekPages is [Memory.Peek] by page number.
func (m *Memory) PeekPages(r Run, use func([]byte) error) error {
	return m.access(r.First*PageSize, r.Count*PageSize, use)
}

// FillPages is [Memory.Fill] by page number.
func (m *Memory) FillPages(r Run, fill func([]byte) error) error {
	return m.change(r.First*PageSize, r.Count*PageSize, fill)
}

// MapPages replaces r with a private mapping of f from offset on. The pages
// stay shared with the file's other users until they are written.
func (m *Memory) MapPages(r Run, f *os.File, offset int64) error {
	m.backing.mapFile(r)
	return m.FillPages(r, func(ram []byte) error { return mapOver(ram, int(f.Fd()), offset, 0) })
}

// DiscardPages makes r zero and gives its memory back to the host. It maps new
// memory over the pages, because MADV_DONTNEED would uncover a mapped file.
func (m *Memory) DiscardPages(r Run) error {
	err := m.FillPages(r, func(ram []byte) error { return mapOver(ram, -1, 0, unix.MAP_ANONYMOUS) })
	if err == nil {
		m.backing.zeroed(r)
	}
	return err
}

// Alone runs do while every other write waits. Each earlier write has been
// marked by then. do may write only through the handle that it is given, and
// must not keep that.
func (m *Memory) Alone(do func(*Memory) error) error {
	m.writers.Lock()
	defer m.writers.Unlock()
	return do(&Memory{mapping: m.mapping, writer: m.writer, alone: true})
}

// offset turns a guest-physical range into a position in RAM.
func (m *Memory) offset(gpa, n uint64) (int, error) {
	size := uint64(m.size)
	offset, end := gpa, min(size, holeStart)
	if gpa >= holeEnd {
		offset, end = gpa-(holeEnd-holeStart), size
	}
	if offset > end || n > end-offset {
		return 0, fmt.Errorf("%d bytes at guest address %#x are not in RAM", n, gpa)
	}
	return int(offset), nil
}

func (m *Memory) change(offset, n int, fill func([]byte) error) error {
	if !m.alone {
		m.writers.RLock()
		defer m.writers.RUnlock()
	}
	return m.access(offset, n, func(ram []byte) error {
		defer m.shadow.mark(m.writer, pagesAround(offset, n))
		return m.filter.pass(func() error { return fill(ram) }, pagesAround(offset, n))
	})
}

func (m *Memory) access(offset, n int, use func([]byte) error) (err error) {
	m.life.RLock()
	defer m.life.RUnlock()
	if m.ram == nil {
		return errors.New("guest memory is closed")
	}
	if offset < 0 || n < 0 || offset > len(m.ram)-n {
		return fmt.Errorf("%d bytes at offset %#x are not in RAM", n, offset)
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer recoverFault(m.ram, &err)
	return use(m.ram[offset : offset+n : offset+n])
}

// recoverFault turns the SIGBUS of a page whose file was cut short, or cannot be read, into an error.
// It must be deferred directly, with [debug.SetPanicOnFault] on.
func recoverFault(ram []byte, err *error) {
	switch fault := recover().(type) {
	case nil:
	case interface{ Addr() uintptr }:
		*err = fmt.Errorf("guest memory near offset %#x cannot be read: the layer that backs it is damaged", uint64(fault.Addr())-address(ram))
	default:
		panic(fault)
	}
}
