package agent

import (
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestRunRefusesAHost(t *testing.T) {
	if err := Run(io.Discard); !strings.Contains(err.Error(), "ramify boot") {
		t.Errorf("got %v, want the remedy", err)
	}
}

func TestModulesLoadInOrder(t *testing.T) {
	dir := t.TempDir()
	var loaded []string
	insert := func(path string) error {
		loaded = append(loaded, path)
		return map[string]error{"/present.ko": unix.EEXIST, "/bad.ko": unix.ENOEXEC}[path]
	}
	must(t, loadModules(dir+"/order", insert))
	must(t, os.WriteFile(dir+"/order", []byte("/present.ko\nb.ko\n\n/bad.ko\n/never.ko\n"), 0o644))
	err := loadModules(dir+"/order", insert)
	if !errors.Is(err, unix.ENOEXEC) || !strings.Contains(err.Error(), "/bad.ko") {
		t.Errorf("got %v, want an error that names the module", err)
	}
	if want := []string{"/present.ko", dir + "/b.ko", "/bad.ko"}; !slices.Equal(loaded, want) {
		t.Errorf("loaded %q, want %q", loaded, want)
	}
}
