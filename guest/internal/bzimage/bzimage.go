// Package bzimage takes the ELF kernel out of an x86 bzImage, which spares a
// guest the slowest step of its boot: decompressing itself.
package bzimage

import (
	"bufio"
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/ramify-vmm/ramify/guest/internal/compress"
)

// Offsets in the setup header, from Linux's Documentation/arch/x86/boot.rst.
const (
	setupSects    = 0x1f1
	headerMagic   = 0x202
	payloadOffset = 0x248
	payloadLength = 0x24c
	headerEnd     = 0x250
)

// maxKernel is several times the largest distribution's.
const maxKernel = 512 << 20

// Extract writes the ELF file inside image to w.
func Extract(w io.Writer, image []byte) error {
	if len(image) < headerEnd || string(image[headerMagic:][:4]) != "HdrS" {
		return errors.New("not a bzImage")
	}
	le := binary.LittleEndian
	start := (int(image[setupSects])+1)*512 + int(le.Uint32(image[payloadOffset:]))
	end := start + int(le.Uint32(image[payloadLength:]))
	if end > len(image) || end-start < 4 {
		return errors.New("the bzImage is cut short")
	}

	// The payload ends with its unpacked size, which only gzip counts as part
	// of the stream. Reading just that much keeps the others from meeting it.
	size := int64(le.Uint32(image[end-4:]))
	if size > maxKernel {
		return fmt.Errorf("the kernel unpacks to more than %d MiB", maxKernel>>20)
	}
	if blocks, ok := bytes.CutPrefix(image[start:end-4], []byte(lz4Magic)); ok {
		return extractLZ4(w, blocks, size)
	}
	payload, err := compress.NewReader(bytes.NewReader(image[start:end]))
	if err != nil {
		return fmt.Errorf("decompress the kernel: %w", err)
	}
	defer payload.Close()
	r := bufio.NewReader(payload)
	if magic, _ := r.Peek(len(elf.ELFMAG)); string(magic) != elf.ELFMAG {
		return errors.New("the bzImage holds no ELF file packed with gzip, LZ4 or zstd")
	}
	if _, err := io.CopyN(w, r, size); err != nil {
		return fmt.Errorf("decompress the kernel: %w", err)
	}
	return nil
}
