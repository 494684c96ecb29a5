package ext4

import (
	"io"
	"os"

	"github.com/ramify-vmm/ramify/guest/internal/sparse"
)

const (
	blockSize      = 4096
	blocksPerGroup = 8 * blockSize
)

// An extent is a run of blocks on the disk, and its place in a file. It never
// spans groups, which keeps it within the longest that ext4 can describe.
type extent struct{ logical, start, count uint32 }

// A disk hands out blocks in ascending order, around each group's header.
type disk struct {
	out    *os.File
	next   uint32
	buffer []byte
}

// allocate returns the first of count adjacent blocks.
func (d *disk) allocate(count uint32) uint32 {
	for group := d.next / blocksPerGroup; ; group++ {
		start := max(d.next, group*blocksPerGroup+headerBlocks(group))
		if start+count <= (group+1)*blocksPerGroup {
			d.next = start + count
			return start
		}
	}
}

func (d *disk) write(block uint32, data []byte) error {
	_, err := d.out.WriteAt(data, int64(block)*blockSize)
	return err
}

// store copies a file's data to new blocks. Blocks of zeros become holes.
func (d *disk) store(r io.Reader, size int64) ([]extent, error) {
	var extents []extent
	for done := int64(0); done < size; {
		chunk := d.buffer[:min(int64(len(d.buffer)), size-done)]
		if _, err := io.ReadFull(r, chunk); err != nil {
			return nil, err
		}
		for offset, run := range sparse.DataRuns(chunk) {
			e := extent{logical: uint32((done + int64(offset)) / blockSize), count: uint32(ceil(len(run), blockSize))}
			e.start = d.allocate(e.count)
			if err := d.write(e.start, run); err != nil {
				return nil, err
			}
			if last := len(extents) - 1; last >= 0 && extents[last].precedes(e) {
				extents[last].count += e.count
			} else {
				extents = append(extents, e)
			}
		}
		done += int64(len(chunk))
	}
	return extents, nil
}

func (e extent) precedes(next extent) bool {
	return e.logical+e.count == next.logical && e.start+e.count == next.start && next.start%blocksPerGroup != 0
}

func ceil[T int | uint32](n, unit T) T { return (n + unit - 1) / unit }
