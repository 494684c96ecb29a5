package guest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/guest/internal/cache"
	"github.com/ramify-vmm/ramify/guest/internal/kmod"
)

// systemRoot is where the machine's own kernels are looked for.
var systemRoot = "/"

// oldestLinux has cgroup.kill, which the agent needs.
var oldestLinux = []int{5, 14}

// Each upgrade of the machine brings another kernel, so old copies must go.
const (
	installedKept  = 3
	installedGrace = 5 * time.Minute
)

// An installed kernel lies outside the cache.
type installed struct {
	release string
	image   string
	modules string // empty if it has none
}

// findInstalled returns the running kernel or else the newest, among those that
// a guest can boot and this user can read.
func findInstalled() (installed, error) {
	lists, _ := fs.Glob(os.DirFS(systemRoot), "lib/modules/*/"+kmod.BuiltinList)
	merged, _ := fs.Glob(os.DirFS(systemRoot), "usr/lib/modules/*/"+kmod.BuiltinList)
	var releases []string
	for _, list := range append(lists, merged...) {
		releases = append(releases, filepath.Base(filepath.Dir(list)))
	}
	slices.SortFunc(releases, func(a, b string) int { return slices.Compare(numbersIn(b), numbersIn(a)) })
	var system unix.Utsname
	if unix.Uname(&system) == nil {
		if running := unix.ByteSliceToString(system.Release[:]); slices.Contains(releases, running) {
			releases = slices.Insert(releases, 0, running)
		}
	}

	var firstErr error
	for _, release := range releases {
		modules := modulesUnder(release, systemRoot)
		// Fedora and Arch keep the kernel with its modules, Debian and Ubuntu in /boot.
		for _, image := range []string{filepath.Join(modules, "vmlinuz"), filepath.Join(systemRoot, "boot", "vmlinuz-"+release)} {
			k, err := examineKernel(image)
			if err == nil {
				return k, nil
			}
			if firstErr == nil && !errors.Is(err, fs.ErrNotExist) {
				firstErr = err
			}
		}
	}
	if firstErr != nil {
		return installed{}, firstErr
	}
	return installed{}, errors.New("no kernel is installed with its modules")
}

// examineKernel looks for the file's modules in the tree that it lies in, and
// then in the machine's own.
func examineKernel(image string) (installed, error) {
	image, err := filepath.Abs(image)
	if err != nil {
		return installed{}, err
	}
	f, err := os.Open(image)
	if errors.Is(err, fs.ErrPermission) {
		return installed{}, fmt.Errorf("%w; let everyone read it: sudo chmod a+r %s", err, image)
	} else if err != nil {
		return installed{}, err
	}
	defer f.Close()
	release := KernelRelease(f)
	if release == "" {
		return installed{}, fmt.Errorf("%s is no Linux kernel: want a bzImage (vmlinuz) or an ELF file (vmlinux)", image)
	}
	if err := checkRelease(image, release); err != nil {
		return installed{}, err
	}
	dir := filepath.Dir(image)
	if filepath.Base(dir) == release && hasModules(dir) {
		return installed{release, image, dir}, nil
	}
	return installed{release, image, modulesUnder(release, filepath.Dir(dir), systemRoot)}, nil
}

// checkRelease refuses a kernel whose release shows it to be too old for the agent.
// source is its file or package.
func checkRelease(source, release string) error {
	if strings.Contains(release, ".") && slices.Compare(numbersIn(release), oldestLinux) < 0 {
		return fmt.Errorf("%s is Linux %s; guests need %d.%d or later", source, release, oldestLinux[0], oldestLinux[1])
	}
	return nil
}

// modulesUnder returns the first directory of that release's modules, or "".
func modulesUnder(release string, roots ...string) string {
	for _, root := range roots {
		for _, lib := range []string{"usr/lib", "lib"} {
			if dir := filepath.Join(root, lib, "modules", release); hasModules(dir) {
				return dir
			}
		}
	}
	return ""
}

func hasModules(dir string) bool { return fingerprint(filepath.Join(dir, kmod.BuiltinList)) != "" }

// fingerprint changes when a file is replaced, and is empty if there is none.
func fingerprint(path string) string {
	info, err := os.Stat(path)
	if err != nil {
		return ""
	}
	return fmt.Sprintf("%x-%x", info.Size(), info.ModTime().UnixNano())
}

func numbersIn(release string) (numbers []int) {
	for _, text := range strings.FieldsFunc(release, func(r rune) bool { return !unicode.IsDigit(r) }) {
		n, _ := strconv.Atoi(text) // one that is too large becomes the largest
		numbers = append(numbers, n)
	}
	return numbers
}

func (k installed) entry() string { return k.release + "-" + fingerprint(k.image) }

// addToCache unpacks the kernel into the cache. Its modules are large and stay where they are.
func (k installed) addToCache(ctx context.Context, bucket cache.Bucket, progress func(string)) (*Kernel, error) {
	bucket.Touch(k.entry())
	dir, err := bucket.Ensure(ctx, k.entry(), progress, func(dst string) error {
		progress("unpacking " + k.image)
		bucket.Trim(installedKept-1, installedGrace)
		image, err := os.ReadFile(k.image)
		if err != nil {
			return err
		}
		copied := kernelIn(dst, k.release)
		if err := errors.Join(os.Mkdir(dst, 0o755), os.WriteFile(copied.BzImage, image, 0o644)); err != nil {
			return err
		}
		return copied.extractELF(image)
	})
	if err != nil {
		return nil, fmt.Errorf("copy the kernel %s: %w", k.image, err)
	}
	kernel := kernelIn(dir, k.release)
	kernel.modules = k.modules
	return kernel.orPacked(), nil
}
