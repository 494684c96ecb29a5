package hostio

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/ramify-vmm/ramify/guest"
)

func TestSavedFilesNeedNoPreparing(t *testing.T) {
	dir := t.TempDir()
	t.Setenv(guest.DirVariable, dir)
	t.Setenv("PATH", "")
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	for asset, file := range map[string]string{Kernel: "kernel", Initramfs: "initramfs", Modules: "modules", Repair: "repair", imagePrefix + "busybox": "busybox.ext4"} {
		want := filepath.Join(dir, file)
		if err := os.WriteFile(want, []byte(file), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := locate(t.Context(), asset, nil); got != want {
			t.Errorf("%s is at %q: %v", asset, got, err)
		}
	}
}
