package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/ramify-vmm/ramify/guest/internal/cache"
	"github.com/ramify-vmm/ramify/guest/internal/kmod"
	"github.com/ramify-vmm/ramify/guest/internal/newc"
	"github.com/ramify-vmm/ramify/guest/program"
)

// Contents says what goes into an initramfs.
type Contents struct {
	// Init is the host's path of the program that becomes /init.
	Init string
	// Modules names kernel modules. They go into /modules, uncompressed and
	// with all that they need, and /modules/order lists their paths in the
	// order of loading. Those that are built into the kernel are left out,
	// and so are all for a kernel that has no modules.
	Modules []string
	// OptionalModules is like Modules, but the kernel may lack them.
	OptionalModules []string
	// Files maps further paths in the initramfs to regular files of the host.
	Files map[string]string
}

const (
	// initramfsFormat changes whenever the same Contents give another archive.
	initramfsFormat = 1

	// Every rebuild of a program makes a new initramfs, so old ones must go.
	initramfsKept  = 6
	initramfsGrace = 5 * time.Minute
)

var (
	agentModules = []string{"virtio_mmio", "virtio_blk", "virtio-rng", "ext4", "vmw_vsock_virtio_transport"}
	// Without these a guest has no network, keeps the memory that it frees, or is reseeded only by its agent.
	optionalAgentModules = []string{"virtio_net", "virtio_balloon", "vmgenid"}
)

// AgentInitramfs returns the path of the initramfs that a VM boots with: the
// installed ramify-agent, and the drivers for ramify's devices.
func AgentInitramfs(ctx context.Context, k *Kernel) (string, error) {
	return agentInitramfs(ctx, k, map[string]string{})
}

// agentInitramfs takes over files, which are as in [Contents].
func agentInitramfs(ctx context.Context, k *Kernel, files map[string]string) (string, error) {
	agent, err := program.Find(program.Agent)
	if err != nil {
		return "", err
	}
	if err := addLibraries(files, "/", []string{agent}); err != nil {
		return "", err
	}
	return Initramfs(ctx, k, Contents{Init: agent, Modules: agentModules, OptionalModules: optionalAgentModules, Files: files})
}

// KernelOfRelease finds the modules of a kernel that is known only by its [KernelRelease], for
// [AgentInitramfs] and [Modules]. If this machine has none, the kernel must have its drivers built in.
func KernelOfRelease(ctx context.Context, release string) *Kernel {
	if !isRelease(release) {
		return &Kernel{}
	}
	own := &Kernel{Version: release, modules: modulesUnder(release, systemRoot)}
	if own.modules == "" && isPackaged(release) || os.Getenv(kernelVariable) != "" {
		if k, err := FindKernel(ctx, nil); err == nil && k.Version == release {
			return k
		}
	}
	return own
}

// Initramfs returns the path of an uncompressed cpio archive of c and
// /dev/console. The path changes with the contents. Open it soon: an archive
// that has not been asked for in some minutes may be evicted.
func Initramfs(ctx context.Context, k *Kernel, c Contents) (string, error) {
	path, err := cachedInitramfs(ctx, k, c)
	if err != nil {
		return "", fmt.Errorf("build the initramfs: %w", err)
	}
	return path, nil
}

func cachedInitramfs(ctx context.Context, k *Kernel, c Contents) (string, error) {
	bucket, err := cache.Open("initramfs")
	if err != nil {
		return "", err
	}
	// The files are opened once, so that a program which is replaced meanwhile
	// is not stored under its predecessor's hash.
	var files hostFiles
	defer files.Close()
	if err := files.add("init", c.Init); err != nil {
		return "", err
	}
	for _, name := range slices.Sorted(maps.Keys(c.Files)) {
		if err := files.add(name, c.Files[name]); err != nil {
			return "", err
		}
	}

	hash := xxhash.New()
	fmt.Fprintf(hash, "%d %q %q %q %q\n", initramfsFormat, k.Version, fingerprint(filepath.Join(k.modules, kmod.BuiltinList)), c.Modules, c.OptionalModules)
	for _, f := range files {
		fmt.Fprintf(hash, "%q %o %d\n", f.name, f.mode, f.size)
		if _, err := io.Copy(hash, f.content()); err != nil {
			return "", err
		}
	}
	entry := fmt.Sprintf("%016x.cpio", hash.Sum64())
	bucket.Touch(entry)
	return bucket.Ensure(ctx, entry, orSilent(nil), func(dst string) error {
		bucket.Trim(initramfsKept-1, initramfsGrace)
		return writeFile(dst, func(w io.Writer) error { return writeInitramfs(w, k, c, files) })
	})
}

func writeInitramfs(w io.Writer, k *Kernel, c Contents, files hostFiles) error {
	var modules []kmod.Module
	if len(c.Modules)+len(c.OptionalModules) > 0 && k.modules != "" {
		var err error
		if modules, err = kmod.Resolve(k.modules, c.Modules, c.OptionalModules...); err != nil {
			return err
		}
	}
	archive := newc.NewWriter(w)
	// The kernel opens this for init's standard streams, before anything is mounted.
	archive.CharDevice("dev/console", 5, 1)
	var order strings.Builder
	for _, m := range modules {
		name := "modules/" + m.Name + ".ko"
		archive.Bytes(name, m.Data)
		fmt.Fprintf(&order, "/%s\n", name)
	}
	archive.Bytes("modules/order", []byte(order.String()))
	for _, f := range files {
		archive.File(f.name, f.mode, f.size, f.content())
	}
	return archive.Close()
}

type hostFile struct {
	name string // in the initramfs
	mode fs.FileMode
	size int64
	file *os.File
}

func (f hostFile) content() io.Reader { return io.NewSectionReader(f.file, 0, f.size) }

type hostFiles []hostFile

func (files *hostFiles) add(name, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	info, err := f.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file", path)
	}
	if err != nil {
		return errors.Join(err, f.Close())
	}
	mode := info.Mode().Perm()
	if name == "init" {
		mode = 0o755
	}
	*files = append(*files, hostFile{strings.TrimPrefix(name, "/"), mode, info.Size(), f})
	return nil
}

func (files *hostFiles) Close() {
	for _, f := range *files {
		_ = f.file.Close()
	}
}
