package tarball

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// describe lists all that a copy has to keep.
func describe(t *testing.T, root string) map[string]string {
	t.Helper()
	all := map[string]string{}
	must(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		about := fmt.Sprint(info.Mode(), info.ModTime().Unix())
		if info.Mode().IsRegular() {
			var content []byte
			content, err = os.ReadFile(path)
			about += fmt.Sprintf(" %d %s", info.Sys().(*syscall.Stat_t).Nlink, content)
		} else if info.Mode().Type() == fs.ModeSymlink {
			about, err = os.Readlink(path)
			about = "link to " + about
		}
		all[strings.TrimPrefix(path, root)] = about
		return err
	}))
	return all
}

func copyPath(t *testing.T, from, to string, keepSetID bool) error {
	t.Helper()
	var archive bytes.Buffer
	must(t, Pack(t.Context(), &archive, from))
	return Unpack(t.Context(), &archive, to, Options{Name: Name(from), KeepSetID: keepSetID})
}

func TestCopyKeepsModesTimesAndLinks(t *testing.T) {
	t.Chdir(t.TempDir())
	long, past := "src/"+strings.Repeat("\xff", 200), time.Unix(1e9, 0)
	must(t,
		os.MkdirAll("src/sub/empty", 0o750), os.WriteFile("src/sub/tool", []byte("tool"), 0o600),
		os.Chmod("src/sub/tool", 0o777|fs.ModeSetuid), os.Link("src/sub/tool", "src/twin"),
		os.Symlink("/nowhere", "src/link"), syscall.Mkfifo("src/fifo", 0o640), os.WriteFile(long, nil, 0o400),
		os.Chtimes("src/twin", past, past), os.Chtimes("src/sub", past, past), os.Chtimes("src", past, past),
		copyPath(t, "src", "dst", true),
	)
	if diff := cmp.Diff(describe(t, "src"), describe(t, "dst")); diff != "" {
		t.Error(diff)
	}
	must(t, copyPath(t, "src/twin", "plain", false))
	if got := describe(t, "plain")[""]; !strings.HasPrefix(got, "-rwxrwxrwx") {
		t.Errorf("without KeepSetID: %s", got)
	}
}

func TestDestinationsAreThoseOfCp(t *testing.T) {
	for _, c := range []struct{ from, to, want string }{
		{"src/f", "new", "new"},
		{"src/f", "file", "file"},
		{"src/f", "dir", "dir/f"},
		{"src/f", "link", "dir/f"},
		{"src/f", ".", "f"},
		{"src", "new", "new/f"},
		{"src/", "new/", "new/f"},
		{"src", "dir/", "dir/src/f"},
		{"src/.", "dir", "dir/f"},
		{"src/.", "new", "new/f"},
		{"src/f", "new/", ""},
		{"src/f", "new/f", ""},
		{"src", "file", ""},
		{"src/f", "null", ""},
	} {
		t.Chdir(t.TempDir())
		must(t, os.Mkdir("src", 0o755), os.Mkdir("dir", 0o755), os.Symlink("dir", "link"), os.Symlink(os.DevNull, "null"),
			os.WriteFile("src/f", []byte("new"), 0o644), os.WriteFile("file", []byte("old"), 0o644))
		err := copyPath(t, c.from, c.to, false)
		got, _ := os.ReadFile(c.want)
		if refused := c.want == ""; (err != nil) != refused || (!refused && string(got) != "new") {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}

func TestCutArchiveKeepsTheOldFile(t *testing.T) {
	src, dest := t.TempDir()+"/f", t.TempDir()
	var archive bytes.Buffer
	must(t, os.WriteFile(src, make([]byte, 1<<16), 0o644), os.WriteFile(dest+"/f", []byte("old"), 0o644),
		Pack(t.Context(), &archive, src))
	archive.Truncate(1 << 15)
	err := Unpack(t.Context(), &archive, dest, Options{})
	if got := describe(t, dest); err == nil || len(got) != 2 || !strings.HasSuffix(got["/f"], " old") {
		t.Errorf("got %.80q, %v; want only the old file, and an error", got, err)
	}
}
