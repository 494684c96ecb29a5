// Package sparse copies files without filling their holes.
package sparse

import (
	"bytes"
	"errors"
	"io"
	"iter"
	"os"

	"golang.org/x/sys/unix"
)

// MaxExtents bounds the result of [Extents].
const MaxExtents = 1 << 14

const blockSize = 4096

var zeros [blockSize]byte

// An Extent is the part of a file from Start up to End.
type Extent struct{ Start, End int64 }

// Extents returns the parts of f's first size bytes that hold data, or false if there is no
// hole among them or that cannot be told. If they are too many, the shortest holes count as
// data. It rewinds f.
func Extents(f *os.File, size int64) (extents []Extent, sparse bool) {
	if size == 0 {
		return nil, false
	}
	defer func() { _, _ = f.Seek(0, io.SeekStart) }() // a file that cannot seek has not moved
	var joined int64                                  // holes up to this length count as data
	for at := int64(0); at < size; {
		start, err := f.Seek(at, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || err == nil && start >= size {
			break
		}
		end, holeErr := f.Seek(start, unix.SEEK_HOLE)
		if err != nil || holeErr != nil || start < at || end <= start {
			return nil, false // the file system cannot tell
		}
		at = min(end, size)
		extents = add(extents, Extent{start, at}, joined)
		for len(extents) > MaxExtents {
			joined = max(blockSize, 2*joined)
			all := extents
			extents = extents[:0]
			for _, e := range all {
				extents = add(extents, e, joined)
			}
		}
	}
	if joined == 0 && len(extents) == 1 && extents[0] == (Extent{0, size}) {
		return nil, false
	}
	// What a file has lost from its end meanwhile would pass for a hole.
	end, err := f.Seek(0, io.SeekEnd)
	return extents, err == nil && end >= size
}

func add(extents []Extent, e Extent, joined int64) []Extent {
	if n := len(extents); n > 0 && e.Start-extents[n-1].End <= joined {
		extents[n-1].End = e.End
		return extents
	}
	return append(extents, e)
}

// Data returns the contents of the extents, one after another.
func Data(f *os.File, extents []Extent) io.Reader {
	parts := make([]io.Reader, len(extents))
	for i, e := range extents {
		parts[i] = io.NewSectionReader(f, e.Start, e.End-e.Start)
	}
	return io.MultiReader(parts...)
}

// Copy gives the empty file dst the contents and holes of src.
func Copy(dst, src *os.File) error {
	info, err := src.Stat()
	if err != nil {
		return err
	}
	if extents, ok := Extents(src, info.Size()); ok {
		return Write(dst, info.Size(), extents, Data(src, extents))
	}
	// copy_file_range(2) believes the sizes in /proc and /sys, and closing src does not interrupt it.
	_, err = io.Copy(struct{ io.Writer }{dst}, struct{ io.Reader }{src})
	return err
}

// Write gives the empty file f its size, and fills its extents from data. Blocks of zeros
// within them stay holes too.
func Write(f *os.File, size int64, extents []Extent, data io.Reader) error {
	if err := f.Truncate(size); err != nil {
		return err
	}
	buf := make([]byte, min(16*blockSize, size))
	for _, e := range extents {
		for at := e.Start; at < e.End; at += int64(len(buf)) {
			chunk := buf[:min(int64(len(buf)), e.End-at)]
			if _, err := io.ReadFull(data, chunk); errors.Is(err, io.EOF) {
				return io.ErrUnexpectedEOF
			} else if err != nil {
				return err
			}
			for offset, run := range DataRuns(chunk) {
				if _, err := f.WriteAt(run, at+int64(offset)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// DataRuns yields each run of 4 KiB blocks that are not all zeros, with its offset.
func DataRuns(data []byte) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		for start := 0; start < len(data); {
			end := start
			for end < len(data) && !bytes.HasPrefix(zeros[:], data[end:min(end+blockSize, len(data))]) {
				end = min(end+blockSize, len(data))
			}
			if end > start && !yield(start, data[start:end]) {
				return
			}
			start = end + blockSize
		}
	}
}
