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
			return io.LimitReader(&fileReader{disk: b.disk.out, extents: n.extents}, n.size), nil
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

// A fileReader reads a file's blocks and holes, without end.
type fileReader struct {
	disk    io.ReaderAt
	extents []extent // from the one that holds at, or follows it
	at      int64
}

func (f *fileReader) Read(p []byte) (n int, err error) {
	if len(f.extents) == 0 {
		return zeroReader{}.Read(p)
	}
	e := f.extents[0]
	start, end := int64(e.logical)*blockSize, int64(e.logical+e.count)*blockSize
	if f.at < start {
		n, err = zeroReader{}.Read(p[:min(int64(len(p)), start-f.at)])
	} else {
		n, err = f.disk.ReadAt(p[:min(int64(len(p)), end-f.at)], int64(e.start)*blockSize+f.at-start)
	}
	if f.at += int64(n); f.at == end {
		f.extents = f.extents[1:]
	}
	return n, err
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
