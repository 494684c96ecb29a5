package agent

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

const (
	rootDevice = "/dev/vda"
	newRoot    = "/sysroot"
	// rootFlags keeps a command that only reads from dirtying the disk.
	rootFlags = unix.MS_NOATIME
)

func inInitramfs() bool {
	var fs unix.Statfs_t
	return unix.Statfs("/", &fs) == nil && (fs.Type == unix.RAMFS_MAGIC || fs.Type == unix.TMPFS_MAGIC)
}

// switchRoot makes the disk the root. An initramfs cannot be unmounted or pivoted away from, so it
// is emptied and covered (Documentation/filesystems/ramfs-rootfs-initramfs.rst).
func switchRoot(warn func(error)) error {
	if err := (mount{kind: "devtmpfs", target: "/dev"}).do(); err != nil {
		return err
	}
	if err := mountRoot(warn); err != nil {
		return err
	}
	if err := unix.Unmount("/dev", unix.MNT_DETACH); err != nil {
		return fmt.Errorf("unmount the early /dev: %w", err)
	}
	if err := emptyInitramfs(); err != nil {
		return fmt.Errorf("free the initramfs: %w", err)
	}
	if err := os.Chdir(newRoot); err != nil {
		return err
	}
	if err := unix.Mount(".", "/", "", unix.MS_MOVE, ""); err != nil {
		return fmt.Errorf("move the disk to /: %w", err)
	}
	return os.NewSyscallError("chroot", unix.Chroot("."))
}

func mountRoot(warn func(error)) error {
	if err := os.MkdirAll(newRoot, 0o755); err != nil {
		return err
	}
	// The first keeps the disk quiet. The second gives the host a deleted file's blocks.
	const options = "no_prefetch_block_bitmaps,discard"
	err := unix.Mount(rootDevice, newRoot, "ext4", rootFlags, options)
	if err != nil && unix.Mount(rootDevice, newRoot, "ext4", rootFlags|unix.MS_RDONLY, options) != nil {
		return fmt.Errorf("mount %s, which must be a virtio disk that holds ext4: %w", rootDevice, err)
	}
	// An image that is marked read-only mounts so without an error.
	var fs unix.Statfs_t
	if err := unix.Statfs(newRoot, &fs); err != nil {
		return os.NewSyscallError("examine the root", err)
	}
	if fs.Flags&unix.ST_RDONLY != 0 {
		warn(errors.New("the root is read-only, since the kernel cannot write to this image"))
		return nil
	}
	if err := growRoot(fs.Bsize); err != nil {
		warn(fmt.Errorf("the root keeps the size of its image, since it cannot be grown: %w", err))
	}
	// The disk is zero past the image, so inode tables need no clearing. The option has to follow
	// the resize, which would take it as an order to clear the new tables at once.
	err = unix.Mount("", newRoot, "", unix.MS_REMOUNT|rootFlags, "noinit_itable")
	return os.NewSyscallError("remount the root", err)
}

func growRoot(blockSize int64) error {
	device, err := os.Open(rootDevice)
	if err != nil {
		return err
	}
	defer device.Close()
	size, err := device.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	root, err := os.Open(newRoot)
	if err != nil {
		return err
	}
	defer root.Close()
	return resizeExt4(root, uint64(size/blockSize))
}

func emptyInitramfs() error {
	entries, err := os.ReadDir("/")
	for _, entry := range entries {
		if path := "/" + entry.Name(); path != newRoot {
			err = errors.Join(err, os.RemoveAll(path))
		}
	}
	return err
}
