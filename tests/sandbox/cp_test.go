package sandbox

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// describe lists all that a copy of a directory must keep.
func describe(t *testing.T, dir string) string {
	t.Helper()
	var text strings.Builder
	check(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		fmt.Fprintf(&text, "%q %v", strings.TrimPrefix(path, dir), info.Mode())
		switch info.Mode().Type() {
		case 0:
			var data []byte
			data, err = os.ReadFile(path)
			fmt.Fprintf(&text, " %d %d %x", info.Sys().(*syscall.Stat_t).Nlink, info.ModTime().Unix(), sha256.Sum256(data))
		case fs.ModeSymlink:
			var target string
			target, err = os.Readlink(path)
			text.WriteString(" " + target)
		}
		text.WriteString("\n")
		return err
	}))
	return text.String()
}

func TestADirectoryIsCopiedBothWays(t *testing.T) {
	r := linux(t)
	src, back := filepath.Join(t.TempDir(), "a: tree"), filepath.Join(t.TempDir(), "back")
	noise := make([]byte, 1<<20+1)
	_, _ = rand.Read(noise) // it never fails
	past := time.Unix(1_500_000_000, 0)
	check(t, errors.Join(
		os.MkdirAll(src+"/sub/empty", 0o750),
		os.WriteFile(src+"/sub/é & ?", noise, 0o600),
		os.WriteFile(src+"/run", []byte("#!/bin/sh\necho ran\n"), 0o755),
		os.Chtimes(src+"/run", past, past),
		os.Link(src+"/run", src+"/sub/hard"),
		os.Symlink("run", src+"/soft"),
		os.Symlink("/nowhere", src+"/dangling"),
	))

	r.Must("cp", src, linuxVM+":/tmp")
	equal(t, "the linked script's output", r.Must("exec", linuxVM, "--", "/tmp/a: tree/soft"), "ran")
	r.Must("cp", linuxVM+":/tmp/a: tree", back)
	equal(t, "the copy", describe(t, back), describe(t, src))
	equal(t, "the streamed file's likeness", r.Try("cp", linuxVM+":/tmp/a: tree/sub/é & ?", "-").Stdout == string(noise), true)
}

func TestAFileIsCopiedOrLeftAlone(t *testing.T) {
	r := linux(t)
	equal(t, "the exit code", r.Feed(strings.NewReader("new\x00"), "cp", "-", linuxVM+":/piped").Code, 0)
	local := filepath.Join(t.TempDir(), "local")
	r.Must("cp", linuxVM+":/piped", local)

	wantExit(t, r.Try("cp", linuxVM+":/missing", local), 1, "/missing")
	wantExit(t, r.Try("cp", local, linuxVM+":/piped/below"), 1, "not a directory")
	wantExit(t, r.Try("cp", local, "missing:/"), 1, `no VM "missing"`)
	data, err := os.ReadFile(local)
	check(t, err)
	equal(t, "the file", string(data), "new\x00")
}
