package snapstream

import (
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
)

const (
	// maxWindow bounds the memory that a compressed stream may demand. It is what zstd's own program allows.
	maxWindow = 128 << 20
	// maxFraming is what zstd may add to a part, beside a share of its size.
	maxFraming = 4096
)

// Decompressor reads an exported file, or a part's blob in a registry.
func Decompressor(r io.Reader) (*zstd.Decoder, error) {
	return zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
}

// CheckBlob refuses a blob that is too large for its part. Frames that are empty or skipped could fill one of any size.
func CheckBlob(place int, blobBytes, partBytes int64) error {
	if blobBytes < 0 || blobBytes-partBytes > partBytes/128+maxFraming {
		return fmt.Errorf("the snapshot is damaged: layer %d is far larger than what it holds", place)
	}
	return nil
}
