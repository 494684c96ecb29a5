package vmm

import (
	"bytes"
	"io"
	"testing"
)

func TestAFullSnapshotReachesNoDiscardedOrOverwrittenBlock(t *testing.T) {
	r := newTestMachine(t, Config{Memory: 64 << 20})
	r.bootWorkload("idle", fileWith(t, make([]byte, 1<<20)))
	write := func(text string, block int64, blocks int) {
		_, err := r.disk.WriteAt(bytes.Repeat([]byte(text), blocks*4096/len(text)), block*4096)
		must(t, err)
	}
	write("deleted!", 0, 1)
	write("replaced", 1, 1)
	write("retained", 2, 30)
	r.snapshot(SnapshotOptions{})
	must(t, r.disk.Zero(0, 4096))
	r.snapshot(SnapshotOptions{})
	write("the news", 1, 1)
	s, _ := r.snapshot(SnapshotOptions{Mode: Full})

	_, files, err := s.Marshal()
	must(t, err)
	var layers bytes.Buffer
	for _, f := range files {
		_, err := layers.ReadFrom(io.NewSectionReader(f, 0, 3<<20))
		must(t, err)
		must(t, f.Close())
	}
	for text, want := range map[string]int{"deleted!": 0, "replaced": 0, "the news": 512, "retained": 30 * 512} {
		if got := bytes.Count(layers.Bytes(), []byte(text)); got != want {
			t.Errorf("its layers hold %q %d times, want %d", text, got, want)
		}
	}
}
