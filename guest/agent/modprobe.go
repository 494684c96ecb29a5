package agent

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/guest/internal/modprobe"
)

const (
	modulesDevice = "/dev/vdb"
	// modulesMount serves the kernel even where the root is read-only.
	modulesMount = "/run/ramify/modules"
	modulesDir   = "/lib/modules"
)

// serveModuleRequest exits if the kernel has started this process as its modprobe, which it does
// with the last arguments "-q", "--" and a name.
func serveModuleRequest() {
	if len(os.Args) < 4 || os.Args[0] != agentPath || os.Args[len(os.Args)-3] != "-q" {
		return
	}
	if modprobe.Load(modulesMount, os.Args[len(os.Args)-1]) != nil {
		os.Exit(1) // the kernel asks for much that does not exist, and gives no standard error
	}
	os.Exit(0)
}

// offerModules lets the kernel and the image's own modprobe load from the disk of modules, if there is one.
func offerModules() error {
	var system unix.Utsname
	if err := unix.Uname(&system); err != nil {
		return err
	}
	dir := filepath.Join(modulesDir, unix.ByteSliceToString(system.Release[:]))
	removeMountPoints(dir)
	// An image that has installed this kernel may have added modules to it.
	if !exists(modulesDevice) || exists(filepath.Join(dir, modprobe.DepIndex)) && exists("/sbin/modprobe") {
		return nil
	}
	if err := mountModules(dir); err != nil {
		return fmt.Errorf("offer the kernel's modules: %w", err)
	}
	return nil
}

// removeMountPoints removes those of the other kernels that this disk was booted with.
func removeMountPoints(current string) {
	entries, _ := os.ReadDir(modulesDir) // most images have none
	for _, entry := range entries {
		if dir := filepath.Join(modulesDir, entry.Name()); dir != current {
			_ = unix.Rmdir(dir) // one that has contents is the image's
		}
	}
}

func mountModules(dir string) error {
	if err := os.MkdirAll(modulesMount, 0o755); err != nil {
		return err
	}
	const flags = unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	if err := unix.Mount(modulesDevice, modulesMount, "ext4", flags, ""); err != nil {
		return fmt.Errorf("mount %s: %w", modulesDevice, err)
	}
	program, err := agentProgram()
	err = errors.Join(err, os.WriteFile("/proc/sys/kernel/modprobe", []byte(program), 0), makeStaticNodes())
	if mkdirErr := os.MkdirAll(dir, 0o755); errors.Is(mkdirErr, unix.EROFS) {
		return err
	} else if mkdirErr != nil {
		return errors.Join(err, mkdirErr)
	}
	return errors.Join(err, os.NewSyscallError("mount "+dir, unix.Mount(modulesMount, dir, "", unix.MS_BIND, "")))
}

// makeStaticNodes makes the devices that devtmpfs has only once their drivers are loaded.
func makeStaticNodes() (err error) {
	for _, node := range modprobe.StaticNodes(modulesMount) {
		if path := filepath.Join("/dev", node.Name); !exists(path) {
			err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), unix.Mknod(path, node.Type|0o600, int(node.Device)))
		}
	}
	return err
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
