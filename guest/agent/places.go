package agent

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/guest/wire/filetree"
)

// places is the agent's [wire.Places].
type places struct{ image *wire.Image }

// A place is a [wire.Place] whose user has been looked up.
type place struct {
	path, namespace, login string
	user                   account
	// names holds those of the users and the groups, by the file and the id. It is filled on demand.
	names map[string]map[uint32]string
}

func (p places) resolve(at wire.Place) (_ place, err error) {
	found := place{login: cmp.Or(at.User, p.image.User, at.Fallback), namespace: at.Namespace, names: map[string]map[uint32]string{}}
	if found.user, err = findAccount(found.login, "/etc"); err != nil && at.User == "" && p.image.User == "" {
		found.login, found.user, err = "", rootAccount(), nil
	}
	// A container image that names no working directory has the root as one.
	found.path = found.absolute(cmp.Or(at.Path, strings.TrimSuffix(p.image.Dir, "/")))
	return found, err
}

func (p place) absolute(name string) string {
	if name == "~" || strings.HasPrefix(name, "~/") {
		return path.Join(p.user.home, name[1:])
	} else if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(p.user.home, name)
}

func (p place) owner() *filetree.Owner { return ownerOf(p.user) }

func (p place) nameOf(file string, id uint32) string {
	if p.names[file] == nil {
		p.names[file] = map[uint32]string{}
		for _, row := range slices.Backward(readTable(file, 3)) {
			if known := uint32(0); parseID(row[2], &known) {
				p.names[file][known] = row[0]
			}
		}
	}
	return cmp.Or(p.names[file][id], strconv.FormatUint(uint64(id), 10))
}

func (p place) describe(name string) (wire.Entry, error) {
	info, err := os.Lstat(name)
	if err != nil {
		return wire.Entry{}, err
	}
	stat := statOf(info)
	e := wire.Entry{
		Path: name, Mode: stat.Mode, Size: stat.Size, Modified: info.ModTime(), Owner: p.nameOf("/etc/passwd", stat.Uid), Group: p.nameOf("/etc/group", stat.Gid),
	}
	if info.Mode().Type() == fs.ModeSymlink {
		if target, err := os.Stat(name); err == nil {
			e.Mode = statOf(target).Mode
		}
		if e.Target, err = filepath.EvalSymlinks(name); err != nil {
			e.Target, _ = os.Readlink(name) // it was a link a moment ago
		}
	}
	for _, key := range p.attributeKeys(name) {
		value := make([]byte, maxAttributes)
		if n, err := unix.Getxattr(name, p.namespace+key, value); err == nil {
			e.Attributes = append(e.Attributes, key+"="+string(value[:n]))
		}
	}
	return e, nil
}

// maxAttributes is the room that ext4 has for all of a file's extended attributes.
const maxAttributes = 4096

func (p place) attributeKeys(name string) (keys []string) {
	var names [maxAttributes]byte
	n, _ := unix.Listxattr(name, names[:]) // a file system may have none
	for full := range strings.SplitSeq(string(names[:max(n, 0)]), "\x00") {
		if key, ok := strings.CutPrefix(full, p.namespace); ok && p.namespace != "" {
			keys = append(keys, key)
		}
	}
	return keys
}

func (p place) checkIsDir() error {
	info, err := os.Stat(p.path)
	if err == nil && !info.IsDir() {
		return pathError("open", p.path, unix.ENOTDIR)
	}
	return err
}

// change describes a place after do, which may give it another path.
func (p places) change(at wire.Place, do func(*place) error) (wire.Entry, error) {
	found, err := p.resolve(at)
	if err == nil {
		err = do(&found)
	}
	if err != nil {
		return wire.Entry{}, err
	}
	return found.describe(found.path)
}

func (p places) StatPlace(_ context.Context, at wire.Place) (wire.Entry, error) {
	return p.change(at, func(*place) error { return nil })
}

func (p places) MakeDir(_ context.Context, at wire.Place) (wire.Entry, error) {
	return p.change(at, func(p *place) error {
		if err := p.checkIsDir(); !errors.Is(err, fs.ErrNotExist) {
			return cmp.Or(err, pathError("mkdir", p.path, unix.EEXIST))
		}
		return p.owner().MkdirAll(p.path)
	})
}

func (p places) MovePlace(_ context.Context, at wire.Place, to string) (wire.Entry, error) {
	return p.change(at, func(p *place) error {
		from := p.path
		p.path = p.absolute(to)
		if _, err := os.Lstat(from); err != nil {
			return err
		} else if err := p.owner().MkdirParents(p.path); err != nil {
			return err
		}
		return os.Rename(from, p.path)
	})
}

func (p places) RemovePlace(_ context.Context, at wire.Place) error {
	found, err := p.resolve(at)
	if err != nil {
		return err
	} else if at.Path == "" {
		return errors.New("the path to remove is empty")
	}
	return os.RemoveAll(found.path)
}

func (p places) ListPlace(ctx context.Context, at wire.Place, depth int, use func([]wire.Entry) error) error {
	const batch = 256
	found, err := p.resolve(at)
	if err := cmp.Or(err, found.checkIsDir()); err != nil {
		return err
	}
	var entries []wire.Entry
	var list func(dir string, depth int) error
	list = func(dir string, depth int) error {
		inside, _ := os.ReadDir(dir) // it may have gone meanwhile, as may each entry
		for _, d := range inside {
			name := path.Join(dir, d.Name())
			if e, err := found.describe(name); err == nil {
				entries = append(entries, e)
			}
			if len(entries) == batch {
				err, entries = cmp.Or(ctx.Err(), use(entries)), entries[:0]
			}
			if err == nil && d.IsDir() && depth > 1 {
				err = list(name, depth-1)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	if err := list(found.path, depth); err != nil {
		return err
	}
	return use(entries)
}

func (p places) ReadPlace(ctx context.Context, at wire.Place, w io.Writer) error {
	found, err := p.resolve(at)
	if err != nil {
		return err
	}
	return files{}.ReadFile(ctx, found.path, w)
}

func (p places) WritePlace(_ context.Context, at wire.Place, attributes []string, r io.Reader) (wire.Entry, error) {
	return p.change(at, func(p *place) error {
		if err := p.owner().MkdirParents(p.path); err != nil {
			return err
		} else if err := createOrReplace(p.path, r); err != nil {
			return err
		}
		owner := cmp.Or(p.owner(), new(filetree.Owner))
		if info, err := os.Stat(p.path); err == nil && (int(statOf(info).Uid) != owner.UID || int(statOf(info).Gid) != owner.GID) {
			_ = os.Chown(p.path, owner.UID, owner.GID) // the files of /proc and of a host folder keep theirs
		}
		for _, key := range p.attributeKeys(p.path) {
			_ = unix.Removexattr(p.path, p.namespace+key) // it may have gone meanwhile
		}
		for _, pair := range attributes {
			key, value, _ := strings.Cut(pair, "=")
			if err := unix.Setxattr(p.path, p.namespace+key, []byte(value), 0); err != nil {
				return pathError("set an attribute of", p.path, err)
			}
		}
		return nil
	})
}

// createOrReplace writes a new file in place, so that a watch sees it being created and then written.
func createOrReplace(name string, r io.Reader) error {
	const perm = 0o644
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, perm)
	if errors.Is(err, fs.ErrExist) {
		return replaceFile(name, r, perm)
	} else if err != nil {
		return err
	}
	if err = cmp.Or(copyStream(f, r), f.Close()); err != nil {
		_ = os.Remove(name)
	}
	return err
}
