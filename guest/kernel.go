package guest

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ramify-vmm/ramify/guest/internal/apt"
	"github.com/ramify-vmm/ramify/guest/internal/bzimage"
	"github.com/ramify-vmm/ramify/guest/internal/cache"
	"github.com/ramify-vmm/ramify/guest/internal/kmod"
)

// A Kernel is a distribution's kernel, unpacked.
type Kernel struct {
	Version string // as uname -r prints it
	BzImage string // the path of the file that the distribution ships
	ELF     string // the path of the same kernel uncompressed, which boots faster

	modules string // a folder for kmod.Resolve
}

// kernelPackages are Debian's names for its current cloud kernel, best first.
// On Debian 12 the plain name stands for Linux 6.1.
var kernelPackages = []string{"linux-image-6.12-cloud-amd64", "linux-image-cloud-amd64"}

const versionFile = "version"

// FindKernel returns Debian's cloud kernel, which it fetches on first use
// from the machine's apt sources.
func FindKernel(ctx context.Context, progress func(string)) (*Kernel, error) {
	progress = orSilent(progress)
	shelf, err := cache.Open("kernels")
	if err != nil {
		return nil, err
	}
	dir, err := shelf.Ensure(ctx, "debian-cloud", progress, func(dst string) error {
		return fetchKernel(ctx, dst, progress)
	})
	if err != nil {
		return nil, fmt.Errorf("fetch the guest kernel: %w", err)
	}
	version, err := os.ReadFile(filepath.Join(dir, versionFile))
	if err != nil {
		return nil, fmt.Errorf("the cached kernel is damaged: %w; remove %s", err, dir)
	}
	return kernelIn(dir, string(version)), nil
}

func kernelIn(dir, version string) *Kernel {
	return &Kernel{
		Version: version,
		BzImage: filepath.Join(dir, "vmlinuz"),
		ELF:     filepath.Join(dir, "vmlinux"),
		modules: filepath.Join(dir, "modules"),
	}
}

func fetchKernel(ctx context.Context, dst string, progress func(string)) error {
	debs, err := downloadKernel(ctx, filepath.Dir(dst), progress)
	if err != nil {
		return err
	}
	progress("unpacking the kernel")
	k := kernelIn(dst, "")
	if err := os.MkdirAll(k.modules, 0o755); err != nil {
		return err
	}
	for _, deb := range debs {
		if err := apt.Walk(ctx, deb, k.unpack); err != nil {
			return err
		}
	}
	if k.Version == "" {
		return errors.New("its package holds no /boot/vmlinuz")
	}
	image, err := os.ReadFile(k.BzImage)
	if err != nil {
		return err
	}
	if err := writeFile(k.ELF, func(w io.Writer) error { return bzimage.Extract(w, image) }); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dst, versionFile), []byte(k.Version), 0o644)
}

func downloadKernel(ctx context.Context, dir string, progress func(string)) ([]string, error) {
	client, err := apt.Open(ctx, progress)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	meta, err := client.First(ctx, kernelPackages...)
	if err != nil {
		return nil, err
	}
	packages, err := client.Resolve(ctx, meta)
	if err != nil {
		return nil, err
	}
	// The other dependencies are the tools that install a kernel on a host.
	packages = slices.DeleteFunc(packages, func(name string) bool { return !strings.HasSuffix(name, "-cloud-amd64") })
	progress("downloading " + meta)
	return client.Download(ctx, dir, packages...)
}

// unpack keeps a file of the kernel's package if it is of use. Modules stay
// compressed, since few are ever asked for.
func (k *Kernel) unpack(h *tar.Header, content io.Reader) error {
	if h.Typeflag != tar.TypeReg {
		return nil
	}
	var dst string
	if version, ok := strings.CutPrefix(h.Name, "/boot/vmlinuz-"); ok {
		k.Version, dst = version, k.BzImage
	} else if base := path.Base(h.Name); base == kmod.BuiltinList || kmod.Name(base) != "" {
		dst = filepath.Join(k.modules, base)
	} else {
		return nil
	}
	return writeFile(dst, func(w io.Writer) error {
		_, err := io.Copy(w, content)
		return err
	})
}
