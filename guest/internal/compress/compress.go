// Package compress reads streams whose compression is known only by its magic.
package compress

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// maxWindow bounds the memory that a stream may ask for. It is what zstd's own program allows,
// what kernels use, and twice what xz -9 does.
const maxWindow = 128 << 20

var errWindow = fmt.Errorf("the stream needs a window of more than %d MiB; compress it with a smaller one, or not at all", maxWindow>>20)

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
	case bytes.HasPrefix(head, []byte(xzMagic)):
		return io.NopCloser(&xzReader{in: xzSource{r: in}}), nil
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
	switch {
	case errors.Is(err, p.noFrame):
		err = io.EOF
	case errors.Is(err, zstd.ErrWindowSizeExceeded), errors.Is(err, zstd.ErrDecoderSizeExceeded):
		err = errWindow
	}
	return n, err
}
