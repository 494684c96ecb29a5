package agent

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/guest/internal/sparse"
	"github.com/ramify-vmm/ramify/guest/wire/filetree"
)

func statOf(info fs.FileInfo) *syscall.Stat_t { return info.Sys().(*syscall.Stat_t) }

// replaceFile gives path the content of r, or else leaves it as it was. A new file gets perm.
func replaceFile(path string, r io.Reader, perm fs.FileMode) error {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	old, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case old.Mode().Type() == fs.ModeSymlink: // it dangles, so there is nothing to lose
		return overwrite(path, r, perm)
	case !old.Mode().IsRegular():
		return pathError("write", path, errNotRegular)
	}

	dir, _ := filepath.Split(path)
	temp, err := os.CreateTemp(dir+".", filetree.TempPrefix)
	if err != nil && old != nil && !errors.Is(err, unix.ENOSPC) {
		return overwrite(path, r, perm)
	}
	if err == nil {
		defer temp.Close()
		if err = fillFile(temp, r); err == nil {
			err = install(temp, path, old, perm)
		}
		_ = os.Remove(temp.Name()) // already gone if it was renamed
	}
	// The caller knows nothing of the temporary file's name.
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return pathError("write", path, errno)
	}
	return err
}

// install renames a finished temporary file to path, or copies it there if the old inode has to stay:
// when it has other names, or is a mount point.
func install(temp *os.File, path string, old fs.FileInfo, perm fs.FileMode) error {
	if old == nil || statOf(old).Nlink == 1 {
		if old != nil {
			perm = old.Mode()
			if err := temp.Chown(int(statOf(old).Uid), int(statOf(old).Gid)); err != nil {
				return err
			}
		}
		if err := temp.Chmod(perm); err != nil {
			return err
		}
		if err := os.Rename(temp.Name(), path); !errors.Is(err, unix.EBUSY) {
			return err
		}
	}
	if _, err := temp.Seek(0, io.SeekStart); err != nil {
		return err
	}
	return overwrite(path, temp, perm)
}

func overwrite(path string, r io.Reader, perm fs.FileMode) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, perm)
	if err != nil {
		return err
	}
	err = fillFile(f, r)
	return cmp.Or(err, f.Close())
}

// fillFile gives an empty file the content of r, and its holes if r is a file that has some.
func fillFile(f *os.File, r io.Reader) error {
	if from, ok := r.(*os.File); ok {
		return sparse.Copy(f, from)
	}
	return copyStream(f, r)
}
