package bzimage

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/ramify-vmm/ramify/tests/capped"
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

func payloads() map[string]string {
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, _ = w.Write([]byte(kernel))
	_ = w.Close()
	return map[string]string{
		"gzip": zipped.String(),
		"zstd": sized(string(zstd.EncodeTo(nil, []byte(kernel)))),
		"lz4":  sized(lz4Kernel),
	}
}

func TestExtract(t *testing.T) {
	for name, payload := range payloads() {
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
		"its stated size":      wrap(sized(lz4Kernel + lz4Kernel[len(lz4Magic):])),
		"no ELF":               wrap(sized("BZh91AY&SY")),
	} {
		if err := Extract(new(bytes.Buffer), image); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

type counter int

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}

// lz4Run is a block of size equal bytes: a literal, a match that overlaps it, and five literals.
func lz4Run(size int) string {
	extra := size - 1 - 19 - 5
	block := "\x1fx\x01\x00" + strings.Repeat("\xff", extra/255) + string([]byte{byte(extra % 255)}) + "\x50xxxxx"
	return string(binary.LittleEndian.AppendUint32(nil, uint32(len(block)))) + block
}

func TestAKernelUnpacksToAtMost512MiB(t *testing.T) {
	capped.Run(t, 128<<20, func() {
		full := strings.Repeat(lz4Run(lz4MaxBlock), maxKernel/lz4MaxBlock)
		for _, c := range []struct {
			blocks string
			stated uint32
			fits   bool
		}{
			{full, maxKernel, true},
			{full + "\x02\x00\x00\x00\x10x", maxKernel + 1, false},
			{lz4Run(lz4MaxBlock + 1), lz4MaxBlock + 1, false},
			{lz4Run(maxKernel), maxKernel, false},
		} {
			var written counter
			err := Extract(&written, wrap(lz4Magic+c.blocks+string(binary.LittleEndian.AppendUint32(nil, c.stated))))
			if c.fits && (err != nil || written != maxKernel) || !c.fits && (err == nil || written > 0) {
				t.Errorf("%d bytes: wrote %d, %v", c.stated, written, err)
			}
		}
	})
}

func FuzzExtract(f *testing.F) {
	for _, payload := range payloads() {
		f.Add([]byte{2}, []byte(payload))
	}
	f.Add([]byte{2}, []byte(lz4Magic+lz4Run(600)+"\x58\x02\x00\x00"))
	f.Fuzz(func(t *testing.T, header, payload []byte) {
		image := wrap(string(payload))
		copy(image[setupSects:], header[:min(len(header), 1)])
		copy(image[payloadOffset:headerEnd], header[min(len(header), 1):])
		var written counter
		err := Extract(&written, image)
		if written > maxKernel || err == nil && len(header) == 1 && header[0] == 2 && uint32(written) != binary.LittleEndian.Uint32(payload[len(payload)-4:]) {
			t.Errorf("wrote %d bytes, %v", written, err)
		}
	})
}
