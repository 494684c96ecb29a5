package bzimage

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/s2"
)

// Debian's cloud kernels up to 6.1 use LZ4's legacy frame: this magic, then
// independent blocks, each behind its length.
const (
	lz4Magic    = "\x02\x21\x4c\x18"
	lz4MaxBlock = 8 << 20
)

var errLZ4Size = errors.New("the kernel's LZ4 stream does not unpack to its stated size")

// extractLZ4 goes by way of S2, which saves a dependency for one old format.
func extractLZ4(w io.Writer, blocks []byte, left int64) error {
	var converter s2.LZ4Converter
	for len(blocks) > 0 {
		if len(blocks) < 4 || int(binary.LittleEndian.Uint32(blocks)) > len(blocks)-4 {
			return errors.New("the kernel's LZ4 stream is cut short")
		}
		end := 4 + int(binary.LittleEndian.Uint32(blocks))
		block, size, err := converter.ConvertBlock(make([]byte, 0, 2*end+64), blocks[4:end])
		if left -= int64(size); left < 0 || size > lz4MaxBlock {
			return errLZ4Size
		}
		if err == nil {
			block, err = s2.Decode(nil, append(binary.AppendUvarint(nil, uint64(size)), block...))
		}
		if err != nil {
			return fmt.Errorf("decompress the kernel: %w", err)
		}
		if _, err := w.Write(block); err != nil {
			return err
		}
		blocks = blocks[end:]
	}
	if left > 0 {
		return errLZ4Size
	}
	return nil
}
