package guest

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"io"
	"strings"
	"unicode"
)

// A release becomes part of paths. uname(2) has room for 64 bytes.
const (
	maxRelease        = 64
	releaseCharacters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.+~-"
)

func isRelease(text string) bool {
	return text != "" && len(text) <= maxRelease && unicode.IsDigit(rune(text[0])) && strings.Trim(text, releaseCharacters) == ""
}

// KernelRelease returns what uname -r will print under a kernel, given as a
// bzImage or an ELF file. It is empty if the file does not say.
func KernelRelease(kernel io.ReaderAt) string {
	// The setup header, from Linux's Documentation/arch/x86/boot.rst.
	const header, magic, versionPointer = 0x200, 0x202, 0x20e
	read := func(offset int64, n int) []byte {
		p := make([]byte, n)
		_, _ = kernel.ReadAt(p, offset) // zeros match nothing
		return p
	}
	switch head := read(0, versionPointer+2); {
	case bytes.HasPrefix(head, []byte(elf.ELFMAG)):
		return releaseInBanner(kernel)
	case bytes.HasPrefix(head[magic:], []byte("HdrS")):
		return releaseAt(read(header+int64(binary.LittleEndian.Uint16(head[versionPointer:])), maxRelease+1))
	}
	return ""
}

func releaseInBanner(kernel io.ReaderAt) string {
	const banner, step = "Linux version ", 1 << 18
	window := make([]byte, step+len(banner)+maxRelease)
	for offset := int64(0); ; offset += step {
		n, err := kernel.ReadAt(window, offset)
		for _, text := range bytes.Split(window[:n], []byte(banner))[1:] {
			if release := releaseAt(text); release != "" {
				return release
			}
		}
		if err != nil {
			return ""
		}
	}
}

func releaseAt(text []byte) string {
	if word, _, ended := bytes.Cut(text, []byte(" ")); ended && isRelease(string(word)) {
		return string(word)
	}
	return ""
}
