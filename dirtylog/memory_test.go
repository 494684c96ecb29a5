package dirtylog

import (
	"bytes"
	"errors"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func newMemory(t *testing.T, size int64) (*Memory, *View) {
	t.Helper()
	m, err := NewMemory(size)
	must(t, err)
	t.Cleanup(func() { must(t, m.Close()) })
	return m, m.Shadow().NewView()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fileOfOnes(t *testing.T, pages int) *os.File {
	t.Helper()
	f, err := os.Create(filepath.Join(t.TempDir(), "layer"))
	must(t, err)
	t.Cleanup(func() { must(t, f.Close()) })
	_, err = f.Write(bytes.Repeat([]byte{1}, pages*PageSize))
	must(t, err)
	return f
}

func TestEveryKindOfWriteIsMarked(t *testing.T) {
	m, view := newMemory(t, 5<<30)
	must(t, m.Write(2*PageSize-1, []byte{1, 2}))
	must(t, m.Store16(10*PageSize+2, 7))
	must(t, m.Store64(20*PageSize, 7))
	must(t, m.MapPages(Run{30, 2}, fileOfOnes(t, 2), 0))
	must(t, m.DiscardPages(Run{40, 3}))
	must(t, m.Write(4<<30+PageSize, []byte{1}))
	must(t, m.Write(50*PageSize, nil))
	must(t, m.Read(60*PageSize, make([]byte, 8)))
	wantRuns(t, view.Take(), Run{1, 2}, Run{10, 1}, Run{20, 1}, Run{30, 2}, Run{40, 3}, Run{3<<18 + 1, 1})
}

func TestMarkFollowsTheWriteEvenIfItFails(t *testing.T) {
	m, view := newMemory(t, 1<<20)
	cause := errors.New("short read")
	err := m.Fill(PageSize, 8, func(ram []byte) error {
		view.Take() // a snapshot passes by before the bytes arrive
		ram[0] = 1
		return cause
	})
	if !errors.Is(err, cause) {
		t.Errorf("Fill returned %v, want its callback's error", err)
	}
	wantRuns(t, view.Take(), Run{1, 1})
}

func TestAddressesOutsideRAMAreErrors(t *testing.T) {
	for _, size := range []int64{1 << 20, 5 << 30} {
		m, view := newMemory(t, size)
		for _, gpa := range []uint64{3<<30 - 4, 3 << 30, 4<<30 - 4, 6<<30 - 4, 6 << 30, math.MaxUint64 - 3} {
			if m.Write(gpa, make([]byte, 8)) == nil {
				t.Errorf("wrote 8 bytes at %#x in %d MiB", gpa, size>>20)
			}
		}
		if m.Store16(1, 0) == nil || m.DiscardPages(Run{-1, 1}) == nil || m.DiscardPages(Run{int(size / PageSize), 1}) == nil {
			t.Error("a misaligned word or a page outside RAM was accepted")
		}
		wantRuns(t, view.Take())
		must(t, m.Close())
		if m.Read(0, make([]byte, 1)) == nil {
			t.Error("read closed memory")
		}
	}
}

func TestStore16KeepsItsNeighbour(t *testing.T) {
	m, _ := newMemory(t, 1<<20)
	for _, step := range []struct {
		gpa   uint64
		value uint16
		want  uint64
	}{{0, 0xffff, 0xffff}, {2, 0xabcd, 0xabcdffff}, {0, 0, 0xabcd0000}, {2, 1, 0x10000}} {
		must(t, m.Store16(step.gpa, step.value))
		half, err := m.Load16(step.gpa)
		must(t, err)
		if all, _ := m.Load64(0); half != step.value || all != step.want {
			t.Errorf("after storing %#x at %d: read %#x of %#x, want %#x", step.value, step.gpa, half, all, step.want)
		}
	}
}

func TestMappedPagesArePrivateAndDiscardToZero(t *testing.T) {
	m, _ := newMemory(t, 1<<20)
	f := fileOfOnes(t, 2)
	must(t, m.MapPages(Run{0, 2}, f, 0))
	must(t, m.Write(PageSize, []byte{9}))
	must(t, m.DiscardPages(Run{0, 1}))
	inRAM, inFile := make([]byte, 3), make([]byte, 3)
	must(t, m.Read(PageSize-1, inRAM))
	_, err := f.ReadAt(inFile, PageSize-1)
	must(t, err)
	if !bytes.Equal(inRAM, []byte{0, 9, 1}) || !bytes.Equal(inFile, []byte{1, 1, 1}) {
		t.Errorf("RAM holds %v and the file %v", inRAM, inFile)
	}
}

func TestTruncatedFileIsAnErrorNotACrash(t *testing.T) {
	m, _ := newMemory(t, 1<<20)
	f := fileOfOnes(t, 2)
	must(t, m.MapPages(Run{0, 2}, f, 0))
	must(t, f.Truncate(0))
	if err := m.Read(PageSize, make([]byte, 1)); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("reading a truncated mapping returned %v", err)
	}
}
