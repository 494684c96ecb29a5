package filetree

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/guest/internal/sparse"
)

// An Owner is whom new files are given to. A nil one leaves them to the process's own user.
type Owner struct{ UID, GID int }

func (o *Owner) chown(dir int, name string) error {
	if o == nil {
		return nil
	}
	return unix.Fchownat(dir, name, o.UID, o.GID, unix.AT_SYMLINK_NOFOLLOW)
}

// MkdirAll makes a directory and its parents, and gives the owner those that are new.
func (o *Owner) MkdirAll(path string) error {
	if _, err := os.Stat(path); path == "" || !errors.Is(err, fs.ErrNotExist) {
		return nil // whoever uses the path gets any other error
	}
	if err := o.MkdirParents(path); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o755); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return failed("set the owner of", path, o.chown(unix.AT_FDCWD, path))
}

// MkdirParents is [Owner.MkdirAll] for the directory that holds path.
func (o *Owner) MkdirParents(path string) error {
	dir, _ := Split(strings.TrimRight(path, "/"))
	return o.MkdirAll(dir)
}

// chownIfEmpty gives the owner a directory that is empty and not open to all, such as the working directory that an image has
// made as root. Otherwise the owner could add no file to its own tree, and git would not trust a repository in it.
func (o *Owner) chownIfEmpty(d *Dir) error {
	if o == nil {
		return nil
	}
	s, err := stat(d.fd, "", "")
	if err != nil || s.Mode&unix.S_IWOTH != 0 || s.mountPoint {
		return err
	}
	if names, err := readNames(d.fd, d.buf); err != nil || len(names) > 0 {
		return err
	}
	return o.chown(d.fd, ".")
}

// TempPrefix begins the name of a file that is about to replace another. The agent's watches leave such files out.
const TempPrefix = ".ramify-"

// TempName returns a random name with [TempPrefix].
func TempName() string { return TempPrefix + strconv.FormatUint(rand.Uint64(), 36) }

// A Change gives a path a new entry.
type Change struct {
	// Entry is a directory, a regular file, a link, or [Absent].
	Entry
	// Content yields a regular file's bytes.
	Content io.Reader
	Owner   *Owner
	// Expected, unless nil, is what the path must still be.
	Expected *Entry
}

// Apply makes a change, and returns the stamp of a regular file. A file or a link takes the place of
// another in one step, once it is whole. Only an empty directory can be replaced, and the removal of another does nothing.
// No set-ID bit is kept. A file that replaces another gets the present time, so that make(1) sees it as new.
func (d *Dir) Apply(c Change) (stamp uint64, _ error) {
	dir, name, err := d.locate(c.Path)
	if err != nil {
		return 0, failed("write", c.Path, err)
	}
	temp := TempName()
	var file *os.File
	switch c.Type() {
	case Absent, unix.S_IFDIR:
		return 0, failed("change", c.Path, c.install(dir, name, ""))
	case unix.S_IFLNK:
		err = unix.Symlinkat(c.Target, dir, temp)
	case unix.S_IFREG:
		if file, err = c.create(dir, name, temp); file != nil {
			defer file.Close()
		}
	default:
		err = errors.New("only files, links and directories can be synced")
	}
	if err == nil {
		err = c.Owner.chown(dir, temp)
	}
	if err == nil {
		err = c.install(dir, name, temp)
	}
	if err != nil {
		_ = unix.Unlinkat(dir, temp, 0) // it may not have been made
		return 0, failed("write", c.Path, err)
	}
	if file == nil {
		return 0, nil
	}
	// The rename has changed the stamp. One that a write has changed since then is of other contents.
	if s, _ := stat(int(file.Fd()), "", c.Path); s.Modified == c.Modified {
		stamp = s.Stamp
	}
	return stamp, failed("write", c.Path, file.Close())
}

func (c *Change) create(dir int, name, temp string) (*os.File, error) {
	fd, err := unix.Openat(dir, temp, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "a temporary file")
	if err := sparse.Write(file, c.Size, []sparse.Extent{{End: c.Size}}, c.Content); err != nil {
		return file, err
	}
	if _, err := stat(dir, name, c.Path); err == nil {
		c.Modified = time.Now().UnixNano()
	}
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(c.Modified)}
	return file, cmp.Or(unix.Fchmod(fd, c.Mode&0o777), unix.UtimesNanoAt(dir, temp, times, unix.AT_SYMLINK_NOFOLLOW))
}

// install gives name its new entry, which is at temp unless it is a directory or none.
func (c *Change) install(dir int, name, temp string) error {
	old, err := stat(dir, name, c.Path)
	if err != nil && !isGone(err) {
		return err
	}
	if e := c.Expected; e != nil && (old.Type() != e.Type() || !old.IsDir() && (old.Size != e.Size || old.Modified != e.Modified)) {
		return errors.New("it changed while the command ran, and stays as it is")
	}
	switch {
	case old.IsDir() && c.IsDir():
		return nil
	case old.IsDir():
		if err = unix.Unlinkat(dir, name, unix.AT_REMOVEDIR); temp == "" && errors.Is(err, unix.ENOTEMPTY) {
			return nil
		}
	case old.Type() != Absent && temp == "":
		err = unix.Unlinkat(dir, name, 0)
	}
	switch {
	case err != nil && !isGone(err):
		return err
	case temp != "":
		return unix.Renameat(dir, temp, dir, name)
	case c.IsDir():
		return cmp.Or(unix.Mkdirat(dir, name, c.Mode&0o777|0o700), c.Owner.chown(dir, name))
	}
	return nil
}
