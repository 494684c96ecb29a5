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
	"strings"
	"unicode"

	"github.com/ramify-vmm/ramify/guest/internal/apt"
	"github.com/ramify-vmm/ramify/guest/internal/bzimage"
	"github.com/ramify-vmm/ramify/guest/internal/cache"
	"github.com/ramify-vmm/ramify/guest/internal/kmod"
	"github.com/ramify-vmm/ramify/guest/internal/modprobe"
	"github.com/ramify-vmm/ramify/guest/internal/rootfs"
)

// A Kernel is a distribution's kernel, unpacked.
type Kernel struct {
	Version string // as uname -r prints it
	BzImage string // the path of the file that the distribution ships
	ELF     string // the path of the same kernel uncompressed, which boots faster; BzImage again if it is packed with xz

	modules string // a directory for kmod.Resolve; empty if every driver is built in
}

// kernelPackages are Debian's and Ubuntu's names for their current kernels for virtual machines,
// best first. The plain names stand for Linux 6.1 on Debian 12, and for 5.15 on Ubuntu 22.04.
var kernelPackages = []string{
	"linux-image-6.12-cloud-amd64", "linux-image-cloud-amd64",
	"linux-image-virtual-hwe-22.04", "linux-image-virtual",
}

// isPackaged reports whether kernelPackages stand for releases of this kind.
func isPackaged(release string) bool {
	return strings.HasSuffix(release, "-cloud-amd64") || strings.HasSuffix(release, "-generic")
}

// kernelPart reports whether a package holds one release's kernel or modules. The other
// dependencies of kernelPackages are the tools that install a kernel on a host.
func kernelPart(name string) (release string, ok bool) {
	for _, prefix := range []string{"linux-base-", "linux-binary-", "linux-image-", "linux-modules-"} {
		if rest, found := strings.CutPrefix(name, prefix); found {
			release = strings.TrimPrefix(rest, "unsigned-")
		}
	}
	return release, strings.IndexFunc(release, unicode.IsDigit) == 0
}

const (
	kernelVariable = "RAMIFY_KERNEL"
	packagedEntry  = "debian-cloud" // Ubuntu's kernel goes there too
	versionFile    = "version"

	kernelRemedy = "name a kernel's file in " + kernelVariable + ", or give one to a single VM with `ramify boot --kernel FILE`; " +
		"the emulated host takes only " + kernelVariable
)

// FindKernel returns the first of these that can be had:
//
//  1. the file that RAMIFY_KERNEL names, if that is set;
//  2. Debian's or Ubuntu's kernel for virtual machines, fetched on first use from the machine's apt sources;
//  3. a kernel that is installed on the machine.
//
// Once it has fallen back on an installed kernel, it does not try apt again until
// that kernel changes.
func FindKernel(ctx context.Context, progress func(string)) (*Kernel, error) {
	progress = orSilent(progress)
	bucket, err := cache.Open("kernels")
	if err != nil {
		return nil, err
	}
	copies := installedBucket(bucket)
	if path := os.Getenv(kernelVariable); path != "" {
		named, err := examineKernel(path)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", kernelVariable, err)
		}
		return named.addToCache(ctx, copies, progress)
	}
	if fingerprint(bucket.Path(packagedEntry)) != "" {
		return packagedKernel(ctx, bucket, progress)
	}
	own, ownErr := findInstalled()
	if ownErr != nil || fingerprint(copies.Path(own.entry())) == "" {
		k, err := packagedKernel(ctx, bucket, progress)
		if err == nil || ctx.Err() != nil {
			return k, err
		}
		if ownErr != nil {
			return nil, fmt.Errorf("%w\nthis machine's own kernel cannot stand in: %w\n%s", err, ownErr, kernelRemedy)
		}
		progress("no kernel can be fetched with apt, so guests boot " + own.image)
	}
	return own.addToCache(ctx, copies, progress)
}

// KernelSource says where [FindKernel] will look, or why it will fail. It
// downloads and changes nothing.
func KernelSource() (string, error) {
	if path := Saved(kernelFile); path != "" {
		return path, nil
	}
	if path := os.Getenv(kernelVariable); path != "" {
		named, err := examineKernel(path)
		if err != nil {
			return "", fmt.Errorf("%s: %w", kernelVariable, err)
		}
		return named.image, nil
	}
	bucket, err := cache.Open("kernels")
	if err != nil {
		return "", err
	}
	if fingerprint(bucket.Path(packagedEntry)) != "" {
		return "the distribution's package, unpacked in " + bucket.Path(packagedEntry), nil
	}
	own, err := findInstalled()
	if cached := err == nil && fingerprint(installedBucket(bucket).Path(own.entry())) != ""; !cached && canFetchKernel() {
		return "the distribution's package, which apt-get will fetch", nil
	}
	if err != nil {
		return "", fmt.Errorf("%w; %s", err, kernelRemedy)
	}
	return own.image, nil
}

// canFetchKernel also looks at the distribution, since others offer apt as a tool with no sources.
func canFetchKernel() bool {
	release, _ := os.ReadFile(filepath.Join(systemRoot, "etc/os-release"))
	return rootfs.IsDebianFamily(string(release)) && apt.Installed()
}

func installedBucket(kernels cache.Bucket) cache.Bucket {
	return cache.Bucket(kernels.Path("installed"))
}

func packagedKernel(ctx context.Context, bucket cache.Bucket, progress func(string)) (*Kernel, error) {
	dir, err := bucket.Ensure(ctx, packagedEntry, progress, func(dst string) error {
		return fetchKernel(ctx, dst, progress)
	})
	if err != nil {
		return nil, fmt.Errorf("fetch the guest kernel: %w", err)
	}
	version, err := os.ReadFile(filepath.Join(dir, versionFile))
	if err != nil {
		return nil, fmt.Errorf("the cached kernel is damaged: %w; remove %s", err, dir)
	}
	return kernelIn(dir, string(version)).orPacked(), nil
}

func kernelIn(dir, version string) *Kernel {
	return &Kernel{
		Version: version,
		BzImage: filepath.Join(dir, "vmlinuz"),
		ELF:     filepath.Join(dir, "vmlinux"),
		modules: filepath.Join(dir, "modules"),
	}
}

// extractELF writes no file for a kernel that cannot be unpacked here. That one unpacks itself.
func (k *Kernel) extractELF(image []byte) error {
	err := writeFile(k.ELF, func(w io.Writer) error { return bzimage.Extract(w, image) })
	if _, writeFailed := errors.AsType[*os.PathError](err); err == nil || writeFailed {
		return err
	}
	return os.Remove(k.ELF)
}

// orPacked falls back on the bzImage if extractELF wrote no file.
func (k *Kernel) orPacked() *Kernel {
	if fingerprint(k.ELF) == "" {
		k.ELF = k.BzImage
	}
	return k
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
	if err := k.extractELF(image); err != nil {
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
	var parts []string
	for _, name := range packages {
		if release, ok := kernelPart(name); ok {
			if err := checkRelease(name, release); err != nil {
				return nil, err
			}
			parts = append(parts, name)
		}
	}
	if len(parts) == 0 {
		return nil, fmt.Errorf("the package %s depends on no kernel", meta)
	}
	progress("downloading " + meta)
	return client.Download(ctx, dir, parts...)
}

// unpack keeps a file of the kernel's package if it is of use. Modules stay compressed.
func (k *Kernel) unpack(h *tar.Header, content io.Reader) error {
	if h.Typeflag != tar.TypeReg {
		return nil
	}
	var dst string
	if version, ok := strings.CutPrefix(h.Name, "/boot/vmlinuz-"); ok {
		k.Version, dst = version, k.BzImage
	} else if base := path.Base(h.Name); base == kmod.BuiltinList || base == kmod.BuiltinInfo || modprobe.Name(base) != "" {
		dst = filepath.Join(k.modules, base)
	} else {
		return nil
	}
	return writeFile(dst, func(w io.Writer) error {
		_, err := io.Copy(w, content)
		return err
	})
}
