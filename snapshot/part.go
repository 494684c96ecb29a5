package snapshot

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/cespare/xxhash/v2"

	"github.com/ramify-vmm/ramify/dirtylog"
)

const (
	// partMagic is no page's number, so no layer's part is also an image's.
	partMagic = "RAMIFYP\n"

	numberBytes = 8
	recordBytes = numberBytes + pageSize

	// maxForeignTable bounds a manifest or a layer's index from another store,
	// which take some ten times their size once they are decoded.
	maxForeignTable = 16 << 20
)

// ErrUnsound is wrapped by the errors that are the fault of a snapshot from another store,
// or from a process that the store does not trust.
var ErrUnsound = errors.New("the snapshot is damaged or forged")

var errUnlisted = fmt.Errorf("%w: it has a part that it does not list", ErrUnsound)

// A Part is a piece of a snapshot that moves between stores: its manifest or a chunk,
// or in the first version of the format a whole layer.
type Part struct {
	// Digest is the SHA-256 of its bytes, in hexadecimal.
	Digest string `json:"digest"`
	Bytes  int64  `json:"bytes"`
	// Checksum is that of a whole layer's data, by which a store finds its own copy.
	Checksum string `json:"checksum,omitempty"`
}

func (p Part) unsound(problem error) error {
	return fmt.Errorf("%w: part %.12s: %w", ErrUnsound, p.Digest, problem)
}

// classify makes an error in reading p the sender's, unless it is the host's own.
func (p Part) classify(err error) error {
	if errors.Is(err, errMalformed) || errors.Is(err, errTruncated) || errors.Is(err, errChecksum) {
		return p.unsound(err)
	}
	return err
}

func digestOf(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// hash describes l as one part. An image's digest is its id.
func (l *layer) hash(ctx context.Context) (part Part, err error) {
	digest := sha256.New()
	err = l.borrow(func(f *layerFile) (err error) {
		var sum uint64
		part.Bytes, sum, err = f.writePart(ctx, digest)
		part.Digest, part.Checksum = hex.EncodeToString(digest.Sum(nil)), checksumText(sum)
		return err
	})
	return part, err
}

func checksumText(sum uint64) string { return fmt.Sprintf("%016x", sum) }

// runTable encodes which pages an index covers, whatever their places.
func runTable(index []span[uint64]) []byte {
	var runs []span[bool]
	for _, s := range index {
		runs = push(runs, s.Run, true)
	}
	return appendSpans(nil, runs, func(bool) uint64 { return 1 })
}

// writePart fails if the layer does not match its checksum.
func (f *layerFile) writePart(ctx context.Context, w io.Writer) (size int64, sum uint64, err error) {
	written := new(byteCount)
	out := bufio.NewWriterSize(io.MultiWriter(w, written), bufferPages*pageSize)
	// A bufio.Writer keeps its first error, so only some writes are checked.
	if !f.image {
		table := runTable(f.index)
		if len(table) > maxForeignTable {
			return 0, 0, fmt.Errorf("its index is over the limit of %d MiB", maxForeignTable>>20)
		}
		_, _ = out.Write(binary.LittleEndian.AppendUint64([]byte(partMagic), uint64(len(table))))
		_, _ = out.Write(table)
	}
	sum, _, err = f.sum(ctx, func(first int, data []byte) error { return writeRecords(out, first, data) })
	if err != nil {
		return 0, 0, err
	}
	if n := len(f.index); f.image && n > 0 {
		_, _ = out.Write(binary.LittleEndian.AppendUint64(nil, uint64(f.index[n-1].End())))
	}
	err = out.Flush()
	return int64(*written), sum, err
}

// A partReader turns a part back into a layer. It accepts only the very bytes
// that writePart would make of that layer.
type partReader struct {
	in   *bufio.Reader
	left int64

	layer layerFile // the index, and where the data starts
	next  int       // the least page that may follow
	sum   *xxhash.Digest
}

// readPart fills dst with a layer whose id is the part's digest. It reads no
// more of r than the part's bytes.
func readPart(ctx context.Context, dst *os.File, part Part, r io.Reader) error {
	digest := sha256.New()
	p := partReader{
		in:   bufio.NewReaderSize(io.TeeReader(io.LimitReader(r, part.Bytes), digest), bufferPages*pageSize),
		left: part.Bytes, layer: layerFile{start: pageSize}, sum: xxhash.New(),
	}
	err := p.readInto(ctx, dst)
	if err == nil && (hex.EncodeToString(digest.Sum(nil)) != part.Digest || checksumText(p.sum.Sum64()) != part.Checksum) {
		err = errChecksum
	}
	if err != nil {
		return part.classify(err)
	}
	sumAt, err := writeIndex(dst, part.Digest, p.layer.image, p.layer.index)
	if err != nil {
		return err
	}
	return writeSum(dst, sumAt, p.sum.Sum64())
}

func (p *partReader) readInto(ctx context.Context, dst *os.File) error {
	if err := p.readIndex(); err != nil {
		return err
	}
	out, record := batchWriter{file: dst}, make([]byte, recordBytes)
	for p.left >= recordBytes {
		if err := errors.Join(p.read(record), ctx.Err()); err != nil {
			return err
		}
		number, page := binary.LittleEndian.Uint64(record), record[numberBytes:]
		if number < uint64(p.next) || number >= maxPages || isZero(page) {
			return errMalformed
		}
		offset, err := p.layer.locate(dirtylog.Run{First: int(number), Count: 1})
		if err != nil {
			return errMalformed
		}
		if err := out.writeAt(page, offset); err != nil {
			return err
		}
		p.next = int(number) + 1
		_, _ = p.sum.Write(record) // a hash cannot fail
	}
	if p.layer.image {
		pages, err := p.number(uint64(max(p.next, 1)), maxPages)
		if err != nil {
			return err
		}
		p.layer.index = wholeIndex(pages)
	}
	if p.left != 0 {
		return errMalformed
	}
	return out.flush()
}

func (p *partReader) readIndex() error {
	// A failure here comes up again at the next read.
	if start, _ := p.in.Peek(len(partMagic)); string(start) != partMagic {
		p.layer.image, p.layer.index = true, wholeIndex(maxPages)
		return nil
	}
	if err := p.read(make([]byte, len(partMagic))); err != nil {
		return err
	}
	size, err := p.number(0, maxForeignTable)
	if err != nil {
		return err
	}
	table := make([]byte, size)
	if err := p.read(table); err != nil {
		return err
	}
	d := decoder{data: table}
	if p.layer.index = sideBySide(d.spans(maxPages, 1)); d.finish() != nil || !bytes.Equal(table, runTable(p.layer.index)) {
		return errMalformed
	}
	return nil
}

func (p *partReader) number(least, most uint64) (int, error) {
	var raw [numberBytes]byte
	if err := p.read(raw[:]); err != nil {
		return 0, err
	}
	if n := binary.LittleEndian.Uint64(raw[:]); least <= n && n <= most {
		return int(n), nil
	}
	return 0, errMalformed
}

func (p *partReader) read(into []byte) error {
	p.left -= int64(len(into))
	return readWhole(p.in, into)
}

func readWhole(r io.Reader, into []byte) error {
	_, err := io.ReadFull(r, into)
	return truncated(err)
}

// truncated turns an end of input where none may be into errTruncated.
func truncated(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errTruncated
	}
	return err
}
