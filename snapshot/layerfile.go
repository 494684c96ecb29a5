package snapshot

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/dirtylog"
)

// maxPages bounds the RAM or disk that a file may describe: 1 TiB.
const maxPages = 1 << 28

// maxDataPages leaves a layer room before its pages, for the map of an overlay.
const maxDataPages = maxPages + maxPages/pageSize

// maxTableBytes bounds a layer's index and a manifest.
const maxTableBytes = 256 << 20

var (
	layerMagic = [8]byte([]byte("RAMIFYL\n"))

	errNotLayer   = errors.New("it does not start as a layer does")
	errWrongLayer = errors.New("it holds another layer")
	errTruncated  = errors.New("it has been cut short")
	errChecksum   = errors.New("its checksum does not match its contents")
)

// layerHeader starts the first page of a layer's file. The data follows from
// the second page on, then the index, then the data's checksum.
type layerHeader struct {
	Magic      [8]byte
	Version    uint32
	Image      uint32
	ID         [idBytes]byte
	DataPages  uint64
	IndexBytes uint64
	Sum        uint64 // of the fields above and the index
}

func (h layerHeader) checksum(index []byte) uint64 {
	h.Sum = 0
	fields, _ := binary.Append(nil, binary.LittleEndian, h) // a fixed-size type
	return xxhash.Sum64(append(fields, index...))
}

// A layerFile is one copy of a layer.
type layerFile struct {
	*os.File
	id    string
	image bool
	// index gives each run's place in the data, in pages and counted from one.
	index []span[uint64]
	start int64 // offset of the data
	sumAt int64 // offset of the data's checksum, which only a store writes; 0 in a raw image
	bytes int64 // space taken
	inRAM bool
	// owned says that this process made it of a file that has a name, which may be linked into a store.
	owned bool
	// partial says that it had absent pages when it was opened.
	partial bool
}

// writeIndex completes a file whose data is in place.
func writeIndex(f *os.File, id string, image bool, index []span[uint64]) (sumAt int64, err error) {
	table := appendSpans(nil, index, func(place uint64) uint64 { return place })
	h := layerHeader{Magic: layerMagic, Version: formatVersion, IndexBytes: uint64(len(table))}
	if _, err := hex.Decode(h.ID[:], []byte(id)); err != nil {
		return 0, err
	}
	if image {
		h.Image = 1
	}
	if n := len(index); n > 0 {
		h.DataPages = index[n-1].value - 1 + uint64(index[n-1].Count)
	}
	h.Sum = h.checksum(table)
	indexAt := int64(1+h.DataPages) * pageSize
	if _, err := f.WriteAt(table, indexAt); err != nil {
		return 0, err
	}
	return indexAt + int64(len(table)), binary.Write(io.NewOffsetWriter(f, 0), binary.LittleEndian, h)
}

// parseLayer reads a layer's header and index. f belongs to the result, if any.
func parseLayer(f *os.File) (*layerFile, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(int(f.Fd()), &stat); err != nil {
		return nil, err
	}
	var h layerHeader
	var start [absentAt + absentBytes]byte
	n, err := f.ReadAt(start[:], 0)
	if err == nil || errors.Is(err, io.EOF) {
		err = binary.Read(bytes.NewReader(start[:n]), binary.LittleEndian, &h)
	}
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return nil, errTruncated
	case err != nil:
		return nil, err
	case h.Magic != layerMagic:
		return nil, errNotLayer
	}
	if err := checkVersion(h.Version); err != nil {
		return nil, err
	}
	if h.DataPages > maxDataPages || h.IndexBytes > maxTableBytes {
		return nil, errMalformed
	}
	indexAt := int64(1+h.DataPages) * pageSize
	sumAt := indexAt + int64(h.IndexBytes)
	if stat.Size < sumAt {
		return nil, errTruncated
	}
	table := make([]byte, h.IndexBytes)
	if _, err := f.ReadAt(table, indexAt); err != nil {
		return nil, err
	}
	if h.checksum(table) != h.Sum {
		return nil, errChecksum
	}
	d := decoder{data: table}
	index := d.spans(maxPages, h.DataPages)
	free := uint64(0)
	for _, s := range index {
		d.bad = d.bad || s.value-1 < free
		free = s.value - 1 + uint64(s.Count)
	}
	if d.finish() != nil || free > h.DataPages {
		return nil, errMalformed
	}
	seals, err := unix.FcntlInt(f.Fd(), unix.F_GET_SEALS, 0)
	return &layerFile{
		File: f, id: hex.EncodeToString(h.ID[:]), image: h.Image != 0, index: index,
		start: pageSize, sumAt: sumAt, bytes: stat.Blocks * 512, partial: absentWindows(start[absentAt:]) != absentWindows{},
		inRAM: err == nil && seals&unix.F_SEAL_WRITE != 0,
	}, nil
}

// parseImage accepts an image from a store, or any file as a raw disk.
func parseImage(f *os.File) (*layerFile, error) {
	parsed, err := parseLayer(f)
	if !errors.Is(err, errNotLayer) {
		return parsed, err
	}
	stat, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if stat.Size()%pageSize != 0 || stat.Size()/pageSize > maxPages {
		return nil, fmt.Errorf("its size must be a multiple of %d bytes, up to 1 TiB", pageSize)
	}
	return &layerFile{File: f, id: newID(), image: true, index: wholeIndex(int(stat.Size() / pageSize)), bytes: stat.Size()}, nil
}

func wholeIndex(pages int) []span[uint64] {
	return push(nil, dirtylog.Run{Count: pages}, uint64(1))
}

// hashPages feeds h each page's number and bytes, so that a sum depends on
// neither the layout of the file nor its holes.
func hashPages(h hash.Hash, first int, data []byte) {
	_ = writeRecords(h, first, data) // a hash cannot fail
}

// sum hashes the data, showing it to visit on the way, and fails if the file
// has a different checksum. summed reports whether it has one.
func (f *layerFile) sum(ctx context.Context, visit func(first int, data []byte) error) (sum uint64, summed bool, err error) {
	h := xxhash.New()
	err = f.walk(ctx, func(first int, data []byte) error {
		hashPages(h, first, data)
		return visit(first, data)
	})
	if err != nil || f.sumAt == 0 {
		return h.Sum64(), false, err
	}
	var stored [8]byte
	switch _, err := f.ReadAt(stored[:], f.sumAt); {
	case errors.Is(err, io.EOF):
		return h.Sum64(), false, nil
	case err != nil:
		return 0, false, err
	case binary.LittleEndian.Uint64(stored[:]) != h.Sum64():
		return 0, true, errChecksum
	}
	return h.Sum64(), true, nil
}

func writeSum(f *os.File, sumAt int64, sum uint64) error {
	_, err := f.WriteAt(binary.LittleEndian.AppendUint64(nil, sum), sumAt)
	return err
}

// pack copies f into dst with its runs side by side, and adds the checksum.
func (f *layerFile) pack(ctx context.Context, dst *os.File) error {
	packed := layerFile{start: pageSize, index: sideBySide(f.index)}
	out := batchWriter{file: dst}
	sum, _, err := f.sum(ctx, func(first int, data []byte) error {
		offset, err := packed.locate(dirtylog.Run{First: first, Count: len(data) / pageSize})
		if err != nil {
			return err
		}
		return out.writeAt(data, offset)
	})
	if err == nil {
		err = out.flush()
	}
	if err != nil {
		return err
	}
	sumAt, err := writeIndex(dst, f.id, f.image, packed.index)
	if err != nil {
		return err
	}
	return writeSum(dst, sumAt, sum)
}

// sideBySide returns an index of the same runs, with no room between their places, but for a hole
// before a long one, which lets a child map that in huge pages.
func sideBySide[T comparable](index []span[T]) (packed []span[uint64]) {
	place := uint64(1)
	for _, s := range index {
		if s.Count >= 8*hugePages {
			place += (uint64(s.First) - place) % hugePages
		}
		packed = append(packed, span[uint64]{s.Run, place})
		place += uint64(s.Count)
	}
	return packed
}

// A batchWriter joins small neighbouring writes into large ones.
type batchWriter struct {
	file    *os.File
	offset  int64
	pending []byte
	started int64 // what lies before is on its way to the disk
}

func (w *batchWriter) writeAt(data []byte, offset int64) error {
	if offset != w.offset+int64(len(w.pending)) || len(w.pending)+len(data) > bufferPages*pageSize {
		if err := w.flush(); err != nil {
			return err
		}
		w.offset = offset
	}
	if len(data) >= bufferPages*pageSize {
		return w.write(data, offset)
	}
	w.pending = append(w.pending, data...)
	return nil
}

func (w *batchWriter) flush() error {
	err := w.write(w.pending, w.offset)
	w.pending = w.pending[:0]
	return err
}

// write sets the disk to work meanwhile, and keeps no more than a window ahead of it.
// A burst would finish no sooner, and takes the CPU and the disk's queue from guests.
func (w *batchWriter) write(data []byte, offset int64) error {
	const stride, window = 2 << 20, 8 << 20
	_, err := w.file.WriteAt(data, offset)
	end := (offset + int64(len(data))) / stride * stride
	if err != nil || end <= w.started {
		return err
	}
	// Write-back overlaps the copy. Starting it afterwards would spare guests a stall on a slow disk,
	// but the commit would end later, and a guest that writes would lose more work.
	fd := int(w.file.Fd())
	_ = unix.SyncFileRange(fd, w.started, end-w.started, unix.SYNC_FILE_RANGE_WRITE) // the fsync makes up for a failure
	if w.started = end; end <= window {
		return nil
	}
	// The kernel reports a failed write-back once. If this call gets the error, the fsync will not.
	err = unix.SyncFileRange(fd, 0, end-window, unix.SYNC_FILE_RANGE_WAIT_BEFORE)
	if errors.Is(err, unix.ENOSYS) {
		return nil
	}
	return os.NewSyscallError("sync_file_range", err)
}
