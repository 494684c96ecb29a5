package acpi

import (
	"math"
	"slices"
)

// aml is a term of the ACPI Machine Language (20.2). A name is one segment of
// four characters, which may follow a backslash.
type aml []byte

const (
	opName    = 0x08
	opByte    = 0x0a
	opWord    = 0x0b
	opDWord   = 0x0c
	opString  = 0x0d
	opQWord   = 0x0e
	opScope   = 0x10
	opBuffer  = 0x11
	opPackage = 0x12
	opMethod  = 0x14
	opExtend  = 0x5b
	opDevice  = 0x82 // after opExtend
	opNotify  = 0x86
)

func integer(n uint64) aml {
	switch {
	case n <= 1:
		return aml{byte(n)} // ZeroOp and OneOp
	case n <= math.MaxUint8:
		return aml{opByte, byte(n)}
	case n <= math.MaxUint16:
		return encode(byte(opWord), uint16(n))
	case n <= math.MaxUint32:
		return encode(byte(opDWord), uint32(n))
	default:
		return encode(byte(opQWord), n)
	}
}

func text(s string) aml { return slices.Concat(aml{opString}, aml(s), aml{0}) }

func name(id string, value aml) aml { return slices.Concat(aml{opName}, aml(id), value) }

func notify(id string, value uint64) aml {
	return slices.Concat(aml{opNotify}, aml(id), integer(value))
}

// list is what ASL calls a Package.
func list(items ...aml) aml { return block(aml{opPackage}, aml{byte(len(items))}, items) }

func scope(id string, terms ...aml) aml { return block(aml{opScope}, aml(id), terms) }

func device(id string, terms ...aml) aml { return block(aml{opExtend, opDevice}, aml(id), terms) }

func method(id string, args byte, terms ...aml) aml {
	return block(aml{opMethod}, append(aml(id), args), terms)
}

// block is an operator, then the length of what follows: a head and some terms.
func block(op, head aml, terms []aml) aml {
	body := slices.Concat(head, slices.Concat(terms...))
	return slices.Concat(op, pkgLength(len(body)), body)
}

// pkgLength encodes the length of n bytes and of the encoding itself (20.2.4).
func pkgLength(n int) aml {
	if n+1 < 1<<6 {
		return aml{byte(n + 1)}
	}
	extra := 1
	for n+1+extra >= 1<<(4+8*extra) {
		extra++
	}
	n += 1 + extra
	out := aml{byte(extra<<6 | n&0xf)}
	for i := range extra {
		out = append(out, byte(n>>(4+8*i)))
	}
	return out
}

// A resource is one descriptor of what a device occupies (6.4).
type resource []byte

func resources(all ...resource) aml {
	endTag := resource{0x79, 0}
	data := slices.Concat(slices.Concat(all...), endTag)
	return block(aml{opBuffer}, integer(uint64(len(data))), []aml{aml(data)})
}

// ioPorts is a fixed range of I/O ports (6.4.2.5).
func ioPorts(first uint16, count uint8) resource {
	const tag, decodes16Bits, alignment uint8 = 0x47, 1, 1
	return encode(tag, decodes16Bits, first, first, alignment, count)
}

// memory32 is a fixed range of memory below 4 GiB (6.4.3.4).
func memory32(addr, size uint32) resource {
	const tag, writable uint8 = 0x86, 1
	return encode(tag, uint16(9), writable, addr, size)
}

type interruptFlags uint8

const (
	level interruptFlags = 0
	edge  interruptFlags = 1 << 1
)

// interrupt is one active-high interrupt (6.4.3.6).
func interrupt(gsi uint32, flags interruptFlags) resource {
	const tag, consumer, count uint8 = 0x89, 1, 1
	return encode(tag, uint16(6), consumer|uint8(flags), count, gsi)
}
