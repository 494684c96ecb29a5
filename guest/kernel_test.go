package guest

import (
	"bytes"
	"context"
	"crypto/sha256"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const fakeELF = elf.ELFMAG + "a kernel"

func bzImageOf(payload []byte) []byte {
	image := make([]byte, 1024)
	image[0x1f1] = 1
	copy(image[0x202:], "HdrS")
	binary.LittleEndian.PutUint32(image[0x24c:], uint32(len(payload)+4))
	return binary.LittleEndian.AppendUint32(append(image, payload...), uint32(len(fakeELF)))
}

// useArchive points apt at a directory with one kernel for each of the series
// ("" or "6.12-"), beside a broken source, and returns an empty cache directory.
func useArchive(t *testing.T, series ...string) (cache string) {
	top := t.TempDir()
	useRoot(t)
	var index strings.Builder
	add := func(name, depends string, files map[string][]byte) {
		control := fmt.Sprintf("Package: %s\nVersion: 1\nArchitecture: amd64\nMaintainer: x\nDescription: x\n%s", name, depends)
		tree := filepath.Join(top, name)
		put(tree+"/DEBIAN/control", []byte(control))
		check(os.Chmod(tree+"/DEBIAN", 0o755))
		for path, content := range files {
			put(filepath.Join(tree, path), content)
		}
		must(exec.Command("dpkg-deb", "-Zgzip", "--build", tree).Output())
		deb := must(os.ReadFile(tree + ".deb"))
		fmt.Fprintf(&index, "%sFilename: %s.deb\nSize: %d\nSHA256: %x\n\n", control, name, len(deb), sha256.Sum256(deb))
	}
	for _, s := range series {
		version := s + "1-cloud-amd64"
		add("linux-image-"+s+"cloud-amd64", "Depends: linux-image-"+version+"\n", nil)
		add("linux-image-"+version, "", map[string][]byte{"boot/vmlinuz-" + version: bzImageOf(pack("zstd", []byte(fakeELF)))})
	}
	put(top+"/Packages", []byte(index.String()))
	put(top+"/etc/sources.list", fmt.Appendf(nil, "deb file:%s/gone stable main\ndeb [trusted=yes] file:%[1]s ./\n", top))
	put(top+"/etc/apt.conf.d/hook", fmt.Appendf(nil, "APT::Update::Pre-Invoke {%q;};\n", "touch "+top+"/hooked"))
	t.Cleanup(func() {
		if _, err := os.Stat(top + "/hooked"); err == nil {
			t.Error("one of the machine's apt hooks ran")
		}
	})
	t.Setenv("APT_CONFIG", put(top+"/apt.conf", fmt.Appendf(nil, "Dir::Etc %q;\n", top+"/etc")))
	cache = filepath.Join(top, "a cache")
	t.Setenv("XDG_CACHE_HOME", cache)
	return cache
}

func TestFindKernelPrefersTheNewerSeries(t *testing.T) {
	for want, series := range map[string][]string{"6.12-1-cloud-amd64": {"", "6.12-"}, "1-cloud-amd64": {""}} {
		useArchive(t, series...)
		k, err := FindKernel(t.Context(), nil)
		if err != nil {
			t.Fatal(err)
		}
		if got := string(must(os.ReadFile(k.ELF))); k.Version != want || got != fakeELF {
			t.Errorf("got %s with the ELF %q, want %s", k.Version, got, want)
		}
		again, err := FindKernel(t.Context(), func(step string) { t.Errorf("with a warm cache: %s", step) })
		if err != nil || *again != *k {
			t.Errorf("the second call gave %v, %v", again, err)
		}
	}
}

func TestFindKernelExplainsAMissingPackage(t *testing.T) {
	useArchive(t)
	_, err := FindKernel(t.Context(), nil)
	wantError(t, err, "Debian's main archive")
	wantError(t, err, "/gone")
}

func TestAnOldPackageIsRefusedBeforeItsDownload(t *testing.T) {
	useArchive(t, "")
	index := filepath.Dir(os.Getenv("APT_CONFIG")) + "/Packages"
	put(index, bytes.ReplaceAll(must(os.ReadFile(index)), []byte("image-1-"), []byte("image-5.10.0-1-")))
	_, err := FindKernel(t.Context(), nil)
	wantError(t, err, "5.14 or later")
}

func TestInterruptedFetchLeavesNothing(t *testing.T) {
	cache := useArchive(t, "")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := FindKernel(ctx, func(step string) {
		if strings.HasPrefix(step, "unpacking") {
			cancel()
		}
	})
	if left := filesIn(cache + "/ramify/kernels"); !errors.Is(err, context.Canceled) || left != nil {
		t.Errorf("got %v, and the files %q", err, left)
	}
}

func TestDebianKernel(t *testing.T) {
	k := debianKernel(t)
	data := must(os.ReadFile(k.ELF))
	if machine := must(elf.NewFile(bytes.NewReader(data))).Machine; machine != elf.EM_X86_64 {
		t.Errorf("the kernel is for %v", machine)
	}
	if !bytes.Contains(data, []byte("Linux version "+k.Version+" ")) {
		t.Errorf("the kernel is not version %q", k.Version)
	}
}

// debianKernel uses the real cache, and the network if that is cold.
func debianKernel(t *testing.T) *Kernel {
	t.Helper()
	k, err := FindKernel(t.Context(), func(step string) { t.Log(step) })
	if err != nil {
		t.Fatal(err)
	}
	return k
}

func TestAFullDiskDoesNotPassForAKernelThatCannotBeUnpacked(t *testing.T) {
	k := kernelIn(t.TempDir(), "")
	check(os.Symlink("/dev/full", k.ELF))
	wantError(t, k.extractELF(kernelOf("6.1.0", "gzip")), "no space left")
}
