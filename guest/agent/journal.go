package agent

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/guest/internal/ext4"
	"github.com/ramify-vmm/ramify/guest/wire"
)

// No event says that the kernel's queue of discards is empty, so the disk's counters are polled.
const (
	discardInterval = 2 * time.Millisecond
	maxDiscardPolls = 1000
)

// addJournal gives the mounted root a journal that suits its size. Doing that here, and not in
// the image, serves any image and any size of disk. It fails only if the root may be left unmounted.
func addJournal(volume *ext4.Volume, warn func(error)) error {
	var fs unix.Statfs_t
	if err := unix.Statfs(newRoot, &fs); err != nil {
		return os.NewSyscallError("examine the root", err)
	}
	size, err := volume.NewJournalSize(int64(fs.Blocks)*fs.Bsize, int64(fs.Bfree)*fs.Bsize)
	if size > 0 {
		err = replaceBootInode(size)
	}
	if err != nil {
		warn(fmt.Errorf("the root gets no new journal: %w", err))
	}
	if size == 0 || err != nil {
		return nil
	}
	if err := unix.Unmount(newRoot, 0); err != nil {
		return os.NewSyscallError("unmount the root", err)
	}
	if err := installJournal(); err != nil {
		return fmt.Errorf("give the root a journal: %w", err)
	}
	if err := mountDisk(0); err != nil || !volume.HasJournal() {
		return err
	}
	return replaceBootInode(0)
}

// installJournal closes the device again, since some kernels mount none that is open for writing.
func installJournal() error {
	device, err := os.OpenFile(wire.DiskDevice, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	volume, err := ext4.OpenVolume(blockDevice{device})
	if err == nil {
		err = volume.InstallJournal()
	}
	return errors.Join(err, device.Close())
}

// replaceBootInode gives the boot loader's inode so many bytes of zeros, and frees what it had.
func replaceBootInode(size int64) error {
	f, err := os.CreateTemp(newRoot, ".journal")
	if err != nil {
		return err
	}
	if size > 0 {
		err = control(f, func(fd int) error { return unix.Fallocate(fd, 0, 0, size) })
	}
	if errors.Is(err, unix.EOPNOTSUPP) { // ext2 and ext3 have no extents
		err = nil
		for zeros := make([]byte, 1<<20); size > 0 && err == nil; size -= int64(len(zeros)) {
			_, err = f.Write(zeros[:min(size, int64(len(zeros)))])
		}
	}
	if err == nil {
		err = ioctl(f, ext4SwapBoot, nil)
	}
	return errors.Join(err, os.Remove(f.Name()), f.Close())
}

// checkpointRoot commits the journal and erases it, and waits until the blocks of deleted files have
// been discarded. Until a commit, the disk still has those files.
func checkpointRoot() error {
	root, err := os.Open("/")
	if err != nil {
		return err
	}
	defer root.Close()
	writes, _ := diskActivity()
	if err := checkpointExt4(root); errors.Is(err, unix.ENODEV) {
		return nil // without a journal, blocks are discarded as they are freed
	} else if err != nil {
		return fmt.Errorf("checkpoint the root's journal: %w", err)
	}
	if now, _ := diskActivity(); now != writes {
		awaitDiscards()
	}
	return nil
}

func awaitDiscards() {
	_, last := diskActivity()
	for range maxDiscardPolls {
		time.Sleep(discardInterval)
		_, now := diskActivity()
		if inFlight, _ := os.ReadFile("/sys/block/vda/inflight"); now == last && strings.HasSuffix(string(inFlight), " 0\n") {
			return
		}
		last = now
	}
}

// diskActivity returns the counts of completed requests (Documentation/block/stat.rst).
func diskActivity() (writes, discards string) {
	stat, _ := os.ReadFile("/sys/block/vda/stat") // without it, nothing is waited for
	if fields := strings.Fields(string(stat)); len(fields) > 11 {
		return fields[4], fields[11]
	}
	return "", ""
}

// closeRoot leaves the root file system clean. It is the last use of the disk before the machine stops.
func closeRoot() error {
	unix.Sync()
	if inInitramfs() {
		return nil
	}
	err := checkpointRoot()
	if unix.Mount("", "/", "", unix.MS_REMOUNT|unix.MS_RDONLY, "") == nil {
		return err
	}
	// Something, such as a loop device, still has a file open for writing. Freezing works even so.
	root, openErr := os.Open("/")
	if openErr != nil {
		return openErr
	}
	defer root.Close()
	return errors.Join(err, os.NewSyscallError("freeze the root", ioctl(root, fsFreeze, nil)))
}

func (*agent) CheckpointDisk(sync bool) error {
	if sync {
		unix.Sync()
	}
	return checkpointRoot()
}
