package snapshot

import (
	"bytes"
	"errors"
	"slices"
	"testing"
)

func deltaOf(t tester, base, s *Snapshot) []byte {
	var delta bytes.Buffer
	must(t, NewDelta(base, s).Write(t.Context(), &delta))
	return delta.Bytes()
}

func TestADeltaCarriesOnlyWhatDiffers(t *testing.T) {
	first := []write{{count: 1500, value: 1}, {first: 4, count: 9, value: 2, disk: true}}
	mine := []write{{first: 7, count: 20, stride: 3, value: 3}, {first: 900, count: 600}, {first: 5, count: 2, disk: true}}
	ancestor := next(t, blank(t, 2048, 32, nil), first...)
	s, sibling := next(t, ancestor, mine...), next(t, ancestor, write{first: 1600, count: 5, value: 4}, write{count: 2, value: 5})
	for _, c := range []struct {
		base  *Snapshot
		pages int
	}{{ancestor, 20}, {sibling, 22}, {keep(t, s.Bare(), nil), 907}, {s, 0}} {
		st, delta := openStore(t, t.TempDir()), deltaOf(t, c.base, s)
		if got := NewDelta(c.base, s).Bytes; len(delta)/pageSize != c.pages || got < int64(c.pages)*pageSize {
			t.Errorf("the delta has %d bytes and was said to have %d, for %d pages", len(delta), got, c.pages)
		}
		r := bytes.NewReader(append(delta, "more"...))
		copied, err := ReadDelta(t.Context(), st, r, c.base, 3*pageSize)
		if must(t, err); st.Unstored() < copied.Unstored() || c.pages > 100 && st.Unstored() > 0 {
			t.Errorf("the store counts %d bytes in RAM, of %d", st.Unstored(), copied.Unstored())
		}
		commit(t, st, keep(t, copied, err), "copy")
		wantContents(t, load(t, st, "copy"), slices.Concat(first, mine)...)
		if r.Len() != len("more") || string(copied.State()) != "registers" {
			t.Errorf("%d bytes are left, and the state is %q", r.Len(), copied.State())
		}
	}
	if NewDelta(blank(t, 1024, 32, nil), s) != nil {
		t.Error("there is a delta from another machine")
	}
}

func TestADeltaWithALabelThatNoManifestTakesIsUnsound(t *testing.T) {
	st, base := openStore(t, t.TempDir()), blank(t, 8, 8, nil)
	for _, info := range []Info{{CPU: "\x1b[2J"}, {Workload: "two\nlines"}} {
		s := next(t, base)
		s.info.CPU, s.info.Workload = info.CPU, info.Workload
		_, err := ReadDelta(t.Context(), st, bytes.NewReader(deltaOf(t, base, s)), base, 0)
		wantUnsound(t, err, "its state cannot be read")
	}
}

func FuzzDelta(f *testing.F) {
	st, base := openStore(f, f.TempDir()), next(f, blank(f, 8, 8, nil), write{count: 4, value: 1})
	sound := deltaOf(f, base, next(f, base, write{first: 3, count: 1, value: 2}, write{first: 1, count: 1}))
	f.Add(sound)
	f.Add(bytes.ReplaceAll(sound, []byte{3, 0, 0, 0, 1, 0, 0, 0}, []byte{8, 0, 0, 0, 1, 0, 0, 0}))
	f.Fuzz(func(t *testing.T, delta []byte) {
		s, err := ReadDelta(t.Context(), st, bytes.NewReader(delta), base, 1<<20)
		if errors.Is(err, ErrUnsound) || errors.Is(err, errTruncated) {
			return
		}
		must(t, err)
		must(t, errors.Join(st.Commit(t.Context(), s, Tag{Name: "copy"}, true), s.Close()))
		if got := load(t, st, "copy").Info(); got.MemoryBytes != base.info.MemoryBytes || got.DiskBytes != base.info.DiskBytes {
			t.Errorf("the sizes have changed to %+v", got)
		}
	})
}
