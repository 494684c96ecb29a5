package compress

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash"
	"hash/crc32"
	"hash/crc64"
	"io"
	"slices"

	"github.com/ulikunitz/xz/lzma"
)

// The library's reader of xz allocates whatever dictionary a block names, up to 4 GiB. So the
// framing (The .xz File Format, 1.2.1) is read here, and only the blocks are left to it.

const xzMagic = "\xfd7zXZ\x00"

var errDamagedXZ = errors.New("the xz stream is damaged: its framing or a checksum is wrong")

// xzChecks has the kinds of checksum by their ids. The CRCs are stored in little-endian order.
var xzChecks = map[byte]func() hash.Hash{
	0x00: func() hash.Hash { return nil },
	0x01: func() hash.Hash { return crc32.NewIEEE() },
	0x04: func() hash.Hash { return crc64.New(crc64.MakeTable(crc64.ECMA)) },
	0x0a: sha256.New,
}

type xzReader struct {
	in  xzSource
	err error

	newCheck func() hash.Hash // nil between streams
	blocks   uint64           // of this stream
	block    *lzma.Reader2    // nil between blocks
	check    hash.Hash        // may be nil

	allotted, produced int64
}

func (x *xzReader) Read(p []byte) (n int, _ error) {
	for n == 0 && len(p) > 0 && x.err == nil {
		switch {
		case x.newCheck == nil:
			x.err = x.beginStream()
		case x.block == nil:
			x.err = x.beginBlock()
		default:
			n, x.err = x.readBlock(p)
		}
	}
	return n, x.err
}

func (x *xzReader) beginStream() error {
	var head [12]byte
	if _, err := io.ReadFull(&x.in, head[:4]); err != nil || [4]byte(head[:4]) == [4]byte{} {
		return err // the end, or padding
	}
	if err := x.in.fill(head[4:]); err != nil {
		return err
	}
	x.newCheck, x.blocks = xzChecks[head[7]], 0
	if string(head[:7]) != xzMagic+"\x00" || x.newCheck == nil || !endsInCRC(head[6:]) {
		return errDamagedXZ
	}
	return nil
}

func (x *xzReader) beginBlock() error {
	words, err := x.in.ReadByte()
	if err != nil {
		return err
	}
	if words == 0 {
		return x.endStream()
	}
	header := make([]byte, 4*(int(words)+1))
	header[0] = words
	if err := x.in.fill(header[1:]); err != nil {
		return err
	}
	dictionary, err := dictionaryOf(header)
	if err != nil {
		return err
	}
	// Clearing a dictionary takes time, which a few bytes must not buy again and again.
	if x.allotted += dictionary; x.allotted > 4*maxWindow+1024*x.produced {
		return errors.New("the xz stream has too many blocks for what they hold; compress it again")
	}
	x.blocks, x.check = x.blocks+1, x.newCheck()
	x.block, err = lzma.Reader2Config{DictCap: int(dictionary)}.NewReader2(&x.in)
	return err
}

// dictionaryOf returns the memory that the block with this header needs.
func dictionaryOf(header []byte) (int64, error) {
	const hasPackedSize, hasSize, lzma2 = 0x40, 0x80, "\x21\x01"
	if !endsInCRC(header) {
		return 0, errDamagedXZ
	}
	flags, fields := header[1], bytes.NewBuffer(header[2:len(header)-4])
	size := uint64(lzma.MaxDictCap)
	// A number that is cut short leaves no filter to be found.
	if flags&hasPackedSize != 0 {
		_, _ = binary.ReadUvarint(fields)
	}
	if flags&hasSize != 0 {
		size, _ = binary.ReadUvarint(fields)
	}
	filter := fields.Next(len(lzma2) + 1)
	if flags&^(hasPackedSize|hasSize) != 0 || len(filter) <= len(lzma2) || string(filter[:len(lzma2)]) != lzma2 {
		return 0, errors.New("the xz stream has a filter other than LZMA2; compress it with plain xz")
	}
	named, err := lzma.DecodeDictCap(filter[len(lzma2)])
	if err != nil {
		return 0, errDamagedXZ
	}
	needed := max(min(uint64(named), size), lzma.MinDictCap)
	if needed > maxWindow {
		return 0, errWindow
	}
	return int64(needed), nil
}

func (x *xzReader) readBlock(p []byte) (int, error) {
	n, err := x.block.Read(p)
	x.produced += int64(n)
	if x.check != nil {
		x.check.Write(p[:n])
	}
	if !errors.Is(err, io.EOF) || !x.block.EOS() {
		return n, noEOF(err)
	}
	var sum []byte
	if x.check != nil {
		if sum = x.check.Sum(nil); len(sum) != sha256.Size {
			slices.Reverse(sum)
		}
	}
	x.block = nil
	want := append(make([]byte, x.in.padding()), sum...)
	got := make([]byte, len(want))
	if err := x.in.fill(got); err != nil || bytes.Equal(got, want) {
		return n, err
	}
	return n, errDamagedXZ
}

// endStream passes over the index, which serves only to seek, and the footer.
func (x *xzReader) endStream() error {
	const indexCRC, footer = 4, 12
	count, err := binary.ReadUvarint(&x.in)
	if err == nil && count != x.blocks {
		return errDamagedXZ
	}
	for i := uint64(0); err == nil && i < 2*count; i++ {
		_, err = binary.ReadUvarint(&x.in)
	}
	if err != nil {
		return err
	}
	x.newCheck = nil
	rest := make([]byte, x.in.padding()+indexCRC+footer)
	if err := x.in.fill(rest); err != nil || bytes.HasSuffix(rest, []byte("YZ")) {
		return err
	}
	return errDamagedXZ
}

func endsInCRC(p []byte) bool {
	return crc32.ChecksumIEEE(p[:len(p)-4]) == binary.LittleEndian.Uint32(p[len(p)-4:])
}

// An xzSource knows its offset, since each field ends on a multiple of four.
type xzSource struct {
	r      io.Reader
	offset int
}

func (s *xzSource) padding() int { return -s.offset & 3 }

func (s *xzSource) Read(p []byte) (int, error) {
	n, err := s.r.Read(p)
	s.offset += n
	return n, err
}

func (s *xzSource) ReadByte() (byte, error) {
	var b [1]byte
	err := s.fill(b[:])
	return b[0], err
}

func (s *xzSource) fill(p []byte) error {
	_, err := io.ReadFull(s, p)
	return noEOF(err)
}

func noEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
