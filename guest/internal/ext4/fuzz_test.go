package ext4

import (
	"archive/tar"
	"bytes"
	"io"
	"strconv"
	"strings"
	"testing"
)

// FuzzLayers takes a line for each entry, since a tar's checksums would stop the fuzzer: its type,
// name, link, runs of data (letters) and holes (dots), a number, and an attribute with its value.
// An empty line starts a layer.
func FuzzLayers(f *testing.F) {
	f.Add("5 etc\n0 etc/a - x.y..z 420\n1 b etc/a\n2 lib ../etc\n0 lib/c - .x\n\n0 lib/.wh.a\n5 lib\n0 etc/d\n0 etc/.wh..wh..opq")
	f.Add("3 null - - 259\n6 fifo - - 7 user.a b\n5 / - - 1 system.posix_acl_access \x02\x00\x00\x00\x01\x00\x06\x00\xff\xff\xff\xff")
	f.Add("0 a - x.x.x.x.x.x 1 trusted.a " + strings.Repeat("v", 100) + "\n2 l " + strings.Repeat("l/", 40) + "\n2 o o\n0 o/x\n5 n - - -1")
	f.Fuzz(func(t *testing.T, script string) {
		b := newFixture(t)
		add := b.Add
		for line := range strings.SplitSeq(script, "\n") {
			if line == "" {
				add = b.NewLayer().Add
				continue
			}
			words := append(strings.SplitN(line, " ", 7), make([]string, 6)...)
			var content []byte
			for _, c := range []byte(words[3][:min(len(words[3]), 32)]) {
				content = append(content, bytes.Repeat([]byte{c - '.'}, blockSize)...)
			}
			n, _ := strconv.ParseInt(words[4], 10, 64)
			h := &tar.Header{
				Typeflag: line[0], Name: words[1], Linkname: words[2], Size: n, Mode: n, Uid: int(n), Devminor: n,
				PAXRecords: map[string]string{xattrPAXPrefix + words[5]: words[6]},
			}
			if h.Typeflag == tar.TypeReg {
				content = content[:max(0, len(content)-int(n&(blockSize-1)))]
				h.Size = int64(len(content))
			}
			if add(h, bytes.NewReader(content)) != nil || h.Typeflag != tar.TypeReg || strings.Contains(h.Name, whiteout) {
				continue
			}
			// The entry may have replaced a link on its own way.
			if r, err := b.Open(h.Name); err == nil {
				if got, err := io.ReadAll(r); err != nil || !bytes.Equal(got, content) {
					t.Fatalf("%q reads back wrong: %v", h.Name, err)
				}
			}
		}
		if err := b.Finish(); err != nil || b.bytes < 0 {
			t.Fatalf("%d bytes: %v", b.bytes, err)
		}
		head := make([]byte, HeadSize)
		_, _ = b.disk.out.ReadAt(head, 0) // zeros are no file system
		end, _ := b.disk.out.Seek(0, io.SeekEnd)
		if size, err := Size(head); size != end {
			t.Errorf("the superblock says %d of %d bytes: %v", size, end, err)
		}
	})
}
