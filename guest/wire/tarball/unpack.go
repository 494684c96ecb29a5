package tarball

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/guest/internal/sparse"
	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/guest/wire/filetree"
)

// Options say how far [Unpack] trusts an archive.
type Options struct {
	// Name, if set, is what the archive's first entry must be called; see [Name]. That entry must
	// then be a regular file or a directory, since a link in the place of dest would lead the next copy
	// elsewhere, and no link is followed but dest itself. Set it for an archive from a guest, which
	// could otherwise choose what it overwrites.
	Name string
	// MaxBytes, if set, bounds the disk that is taken: the files' sizes, holes included, and 4 KiB
	// for each entry.
	MaxBytes int64
	// KeepSetID keeps the set-user-ID and set-group-ID bits.
	KeepSetID bool
	// Owner gets all that is made.
	Owner *filetree.Owner
	// Parents makes the directories that lead to dest, and for a file also a dest that ends in a slash.
	Parents bool
}

// ErrTooLarge reports an archive that is past [Options.MaxBytes].
var ErrTooLarge = errors.New("the copy is over its limit")

const (
	entryBytes = 4096
	maxPath    = 4095
	// maxDirBytes bounds what is remembered of directories: the name and dirBytes for each.
	maxDirBytes = 128 << 20
	dirBytes    = 128
)

// Unpack reads an archive whose first entry is a file or directory, and whose others lie below that.
// If dest is a directory, it lands inside; otherwise it becomes dest. A file that lands on a symbolic
// link goes where that leads. Nothing is written elsewhere, whatever names and links the archive
// holds. Directories that exist are merged into and keep their modes, and a file is replaced only once
// its successor is whole.
func Unpack(ctx context.Context, r io.Reader, dest string, options Options) error {
	archive := tar.NewReader(r)
	first, err := archive.Next()
	if errors.Is(err, io.EOF) {
		return errors.New("the archive is empty")
	}
	if err != nil {
		return fmt.Errorf("read the archive: %w", err)
	}
	u := unpacker{Options: options, in: r, archive: archive, buf: make([]byte, bufferSize)}
	defer u.leaveDir()
	if err := u.begin(ctx, first, dest); err != nil {
		return err
	}
	defer u.root.Close()
	err = u.addRest(ctx)
	return errors.Join(err, u.finishDirs())
}

type unpacker struct {
	Options
	in          io.Reader // under archive
	archive     *tar.Reader
	buf         []byte
	root        *os.Root // confines every write
	dir         *os.Root // holds the current entry, and spares each step a walk from the root; may be nil
	dirName     string
	prefix      string      // of the names below the first entry
	single      bool        // the first entry is no directory, so it must be the last
	directories []directory // that were made, parents first

	written, remembered int64
}

// A directory gets its mode and time last: filling it needs the one and changes the other.
type directory struct {
	name     string
	mode     fs.FileMode
	modified time.Time
	inode    inode // a link on the way may be changed to lead to another
}

// begin unpacks the first entry and opens the root.
func (u *unpacker) begin(ctx context.Context, first *tar.Header, dest string) (err error) {
	top, isDir := path.Clean(first.Name), first.Typeflag == tar.TypeDir
	if top != Name(top) || (top == "." && !isDir) || (u.Name != "" && top != u.Name) {
		return fmt.Errorf("the archive starts with the unexpected name %s", quote(first.Name))
	}
	if u.Name != "" && !isDir && !isFile(first) {
		return fmt.Errorf("%s is a link or a special file; copy what it stands for, or the directory that holds it", quote(top))
	}
	if top != "." {
		u.prefix = top + "/"
	}
	if u.Parents {
		if !isDir && strings.HasSuffix(dest, "/") {
			dest += "."
		}
		if err := u.Owner.MkdirParents(dest); err != nil {
			return err
		}
	}
	if dest, err = u.destination(dest, top, first); err != nil {
		return err
	}
	parent, name := filepath.Split(strings.TrimRight(dest, "/"))
	outer, err := os.OpenRoot(parent + ".")
	if err != nil {
		return err
	}
	u.root, u.single = outer, !isDir
	if err := u.add(ctx, first, name); err != nil {
		return errors.Join(fmt.Errorf("unpack %s: %w", quote(dest), err), outer.Close())
	}
	if isDir {
		defer outer.Close()
		u.leaveDir()
		for i := range u.directories {
			u.directories[i].name = "."
		}
		u.root, err = outer.OpenRoot(name)
	}
	return err
}

func (u *unpacker) addRest(ctx context.Context) error {
	for ctx.Err() == nil {
		header, err := u.archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("read the archive: %w", err)
		}
		name, err := u.locate(header.Name)
		if err == nil {
			err = u.add(ctx, header, name)
		}
		if err != nil {
			return fmt.Errorf("unpack %s: %w", quote(header.Name), withoutPath(err))
		}
	}
	return ctx.Err()
}

func isFile(header *tar.Header) bool {
	return header.Typeflag == tar.TypeReg || header.Typeflag == tar.TypeGNUSparse
}

func quote(name string) string { return `"` + wire.Printable(name) + `"` }

// withoutPath keeps the archive's names, which may hold control codes, out of an error's text.
func withoutPath(err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		return e.Err
	}
	if e, ok := errors.AsType[*os.LinkError](err); ok {
		return e.Err
	}
	return err
}

// locate turns a name in the archive into one in the root.
func (u *unpacker) locate(name string) (string, error) {
	if len(name) > maxPath {
		return "", fmt.Errorf("a path has at most %d bytes", maxPath)
	}
	name, below := strings.CutPrefix(path.Clean(name), u.prefix)
	if u.single || !below || !filepath.IsLocal(name) {
		return "", errors.New("it lies outside of what is being copied")
	}
	return name, nil
}

func (u *unpacker) add(ctx context.Context, header *tar.Header, name string) error {
	size := max(header.Size, 0) // that of an entry with no data can be anything
	if u.MaxBytes > 0 && size > u.MaxBytes-u.written-entryBytes {
		return ErrTooLarge
	}
	u.written += size + entryBytes
	mode := header.FileInfo().Mode() &^ fs.ModeType
	if !u.KeepSetID {
		mode &^= fs.ModeSetuid | fs.ModeSetgid
	}
	if header.Typeflag == tar.TypeDir {
		// A substring would keep its whole header in memory.
		return u.addDir(directory{name: strings.Clone(name), mode: mode, modified: header.ModTime})
	}
	if err := u.enterDir(path.Dir(name)); err != nil {
		return withoutPath(err)
	}
	name, temp := path.Base(name), filetree.TempName()
	err := u.create(ctx, header, temp)
	// A change of owner clears the set-ID bits, so it comes before the mode.
	if err == nil && header.Typeflag != tar.TypeLink {
		err = u.setOwner(u.dir, temp)
	}
	if err == nil && (isFile(header) || header.Typeflag == tar.TypeFifo) {
		err = setMetadata(u.dir, temp, mode, header.ModTime)
	}
	if err == nil {
		err = u.dir.Rename(temp, name)
	}
	// Renaming a hard link onto its own file succeeds and leaves the temporary name.
	if err != nil || header.Typeflag == tar.TypeLink {
		defer func() { _ = u.dir.Remove(temp) }()
	}
	if errors.Is(err, unix.EBUSY) && isFile(header) {
		err = u.overwrite(name, temp)
	}
	return withoutPath(err)
}

func (u *unpacker) enterDir(name string) (err error) {
	if u.dir == nil || name != u.dirName {
		u.leaveDir()
		u.dirName = name
		// With the dot, a named pipe in its place is an error and does not block.
		u.dir, err = u.root.OpenRoot(name + "/.")
	}
	return err
}

func (u *unpacker) leaveDir() {
	if u.dir != nil {
		_ = u.dir.Close() // it cannot fail
		u.dir = nil
	}
}

// overwrite is for a mount point, such as a guest's /etc/resolv.conf, which no rename can replace.
func (u *unpacker) overwrite(name, temp string) error {
	from, err := u.dir.Open(temp)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := u.dir.OpenFile(name, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	return cmp.Or(sparse.Copy(to, from), to.Close())
}

func (u *unpacker) addDir(f directory) error {
	if u.remembered += int64(len(f.name)) + dirBytes; u.remembered > maxDirBytes {
		return errors.New("there are too many directories for one copy; copy it in parts")
	}
	mkdirErr := u.root.Mkdir(f.name, 0o700)
	info, err := u.root.Lstat(f.name)
	switch {
	case err != nil:
		return withoutPath(cmp.Or(mkdirErr, err))
	case !info.IsDir():
		return errors.New("a directory cannot replace a file or a link")
	case mkdirErr == nil:
		f.inode = inodeOf(info)
		u.directories = append(u.directories, f)
		return withoutPath(u.setOwner(u.root, f.name))
	}
	return nil
}

func (u *unpacker) setOwner(dir *os.Root, name string) error {
	if u.Owner == nil {
		return nil
	}
	return dir.Lchown(name, u.Owner.UID, u.Owner.GID)
}

func (u *unpacker) create(ctx context.Context, header *tar.Header, name string) error {
	switch header.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse:
		f, err := u.dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL|unix.O_NONBLOCK, 0o600)
		if err != nil {
			return fmt.Errorf("no new file can be made in its directory: %w", withoutPath(err))
		}
		return errors.Join(withoutPath(u.fill(ctx, f, header)), withoutPath(f.Close()))
	case tar.TypeSymlink:
		return u.dir.Symlink(header.Linkname, name)
	case tar.TypeLink:
		original, err := u.locate(header.Linkname)
		if err != nil {
			return err
		}
		if err = u.root.Link(original, path.Join(u.dirName, name)); errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("it is a hard link to %s, which is not part of the copy", quote(original))
		}
		return err
	case tar.TypeFifo:
		dir, err := u.dir.Open(".")
		if err != nil {
			return err
		}
		defer dir.Close()
		return unix.Mkfifoat(int(dir.Fd()), name, 0o600)
	default:
		return fmt.Errorf("an entry of type %q cannot be copied", header.Typeflag)
	}
}

func setMetadata(dir *os.Root, name string, mode fs.FileMode, modified time.Time) error {
	if err := dir.Chtimes(name, time.Time{}, modified); err != nil {
		return err
	}
	return dir.Chmod(name, mode)
}

func (u *unpacker) finishDirs() error {
	for _, f := range slices.Backward(u.directories) {
		info, err := u.root.Lstat(f.name)
		if err == nil && inodeOf(info) != f.inode {
			err = errors.New("another has taken its place")
		}
		if err == nil {
			err = setMetadata(u.root, f.name, f.mode, f.modified)
		}
		if err != nil {
			return fmt.Errorf("set the mode of %s: %w", quote(f.name), withoutPath(err))
		}
	}
	return nil
}
