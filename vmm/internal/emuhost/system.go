package emuhost

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const maxOpenFiles = 1 << 20

// prepareSystem makes a usable Linux of a bare kernel.
func prepareSystem() error {
	for _, m := range []struct{ kind, dir string }{
		{"proc", "/proc"}, {"sysfs", "/sys"}, {"cgroup2", "/sys/fs/cgroup"}, {"devtmpfs", "/dev"},
		{"tmpfs", "/dev/shm"}, {"tmpfs", "/tmp"}, {"tmpfs", "/run"},
	} {
		if err := mount(m.kind, m.dir, m.kind, 0, ""); err != nil {
			return err
		}
	}
	// From here on the kernel's errors matter, and reach the relay's log by the console.
	if err := setConsoleLevel(4); err != nil {
		return err
	}
	if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: maxOpenFiles, Max: maxOpenFiles}); err != nil {
		return fmt.Errorf("raise the limit on file descriptors: %w", err)
	}
	if err := unix.Sethostname([]byte("ramify-emulated")); err != nil {
		return fmt.Errorf("set the hostname: %w", err)
	}
	if err := raiseLoopback(); err != nil {
		return fmt.Errorf("raise the loopback interface: %w", err)
	}
	if err := loadModules(); err != nil {
		return err
	}
	return widenTSCTolerance()
}

// setConsoleLevel has the console show the kernel's messages that are more urgent than level.
func setConsoleLevel(level int) error {
	return os.WriteFile("/proc/sys/kernel/printk", []byte(strconv.Itoa(level)), 0)
}

func mount(source, dir, kind string, flags uintptr, options string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(source, dir, kind, flags, options); err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, dir, err)
	}
	return nil
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	req, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	req.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, req)
}

func loadModules() error {
	order, err := os.ReadFile("/modules/order")
	if err != nil {
		return err
	}
	for path := range strings.FieldsSeq(string(order)) {
		if err := loadModule(path); err != nil {
			return fmt.Errorf("load %s: %w", filepath.Base(path), err)
		}
	}
	return nil
}

func loadModule(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return unix.FinitModule(int(f.Fd()), "", 0)
}

// openPorts waits for the serial ports, which the driver adds some time after it is loaded.
func openPorts() (channel, log *os.File, err error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, nil, fmt.Errorf("watch /dev: %w", err)
	}
	events := os.NewFile(uintptr(fd), "inotify")
	defer events.Close()
	if _, err := unix.InotifyAddWatch(fd, "/dev", unix.IN_CREATE); err != nil {
		return nil, nil, fmt.Errorf("watch /dev: %w", err)
	}
	if err := events.SetReadDeadline(time.Now().Add(time.Minute)); err != nil {
		return nil, nil, fmt.Errorf("watch /dev: %w", err)
	}
	if channel, err = openPort(events, 1); err != nil {
		return nil, nil, err
	}
	if log, err = openPort(events, 2); err != nil {
		_ = channel.Close()
		return nil, nil, err
	}
	return channel, log, nil
}

func openPort(events *os.File, number int) (*os.File, error) {
	for {
		// The first number in the name counts all virtio devices, in an order that QEMU does not promise.
		if paths, _ := filepath.Glob(fmt.Sprintf("/dev/vport*p%d", number)); len(paths) > 0 {
			return os.OpenFile(paths[0], os.O_RDWR, 0)
		}
		if _, err := events.Read(make([]byte, 4096)); err != nil {
			return nil, fmt.Errorf("wait for serial port %d: %w", number, err)
		}
	}
}

// mountDisk leaves the inode tables alone, because clearing them would fill the sparse image with zeros.
func mountDisk() error {
	device, err := findDrive(dataDrive)
	if err != nil {
		return err
	}
	err = mount(device, diskDir, "ext4", unix.MS_NOATIME, "discard,noinit_itable,no_prefetch_block_bitmaps,errors=remount-ro")
	if err != nil {
		return fmt.Errorf("%w: %s is damaged; run e2fsck on it", err, DiskFile)
	}
	return nil
}

func unmountDisk() error {
	unix.Sync()
	err := unix.Unmount(diskDir, 0)
	if errors.Is(err, unix.EBUSY) {
		// The kernel lets go of a dead process's files in the background. Everything is on the disk already.
		err = unix.Mount("", diskDir, "", unix.MS_REMOUNT|unix.MS_RDONLY, "")
	}
	if err != nil {
		return fmt.Errorf("unmount the disk: %w", err)
	}
	return nil
}
