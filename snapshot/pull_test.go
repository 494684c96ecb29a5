package snapshot

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"testing"
)

var pulledWrites = []write{
	{first: 0, count: 300, value: 1},
	{first: 10, count: 900, value: 2, disk: true},
	{first: 5, count: 100, stride: 9, value: 3, disk: true},
}

// pushed has two layers in most windows of its disk, and kernel modules.
func pushed(t *testing.T) sentExport {
	st := openStore(t, t.TempDir())
	commit(t, st, withModules(t, st, next(t, next(t, blank(t, 512, 2048, nil), pulledWrites[:2]...), pulledWrites[2])), "t")
	return export(t, st, "t")
}

// deferInto tags the export with only its memory, and returns the pull of the rest.
func (sent sentExport) deferInto(t *testing.T, st *Store, tag string) *Pull {
	t.Helper()
	im, err := st.Import(sent.parts)
	must(t, err)
	defer im.Close()
	im.Defer("the source")
	for missing := im.Missing(); len(missing) > 0; missing = im.Missing() {
		must(t, im.Add(t.Context(), missing[0].Digest, bytes.NewReader(sent.bytes[missing[0].Digest])))
	}
	s, err := im.Snapshot()
	must(t, err)
	defer s.Close()
	commit(t, st, s, tag)
	return st.Pulls.OfTag(tag)
}

func (sent sentExport) complete(t *testing.T, p *Pull) {
	t.Helper()
	for _, c := range p.Missing() {
		must(t, p.Add(c, sent.bytes[sent.parts[c.Place].Digest]))
	}
	must(t, p.Finish(t.Context()))
}

func wantAbsent(t *testing.T, s *Snapshot, page int) AbsentError {
	t.Helper()
	_, err := s.Disk().ReadAt(make([]byte, pageSize), int64(page)*pageSize)
	absent, ok := errors.AsType[*AbsentError](err)
	if !ok {
		t.Fatalf("reading the absent page %d gave %v", page, err)
	}
	return *absent
}

func TestAPulledPageIsAbsentUntilItsChunkHasMatched(t *testing.T) {
	sent, st := pushed(t), openStore(t, t.TempDir())
	p := sent.deferInto(t, st, "t")
	worker := handOver(t, load(t, st, "t"), Unmarshal)
	c, ok := p.ChunkWith(wantAbsent(t, worker, 601))
	if !ok || len(p.Missing()) != 5 || p.Source() != "the source" || worker.IsWhole() {
		t.Fatalf("the pull from %q lacks %v", p.Source(), p.Missing())
	}
	wrong := slices.Clone(sent.bytes[c.Digest])
	wrong[len(wrong)/2] ^= 1
	wantUnsound(t, p.Add(c, wrong), "checksum")
	wantAbsent(t, worker, 601)

	must(t, p.Add(c, sent.bytes[c.Digest]))
	got := make([]byte, pageSize)
	if _, err := worker.Disk().ReadAt(got, 601*pageSize); err != nil || !bytes.Equal(got, pattern(601, 2)) {
		t.Fatalf("the page starts with %x: %v", got[:8], err)
	}
	wantAbsent(t, worker, 800)
	wantError(t, p.Finish(t.Context()), "not yet been pulled")
	wantError(t, st.Compact(t.Context(), "t", "copy"), "not yet been pulled")
	_, err := st.Export(t.Context(), load(t, st, "t"), nil)
	wantError(t, err, "not yet been pulled")

	sent.complete(t, p)
	wantContents(t, worker, pulledWrites...)
	wantModules(t, "the pulled snapshot", worker)
	if damage, err := st.Verify(t.Context(), nil); len(damage) > 0 || err != nil || st.Pulls.OfTag("t") != nil || !worker.IsWhole() {
		t.Errorf("after the pull: %v, %v, %v", damage, err, st.Pulls.All())
	}
	if again := export(t, st, "t"); !slices.Equal(again.parts[1:], sent.parts[1:]) {
		t.Error("the pulled snapshot has other chunks than were pushed")
	}
}

func TestAPullGoesOnInTheNextProcessForAChildAlone(t *testing.T) {
	sent, dir := pushed(t), t.TempDir()
	st := openStore(t, dir)
	p := sent.deferInto(t, st, "t")
	first := p.Missing()[0]
	must(t, p.Add(first, sent.bytes[first.Digest]))
	// The child leaves so little of a layer in use that it would copy the rest, and puts zeros where the file has a hole.
	overwrite := []write{{first: 0, count: 880, value: 4, disk: true}, {first: 900, count: 2, disk: true}}
	commit(t, st, nextChanged(t, load(t, st, "t"), overwrite...), "child")
	must(t, errors.Join(st.Remove("t"), st.Close()))

	st = openStore(t, dir)
	collect(t, st)
	if p = st.Pulls.OfTag("child"); p == nil || !p.IsNeeded() || slices.Contains(p.Missing(), first) || len(st.Warnings()) > 0 {
		t.Fatalf("the pull is %+v, with the warnings %v", p, st.Warnings())
	}
	sent.complete(t, p)
	must(t, st.Close())
	wantContents(t, load(t, openStore(t, dir), "child"), slices.Concat(pulledWrites, overwrite)...)
}

func TestAPullEndsWithTheLastUseOfItsLayers(t *testing.T) {
	st := openStore(t, t.TempDir())
	p := pushed(t).deferInto(t, st, "t")
	must(t, st.Remove("t"))
	if collect(t, st); p.IsNeeded() {
		t.Error("the pull is still needed")
	}
	if must(t, p.Finish(t.Context())); filesIn(t, st, pullsDir)+filesIn(t, st, layersDir) > 0 {
		t.Error("files are left")
	}
}

func TestTheLayersOfALostPullAreDamagedAndNotZero(t *testing.T) {
	dir := t.TempDir()
	st := openStore(t, dir)
	pushed(t).deferInto(t, st, "t")
	worker := handOver(t, load(t, st, "t"), Unmarshal)
	must(t, errors.Join(st.Close(), os.RemoveAll(st.dir.path(pullsDir))))
	st = openStore(t, dir)
	_, err := st.Load(t.Context(), "t")
	wantError(t, err, "is damaged")
	wantError(t, st.Commit(t.Context(), handOver(t, worker, st.Unmarshal), Tag{Name: "again"}, false), "is damaged")
}

func TestAnImportSharesOnlyWholeLayers(t *testing.T) {
	sent, st := pushed(t), openStore(t, t.TempDir())
	p := sent.deferInto(t, st, "lazy")
	sent.mustMove(t, st, "whole", 5)
	wantContents(t, load(t, st, "whole"), pulledWrites...)
	if st.Pulls.OfTag("whole") != nil || len(p.Missing()) != 5 || sent.deferInto(t, st, "second") != nil {
		t.Errorf("the pulls are %v", st.Pulls.All())
	}
}

func TestEveryWindowHasAMarkOfItsOwn(t *testing.T) {
	n := 0
	for page := 0; page < maxPages; page, n = windowAt(page).End(), n+1 {
		if first, last := windowNumber(page), windowNumber(windowAt(page).End()-1); first != n || last != n || n/8 >= absentBytes {
			t.Fatalf("window %d, at page %d, has the numbers %d and %d", n, page, first, last)
		}
	}
}
