package devices

import (
	"errors"
	"fmt"
	"math"

	"github.com/ramify-vmm/ramify/dirtylog"
)

// Descriptors (virtio 2.7.5).
const (
	descriptorSize = 16

	descriptorNext     = 1
	descriptorWrite    = 2
	descriptorIndirect = 4

	maxChainLength = maxQueueSize
	maxChainBytes  = math.MaxUint32
)

type descriptor struct {
	gpa         uint64
	size        uint32
	flags, next uint16
}

// table is a queue's own descriptor table or an indirect one.
type table struct {
	gpa      uint64
	length   uint32
	indirect bool
}

// at copies a descriptor out of guest memory. Nothing reads it there again, so
// the guest cannot change it between the check and the use.
func (t table) at(mem *dirtylog.Memory, index uint16) (descriptor, error) {
	if uint32(index) >= t.length {
		return descriptor{}, fmt.Errorf("descriptor %d is outside a table of %d", index, t.length)
	}
	var raw [descriptorSize]byte
	err := mem.Read(t.gpa+descriptorSize*uint64(index), raw[:])
	return descriptor{le.Uint64(raw[:]), le.Uint32(raw[8:]), le.Uint16(raw[12:]), le.Uint16(raw[14:])}, err
}

// enter returns the indirect table to which d, a descriptor of t, points.
func (t table) enter(mem *dirtylog.Memory, d descriptor) (table, error) {
	switch {
	case t.indirect:
		return table{}, errors.New("an indirect table points to another")
	case d.flags&descriptorNext != 0:
		return table{}, errors.New("an indirect descriptor has a successor")
	case d.size == 0 || d.size%descriptorSize != 0:
		return table{}, fmt.Errorf("an indirect table has %d bytes", d.size)
	}
	return table{d.gpa, d.size / descriptorSize, true}, checkRange(mem, d.gpa, uint64(d.size))
}

// chain is one request: bytes for the device to read, then room for it to write.
// How the driver cut them into descriptors has no meaning (virtio 2.7.4).
type chain struct {
	head               uint16
	readable, writable buffer
}

func (c *chain) parse(q *queue, head uint16, indirectAllowed bool) error {
	c.head = head
	c.readable.reset(q.mem)
	c.writable.reset(q.mem)
	from, index := table{gpa: q.Descriptors, length: q.Size}, head
	for length := 0; length < maxChainLength; {
		d, err := from.at(q.mem, index)
		if err != nil {
			return err
		}
		if d.flags&descriptorIndirect != 0 {
			if !indirectAllowed {
				return errors.New("indirect descriptors were not negotiated")
			}
			if from, err = from.enter(q.mem, d); err != nil {
				return err
			}
			index = 0
			continue
		}
		if err := c.add(d); err != nil || d.flags&descriptorNext == 0 {
			return err
		}
		index = d.next
		length++
	}
	return fmt.Errorf("it loops or has more than %d descriptors", maxChainLength)
}

func (c *chain) add(d descriptor) error {
	b := &c.writable
	if d.flags&descriptorWrite == 0 {
		b = &c.readable
	}
	switch {
	case d.size == 0:
		return nil
	case b == &c.readable && c.writable.size > 0:
		return errors.New("a readable descriptor follows a writable one")
	case c.readable.size+c.writable.size+int(d.size) > maxChainBytes:
		return errors.New("it holds 4 GiB or more")
	}
	b.parts = append(b.parts, span{d.gpa, int(d.size)})
	b.size += int(d.size)
	return checkRange(b.mem, d.gpa, uint64(d.size))
}

type span struct {
	gpa  uint64
	size int
}

// buffer is scattered guest memory, addressed as one run of bytes.
type buffer struct {
	mem   *dirtylog.Memory
	parts []span
	size  int
}

func (b *buffer) reset(mem *dirtylog.Memory) { *b = buffer{mem: mem, parts: b.parts[:0]} }

func (b *buffer) readAt(p []byte, offset int) error { return b.each(p, offset, b.mem.Read) }

func (b *buffer) writeAt(p []byte, offset int) error { return b.each(p, offset, b.mem.Write) }

func (b *buffer) each(p []byte, offset int, access func(gpa uint64, p []byte) error) error {
	if offset+len(p) > b.size {
		return fmt.Errorf("a buffer has %d bytes where %d are needed", b.size, offset+len(p))
	}
	for _, part := range b.parts {
		if len(p) == 0 {
			break
		}
		if offset >= part.size {
			offset -= part.size
			continue
		}
		n := min(len(p), part.size-offset)
		if err := access(part.gpa+uint64(offset), p[:n]); err != nil {
			return err
		}
		p, offset = p[n:], 0
	}
	return nil
}
