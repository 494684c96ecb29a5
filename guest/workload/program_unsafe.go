package workload

import (
	"encoding/binary"
	"unsafe"
)

// endMarker follows the program's last instruction.
const endMarker = 0x646e_655f_6d61_7267

// programStart returns where the program lies in this process's text.
func programStart() unsafe.Pointer

// program returns the machine code of program_amd64.s, which is read-only.
func program() []byte {
	start := programStart()
	for n := range pageSize {
		if binary.LittleEndian.Uint64(unsafe.Slice((*byte)(unsafe.Add(start, n)), 8)) == endMarker {
			return unsafe.Slice((*byte)(start), n)
		}
	}
	panic("workload: the program has outgrown its page")
}
