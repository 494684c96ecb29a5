package snapshot

import (
	"errors"
	"os"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

func wantWarning(t *testing.T, st *Store, says string) {
	t.Helper()
	if got := strings.Join(st.Warnings(), "\n"); !strings.Contains(got, says) {
		t.Errorf("the warnings are %q, want %q", got, says)
	}
}

func TestUnreadableTagKeepsOnlyWhatItMightReach(t *testing.T) {
	for name, harm := range map[string]func(path string) error{
		"garbled":     func(path string) error { return os.WriteFile(path, []byte("junk"), 0o400) },
		"a directory": func(path string) error { return os.MkdirAll(path+"/inner", 0o700) },
		"a pipe":      func(path string) error { return unix.Mkfifo(path, 0o600) },
	} {
		t.Run(name, func(t *testing.T) {
			st := openStore(t, t.TempDir())
			chain(t, st)
			commit(t, st, next(t, blank(t, 64, 16, nil), threeWrites[0]), "unrelated")
			path := st.dir.path(tagsDir, "t2")
			saved, err := os.ReadFile(path)
			must(t, errors.Join(err, st.Close(), os.Remove(path), harm(path)))

			st = openStore(t, st.dir.path())
			wantWarning(t, st, "tags/t2 is damaged")
			layers := filesIn(t, st, layersDir)
			must(t, errors.Join(st.Remove("unrelated"), st.Remove("t0"), st.Remove("t1")))
			if collect(t, st); filesIn(t, st, layersDir) != layers-1 || filesIn(t, st, manifestsDir) != 1 {
				t.Errorf("%d of %d layers are left, and %d manifests", filesIn(t, st, layersDir), layers, filesIn(t, st, manifestsDir))
			}
			must(t, errors.Join(st.Close(), os.Remove(path), os.WriteFile(path, saved, 0o400)))
			wantContents(t, load(t, openStore(t, st.dir.path()), "t2"), threeWrites...)
		})
	}
}

func TestUnreadableManifestKeepsNothingThatIsWrittenLater(t *testing.T) {
	st := openStore(t, t.TempDir())
	chain(t, st)
	tag, err := st.Tag("t2")
	must(t, errors.Join(err, st.Close()))
	harms["halved"](t, st.dir.path(manifestsDir, tag.Info.ID))
	st = openStore(t, st.dir.path())
	layers := filesIn(t, st, layersDir)
	commit(t, st, next(t, blank(t, 64, 16, nil), threeWrites[0]), "later")
	must(t, errors.Join(st.Remove("later"), st.Remove("t0"), st.Remove("t1")))
	if collect(t, st); filesIn(t, st, layersDir) != layers {
		t.Errorf("%d layers are left, want %d", filesIn(t, st, layersDir), layers)
	}
	must(t, st.Remove("t2"))
	if collect(t, st); filesIn(t, st, layersDir) != 0 || len(st.Warnings()) > 0 {
		t.Errorf("%d layers are left, and the warnings %q", filesIn(t, st, layersDir), st.Warnings())
	}
}

func TestLostTagsKeepTheirSnapshots(t *testing.T) {
	st := openStore(t, t.TempDir())
	chain(t, st)
	away := st.dir.path("elsewhere")
	must(t, errors.Join(st.Close(), os.Rename(st.dir.path(tagsDir), away)))
	for range 2 {
		st = openStore(t, st.dir.path())
		wantWarning(t, st, "tags/lost is damaged")
		collect(t, st)
		must(t, st.Close())
	}
	must(t, errors.Join(os.RemoveAll(st.dir.path(tagsDir)), os.Rename(away, st.dir.path(tagsDir))))
	wantContents(t, load(t, openStore(t, st.dir.path()), "t2"), threeWrites...)
}

func TestATagThatIsBeingReplacedIsLoadedWithItsOwnNote(t *testing.T) {
	st := openStore(t, t.TempDir())
	both := []*Snapshot{next(t, blank(t, 64, 16, nil), threeWrites[0]), next(t, blank(t, 64, 16, nil), threeWrites[1])}
	replace := func(s *Snapshot) error {
		return st.Commit(t.Context(), s, Tag{Name: "t", Note: []byte(`"` + s.info.ID + `"`)}, true)
	}
	must(t, replace(both[0]))
	done := make(chan struct{})
	var readers sync.WaitGroup
	defer readers.Wait()
	defer close(done)
	for range 4 {
		readers.Go(func() {
			for {
				s, tag, err := st.LoadTag(t.Context(), "t")
				if err != nil || string(tag.Note) != `"`+s.info.ID+`"` || s.Close() != nil {
					t.Errorf("got another snapshot's note %s, or %v", tag.Note, err)
					return
				}
				select {
				case <-done:
					return
				default:
				}
			}
		})
	}
	for i := range 40 {
		must(t, replace(both[i%2]))
	}
}

func TestNamedPipesDoNotKeepAStoreFromOpening(t *testing.T) {
	st := openStore(t, t.TempDir())
	chain(t, st)
	must(t, errors.Join(
		os.Mkdir(st.dir.path(pullsDir), 0o700), unix.Mkfifo(st.dir.path(pullsDir, newID()), 0o600), unix.Mkfifo(st.dir.path(checksFile), 0o600),
	))
	st, _ = reopenKeepingChecks(t, st)
	wantWarning(t, st, "set aside")
	wantContents(t, load(t, st, "t2"), threeWrites...)
}

func TestAPullOfALaterReleaseIsLeftInPlace(t *testing.T) {
	st := openStore(t, t.TempDir())
	record := st.dir.path(pullsDir, newID())
	must(t, errors.Join(os.Mkdir(st.dir.path(pullsDir), 0o700), os.WriteFile(record, []byte(`{"version":99}`), 0o600)))
	st, _ = reopenKeepingChecks(t, st)
	wantWarning(t, st, "upgrade ramify")
	_, err := os.Stat(record)
	must(t, err)
}
