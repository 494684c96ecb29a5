package bzimage

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
)

const kernel = "\x7fELFELFELFE-tail."

// lz4Kernel has a block of literals, then one with a match that overlaps itself.
const lz4Kernel = lz4Magic + "\x02\x00\x00\x00" + "\x10\x7f" + "\x0d\x00\x00\x00" + "\x33ELF\x03\x00\x60-tail."

func wrap(payload string) []byte {
	image := make([]byte, 3*512+16)
	image[setupSects] = 2
	copy(image[headerMagic:], "HdrS")
	binary.LittleEndian.PutUint32(image[payloadOffset:], 16)
	binary.LittleEndian.PutUint32(image[payloadLength:], uint32(len(payload)))
	return append(append(image, payload...), "more code"...)
}

func sized(payload string) string {
	return string(binary.LittleEndian.AppendUint32([]byte(payload), uint32(len(kernel))))
}

func TestExtract(t *testing.T) {
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, _ = w.Write([]byte(kernel))
	_ = w.Close()
	for name, payload := range map[string]string{
		"gzip": zipped.String(),
		"zstd": sized(string(zstd.EncodeTo(nil, []byte(kernel)))),
		"lz4":  sized(lz4Kernel),
	} {
		var got strings.Builder
		if err := Extract(&got, wrap(payload)); err != nil || got.String() != kernel {
			t.Errorf("%s: got %q, %v", name, got.String(), err)
		}
	}
}

func TestExtractRefuses(t *testing.T) {
	for want, image := range map[string][]byte{
		"not a bzImage":        []byte(kernel),
		"bzImage is cut short": wrap(sized(kernel))[:3*512+20],
		"stream is cut short":  wrap(sized(lz4Kernel[:len(lz4Kernel)-1])),
		"no ELF":               wrap(sized("BZh91AY&SY")),
	} {
		if err := Extract(new(bytes.Buffer), image); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
