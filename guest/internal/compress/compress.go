// Package compress reads streams whose compression is known only by its magic.
package compress

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

// maxWindow bounds the memory that a zstd frame may ask for. Kernels use 128 MiB.
const maxWindow = 1 << 30

// NewReader decompresses gzip, zstd or xz, and passes anything else through.
func NewReader(r io.Reader) (io.ReadCloser, error) {
	in := bufio.NewReaderSize(r, 1<<16)
	head, err := in.Peek(6)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	switch {
	case bytes.HasPrefix(head, []byte("\x1f\x8b\x08")):
		d, err := gzip.NewReader(in)
		if err != nil {
			return nil, err
		}
		return padded{d, gzip.ErrHeader}, nil
	case isZstd(head):
		d, err := zstd.NewReader(in, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderLowmem(false))
		if err != nil {
			return nil, err
		}
		return padded{d.IOReadCloser(), zstd.ErrMagicMismatch}, nil
	case bytes.HasPrefix(head, []byte("\xfd7zXZ\x00")):
		d, err := xz.NewReader(in)
		if err != nil {
			return nil, err
		}
		return io.NopCloser(d), nil
	}
	return io.NopCloser(in), nil
}

// isZstd also accepts a skippable frame (RFC 8878, 3.1.2), with which pzstd begins.
func isZstd(head []byte) bool {
	return bytes.HasPrefix(head, []byte("\x28\xb5\x2f\xfd")) ||
		len(head) >= 4 && head[0]&0xf0 == 0x50 && string(head[1:4]) == "\x2a\x4d\x18"
}

// padded ends a stream where no further frame begins. bsdtar, for one, fills
// its compressed output with zeros up to a whole tape record.
type padded struct {
	io.ReadCloser
	noFrame error
}

func (p padded) Read(b []byte) (int, error) {
	n, err := p.ReadCloser.Read(b)
	if errors.Is(err, p.noFrame) {
		err = io.EOF
	}
	return n, err
}
