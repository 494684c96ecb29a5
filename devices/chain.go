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
	copied   []byte // an indirect one's first descriptors
}

// at copies a descriptor out of guest memory. Nothing reads it there again, so
// the guest cannot change it between the check and the use.
func (t table) at(mem *dirtylog.Memory, index uint16) (descriptor, error) {
	if uint32(index) >= t.length {
		return descriptor{}, fmt.Errorf("descriptor %d is outside a table of %d", index, t.length)
	}
	var raw [descriptorSize]byte
	var err error
	if at := descriptorSize * int(index); at < len(t.copied) {
		copy(raw[:], t.copied[at:])
	} else {
		err = mem.Read(t.gpa+uint64(at), raw[:])
	}
	return descriptor{le.Uint64(raw[:]), le.Uint32(raw[8:]), le.Uint16(raw[12:]), le.Uint16(raw[14:])}, err
}

// enter returns the indirect table to which d, a descriptor of t, points. It copies
// as much as a chain can use into room, at one access.
func (t table) enter(mem *dirtylog.Memory, d descriptor, room *[]byte) (table, error) {
	switch {
	case t.indirect:
		return table{}, errors.New("an indirect table points to another")
	case d.flags&descriptorNext != 0:
		return table{}, errors.New("an indirect descriptor has a successor")
	case d.size == 0 || d.size%descriptorSize != 0:
		return table{}, fmt.Errorf("an indirect table has %d bytes", d.size)
	}
	err := mem.Peek(d.gpa, uint64(d.size), func(ram []byte) error {
		*room = append((*room)[:0], ram[:min(len(ram), maxChainLength*descriptorSize)]...)
		return nil
	})
	return table{d.gpa, d.size / descriptorSize, true, *room}, err
}

// chain is one request: bytes for the device to read, then room for it to write.
// How the driver cut them into descriptors has no meaning (virtio 2.7.4).
type chain struct {
	head               uint16
	readable, writable buffer
	indirect           []byte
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
			if from, err = from.enter(q.mem, d, &c.indirect); err != nil {
				return err
			}
			index = 0
			continue
		}
		if err := c.add(d); err != nil {
			return err
		}
		if d.flags&descriptorNext == 0 {
			return errors.Join(c.readable.check(), c.writable.check())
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
	b.Parts = append(b.Parts, dirtylog.Region{Addr: d.gpa, Size: uint64(d.size)})
	b.size += int(d.size)
	return nil
}

// buffer is one side of a chain.
type buffer struct {
	dirtylog.Buffer
	size int
}

func (b *buffer) reset(mem *dirtylog.Memory) { b.Memory, b.Parts, b.size = mem, b.Parts[:0], 0 }

// check makes sure that all of the buffer is RAM.
func (b *buffer) check() error { return b.readAt(nil, b.size) }

func (b *buffer) readAt(p []byte, offset int) error {
	return b.Peek(offset, len(p), func(pieces [][]byte) error {
		for _, piece := range pieces {
			p = p[copy(p, piece):]
		}
		return nil
	})
}

func (b *buffer) writeAt(p []byte, offset int) error {
	return b.Fill(offset, len(p), func(pieces [][]byte) error {
		for _, piece := range pieces {
			p = p[copy(piece, p):]
		}
		return nil
	})
}
