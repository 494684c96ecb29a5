package emuhost

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/vmm/internal/osutil"
)

// The files of a host, in its directory.
const (
	DiskFile = "emulated.img"
	LockFile = "emulated.lock"

	minDiskSize = 1 << 30
	maxDiskSize = 8 << 40 // ext4 outside holds no file of 16 TiB
)

// lockDir keeps other relays out of dir until the file is closed.
func lockDir(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("make the emulated host's directory: %w", err)
	}
	f, err := os.OpenFile(filepath.Join(dir, LockFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("lock the emulated host's directory: %w", err)
	}
	if err := osutil.Flock(f, unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = f.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, fmt.Errorf("another emulated host is running in %s: stop it, or use another directory", dir)
		}
		return nil, fmt.Errorf("lock %s: %w", f.Name(), err)
	}
	return f, nil
}

// openDisk opens the disk image in dir, which the caller has locked, and on first use makes it as large as dir's file system.
//
// QEMU inherits a lock on the image. The QEMU of a relay that was killed takes a moment to die, and this waits for it.
func openDisk(ctx context.Context, dir, seed string) (*os.File, error) {
	total, free, err := osutil.Space(dir)
	if err != nil {
		return nil, err
	}
	balanceReserve(dir, uint64(free))
	path := filepath.Join(dir, DiskFile)
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		if err := osutil.WriteFile(path, func(f *os.File) error { return format(ctx, f, total, seed) }); err != nil {
			return nil, fmt.Errorf("make the emulated host's disk: %w", err)
		}
		f, err = os.OpenFile(path, os.O_RDWR, 0)
	}
	if err != nil {
		return nil, fmt.Errorf("open the emulated host's disk: %w", err)
	}
	if err := osutil.Flock(f, unix.LOCK_EX); err != nil {
		_ = f.Close()
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	return f, nil
}

// format makes f a sparse ext4 image of about that size, with the content of the directory seed, if any.
func format(ctx context.Context, f *os.File, size int64, seed string) error {
	mke2fs, err := FindTool("mke2fs")
	if err != nil {
		return errors.New("mke2fs is not installed: install the package e2fsprogs")
	}
	if err := f.Truncate(min(max(size, minDiskSize), maxDiskSize) &^ (1<<20 - 1)); err != nil {
		return err
	}
	// A new sparse file reads as zeros, so neither the journal nor the inode tables need clearing. With two backup
	// superblocks and no room kept for growing, the empty file system takes a few megabytes.
	cmd := exec.CommandContext(ctx, mke2fs, "-q", "-F", "-t", "ext4", "-b", "4096", "-I", "256", "-i", "131072", "-m", "0",
		"-J", "size=64", "-O", "sparse_super2,^resize_inode", "-E", "lazy_itable_init=1,lazy_journal_init=1,nodiscard")
	if seed != "" {
		cmd.Args = append(cmd.Args, "-d", seed)
	}
	cmd.Args = append(cmd.Args, inherited(0))
	cmd.ExtraFiles = []*os.File{f}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("mke2fs: %w: %s", err, bytes.TrimSpace(out))
	}
	return nil
}

// outerFree asks the relay how much is free on the file system that holds the disk image.
func (h remoteHost) outerFree(ctx context.Context) (int64, error) {
	free, err := h.outcome(ctx, request{Op: opFree}, nil)
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(free, 10, 64)
}

func serveFree(c *conn, dir string) {
	_, free, err := osutil.Space(dir)
	_ = writeOutcome(c, strconv.FormatInt(free, 10), err) // it fails only when the caller has gone
}

// FindTool looks for a program on PATH, and then in the system directories that an ordinary user's PATH leaves out.
func FindTool(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err == nil {
		return path, nil
	}
	for _, dir := range []string{"/usr/sbin", "/sbin"} {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path, nil
		}
	}
	return "", err
}
