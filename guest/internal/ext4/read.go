package ext4

import (
	"errors"
	"io"
	"io/fs"
	"path"

	"golang.org/x/sys/unix"
)

// Open reads back a regular file that has been added, and follows links within the image.
func (b *Builder) Open(name string) (io.Reader, error) {
	for range maxFollowed {
		n, err := b.find(name)
		switch {
		case err != nil:
			return nil, err
		case n.kind() == unix.S_IFREG:
			return b.disk.read(n), nil
		case n.kind() != unix.S_IFLNK:
			return nil, fs.ErrNotExist
		case path.IsAbs(n.target):
			name = n.target
		default:
			name = path.Join(path.Dir(name), n.target)
		}
	}
	return nil, errLoop
}

func (d *disk) read(n *node) io.Reader {
	var parts []io.Reader
	var at int64
	for _, e := range n.extents {
		hole, size := int64(e.logical)*blockSize-at, int64(e.count)*blockSize
		parts = append(parts, io.LimitReader(zeroReader{}, hole), io.NewSectionReader(d.out, int64(e.start)*blockSize, size))
		at += hole + size
	}
	return io.LimitReader(io.MultiReader(append(parts, zeroReader{})...), n.size)
}

type zeroReader struct{}

func (zeroReader) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

// wipe zeroes the free blocks that have been written. They held files that were deleted
// or replaced since, which must take no room in a store, and may have been secrets.
func (d *disk) wipe(used bitmap) error {
	for start := uint32(0); start < d.next; start++ {
		end := start
		for end < d.next && !used.has(end) {
			end++
		}
		if end == start {
			continue
		}
		offset, size := int64(start)*blockSize, int64(end-start)*blockSize
		err := unix.Fallocate(int(d.out.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, size)
		if errors.Is(err, unix.EOPNOTSUPP) {
			_, err = io.CopyN(io.NewOffsetWriter(d.out, offset), zeroReader{}, size)
		}
		if err != nil {
			return err
		}
		start = end
	}
	return nil
}
