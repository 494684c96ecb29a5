package client

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/guest/wire/tarball"
	"github.com/ramify-vmm/ramify/tests/capped"
)

// archiveOf responds with the start of an archive that holds one directory.
func archiveOf(directory string, abort bool) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		// A failure here shows in what the client makes of the response.
		_ = tar.NewWriter(w).WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: directory, Mode: 0o755})
		_ = http.NewResponseController(w).Flush()
		if abort {
			panic(http.ErrAbortHandler)
		}
	}
}

func TestACopyThatBreaksOffIsNoSuccess(t *testing.T) {
	for _, abort := range []bool{false, true} {
		err := fakeDaemon(t, archiveOf("out", abort)).Copy(t.Context(), Location{"a", "/out"}, Location{Path: t.TempDir()}, CopyOptions{})
		if (err != nil) != abort || abort && !strings.Contains(err.Error(), "broke off") {
			t.Errorf("abort %t gave %v", abort, err)
		}
	}
}

func TestAGuestCannotChooseWhatACopyWrites(t *testing.T) {
	dir := t.TempDir()
	err := fakeDaemon(t, archiveOf(".ssh", false)).Copy(t.Context(), Location{"a", "/out"}, Location{Path: dir}, CopyOptions{})
	if made, _ := os.ReadDir(dir); err == nil || len(made) > 0 {
		t.Errorf("got %v, and made %v", err, made)
	}
}

func TestAnExcludedFirstEntryLetsNoOtherTakeItsPlace(t *testing.T) {
	var sent, passed bytes.Buffer
	archive := tar.NewWriter(&sent)
	if err := errors.Join(archive.WriteHeader(&tar.Header{Name: "out"}), archive.WriteHeader(&tar.Header{Name: ".profile"}), archive.Close()); err != nil {
		t.Fatal(err)
	}
	if err := filterArchive(&passed, &sent, "out", func(name string, _ bool) bool { return name == "out" }); err == nil || passed.Len() > 0 {
		t.Errorf("got %v, and %d bytes passed", err, passed.Len())
	}
}

func TestACopyBetweenVMsKeepsHolesAndLeavesOutWhatIsExcluded(t *testing.T) {
	src, dst := t.TempDir(), t.TempDir()
	if err := errors.Join(os.MkdirAll(src+"/out/cache", 0o755), os.WriteFile(src+"/out/cache/x", nil, 0o644), os.WriteFile(src+"/out/sparse", []byte("data"), 0o644),
		os.Truncate(src+"/out/sparse", 1<<30), os.WriteFile(src+"/out/z", []byte("z"), 0o644), os.Mkdir(src+"/etc", 0o755)); err != nil {
		t.Fatal(err)
	}
	c := fakeDaemon(t, func(w http.ResponseWriter, r *http.Request) {
		switch path := r.URL.Query().Get("path"); {
		case path == "":
			fmt.Fprintf(w, `{"id":%q}`, r.URL.Path)
		case r.Method == http.MethodGet:
			_ = tarball.PackSparse(r.Context(), w, src+strings.Replace(path, "/lie", "/etc", 1)) // the client reports it
		case tarball.Unpack(r.Context(), io.LimitReader(r.Body, 1<<20), dst+path, tarball.Options{Parents: r.URL.Query().Has("parents")}) == nil:
			w.WriteHeader(http.StatusNoContent)
		}
	})
	for from, problem := range map[Location]string{{"a", "/out"}: "<nil>", {"a", "/out/cache/x"}: "<nil>", {"a", "/lie"}: "unexpected name", {"b", "/out"}: "both sides"} {
		if err := c.Copy(t.Context(), from, Location{"b", "/new/."}, CopyOptions{Exclude: []string{"/cache", "x"}}); !strings.Contains(fmt.Sprint(err), problem) {
			t.Errorf("%v: got %v", from, err)
		}
	}
	top, _ := fs.Glob(os.DirFS(dst), "new/*")
	if below, _ := fs.Glob(os.DirFS(dst), "new/*/*"); fmt.Sprint(top, below) != "[new/out] [new/out/sparse new/out/z]" {
		t.Errorf("the copy has %v and %v", top, below)
	}
}

func TestADryRunIsBounded(t *testing.T) {
	capped.Guard(t)
	c := fakeDaemon(t, func(w http.ResponseWriter, _ *http.Request) {
		archive := tar.NewWriter(w)
		for name := "out"; archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: name}) == nil; {
			name = "out/" + strings.Repeat("x", 4000)
		}
	})
	dir, names := t.TempDir(), 0
	err := c.Copy(t.Context(), Location{"a", "/out"}, Location{Path: dir}, CopyOptions{DryRun: func(string) { names++ }})
	if made, _ := os.ReadDir(dir); names == 0 || len(made) > 0 || err == nil || !strings.Contains(err.Error(), "16 MiB") {
		t.Errorf("got %v after %d names, and made %v", err, names, made)
	}
}

func TestARefusedCopyReturnsTheError(t *testing.T) {
	c := fakeDaemon(t, func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, `{"error":"no such VM"}`, http.StatusNotFound)
	})
	if err := c.Copy(t.Context(), Location{Path: t.TempDir()}, Location{"a", "/"}, CopyOptions{}); err == nil || err.Error() != "no such VM" {
		t.Errorf("got %v", err)
	}
}

func TestACopyOutHasALimitByDefault(t *testing.T) {
	capped.Guard(t)
	// A file that is let in is found to be cut short.
	for size, want := range map[int64]string{defaultMaxCopy - 4096: "unexpected EOF", defaultMaxCopy - 4095: "limit of 64 GiB"} {
		c := fakeDaemon(t, func(w http.ResponseWriter, _ *http.Request) {
			_ = tar.NewWriter(w).WriteHeader(&tar.Header{Name: "out", Size: size})
		})
		if err := c.Copy(t.Context(), Location{"a", "/out"}, Location{Path: t.TempDir()}, CopyOptions{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%d bytes: got %v, want %q", size, err, want)
		}
	}
}
