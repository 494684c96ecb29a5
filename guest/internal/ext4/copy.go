package ext4

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/ramify-vmm/ramify/guest/internal/sparse"
)

// HeadSize is how much of a file's start Size needs.
const HeadSize = 2048

// ErrNotExt4 reports a file that has no ext2, ext3 or ext4 superblock.
var ErrNotExt4 = errors.New("no ext4 file system")

// Size returns the length of the file system that begins with head.
func Size(head []byte) (int64, error) {
	var s superblock
	if len(head) < superblockOffset {
		return 0, ErrNotExt4
	}
	if _, err := binary.Decode(head[superblockOffset:], le, &s); err != nil || s.Magic != magic {
		return 0, ErrNotExt4
	}
	const maxLogBlockSize = 2 // Linux on x86 mounts no blocks larger than a page
	switch {
	case s.Incompat&incompatJournalDev != 0:
		return 0, errors.New("this is the journal of an ext4 file system, and holds no files")
	case s.LogBlockSize > maxLogBlockSize:
		return 0, errors.New("the ext4 file has blocks larger than 4 KiB, which a guest cannot mount")
	case s.Blocks <= s.FirstDataBlock+2 && s.BlocksHigh == 0, s.BlocksPerGroup == 0, s.InodesPerGroup == 0:
		return 0, errors.New("the ext4 file's superblock is damaged; try e2fsck on it")
	}
	size := int64(s.Blocks) << (10 + s.LogBlockSize)
	if size > MaxBytes || s.Incompat&incompat64Bit != 0 && s.BlocksHigh != 0 {
		return 0, fmt.Errorf("%w; shrink this one with resize2fs -M", ErrTooLarge)
	}
	return size, nil
}

// Copy writes a file system of the given size to out, which must be empty,
// with holes in place of zeros.
func Copy(out *os.File, r io.Reader, size int64) error {
	buffer := make([]byte, 256*blockSize)
	for done := int64(0); done < size; {
		n, err := io.ReadFull(r, buffer[:min(int64(len(buffer)), size-done)])
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return fmt.Errorf("the ext4 file is cut short: it has %d of its %d bytes; copy it again", done+int64(n), size)
		}
		if err != nil {
			return err
		}
		for offset, run := range sparse.DataRuns(buffer[:n]) {
			if _, err := out.WriteAt(run, done+int64(offset)); err != nil {
				return err
			}
		}
		done += int64(n)
	}
	return out.Truncate(size)
}
