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
	ELF     string // the path of the same kernel uncompressed, which boots faster; BzImage again if it is packed with xz

	modules string // a folder for kmod.Resolve; empty if every driver is built in
}

// kernelPackages are Debian's names for its current cloud kernel, best first.
// On Debian 12 the plain name stands for Linux 6.1.
var kernelPackages = []string{"linux-image-6.12-cloud-amd64", "linux-image-cloud-amd64"}

const (
	kernelVariable = "RAMIFY_KERNEL"
	cloudSuffix    = "-cloud-amd64"
	cloudEntry     = "debian-cloud"
	versionFile    = "version"
)

// FindKernel returns the first of these that can be had:
//
//  1. the file that RAMIFY_KERNEL names, if that is set;
//  2. Debian's cloud kernel, fetched on first use from the machine's apt sources;
//  3. a kernel that is installed on the machine.
//
// Once it has fallen back on an installed kernel, it does not try apt again until
// that kernel changes.
func FindKernel(ctx context.Context, progress func(string)) (*Kernel, error) {
	progress = orSilent(progress)
	shelf, err := cache.Open("kernels")
	if err != nil {
		return nil, err
	}
	adopted := adoptedShelf(shelf)
	if path := os.Getenv(kernelVariable); path != "" {
		named, err := examineKernel(path)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", kernelVariable, err)
		}
		return named.adopt(ctx, adopted, progress)
	}
	if stamp(shelf.Path(cloudEntry)) != "" {
		return cloudKernel(ctx, shelf, progress)
	}
	own, ownErr := findInstalled()
	if ownErr != nil || stamp(adopted.Path(own.entry())) == "" {
		k, err := cloudKernel(ctx, shelf, progress)
		if err == nil || ctx.Err() != nil {
			return k, err
		}
		if ownErr != nil {
			return nil, fmt.Errorf("%w\nthis machine's own kernel cannot stand in: %w", err, ownErr)
		}
		progress("Debian's cloud kernel cannot be had, so guests boot " + own.image)
	}
	return own.adopt(ctx, adopted, progress)
}

// KernelSource says where [FindKernel] will look, or why it will fail. It
// downloads and changes nothing.
func KernelSource() (string, error) {
	if path := os.Getenv(kernelVariable); path != "" {
		named, err := examineKernel(path)
		if err != nil {
			return "", fmt.Errorf("%s: %w", kernelVariable, err)
		}
		return named.image, nil
	}
	shelf, err := cache.Open("kernels")
	if err != nil {
		return "", err
	}
	if stamp(shelf.Path(cloudEntry)) != "" {
		return "Debian's cloud kernel, in " + shelf.Path(cloudEntry), nil
	}
	own, err := findInstalled()
	if adopted := err == nil && stamp(adoptedShelf(shelf).Path(own.entry())) != ""; !adopted && onDebian() {
		return "Debian's cloud kernel, which apt-get will fetch", nil
	}
	return own.image, err
}

// onDebian tells Debian from Ubuntu, which has apt but not the cloud kernel.
func onDebian() bool {
	release, _ := os.ReadFile(filepath.Join(systemRoot, "etc/os-release"))
	ids := strings.Fields(strings.ReplaceAll(string(release), `"`, ""))
	return slices.Contains(ids, "ID=debian") || slices.Contains(ids, "ID_LIKE=debian") && !slices.Contains(ids, "ID=ubuntu")
}

func adoptedShelf(kernels cache.Shelf) cache.Shelf { return cache.Shelf(kernels.Path("installed")) }

func cloudKernel(ctx context.Context, shelf cache.Shelf, progress func(string)) (*Kernel, error) {
	dir, err := shelf.Ensure(ctx, cloudEntry, progress, func(dst string) error {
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
	packages = slices.DeleteFunc(packages, func(name string) bool { return !strings.HasSuffix(name, cloudSuffix) })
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
