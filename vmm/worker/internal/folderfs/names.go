package folderfs

import (
	"io"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// enter tells the guest of a file in a directory.
func (s *state) enter(dir uint64, name string, i *info, out *fuse.EntryOut) {
	s.learn(dir, name, i)
	out.NodeId, out.EntryValid, out.AttrValid = i.id, cacheSeconds, cacheSeconds
	s.describe(i, &out.Attr)
}

func (s *state) lookUp(dir *file, name string, out *fuse.EntryOut) error {
	i, err := dir.folder.stat(dir.fd, name)
	if err == nil {
		s.enter(dir.id, name, &i, out)
	}
	return err
}

// Lookup implements [fuse.RawFileSystem]. The guest does not cache a failure, so it sees a new file at once.
func (s *Server) Lookup(_ <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	if in.NodeId != fuse.FUSE_ROOT_ID {
		return s.in(in.NodeId, name, reading, func(dir *file) error {
			if !s.isRetry() {
				return s.lookUp(dir, name, out)
			}
			i, err := s.findForRetry(dir, name)
			if err == nil {
				s.enter(dir.id, name, &i, out)
			}
			return err
		})
	}
	for _, f := range s.folders {
		if f.name == name {
			return fuse.ToStatus(s.lookUp(&file{fd: f.fd, folder: f}, "", out))
		}
	}
	return fuse.ENOENT
}

// make serves a request that creates a name.
func (s *Server) make(parent uint64, name string, out *fuse.EntryOut, create func(dir int) error) fuse.Status {
	return s.in(parent, name, changing, func(dir *file) error {
		if err := create(dir.fd); err != nil {
			return err
		}
		s.inheritOwner(dir, dir.fd, name)
		return s.lookUp(dir, name, out)
	})
}

// inheritOwner keeps a daemon that runs as root from leaving root's files in a user's folder.
func (s *Server) inheritOwner(dir *file, fd int, name string) {
	if s.asRoot && (dir.Uid != 0 || dir.Gid != 0) {
		// Some file systems have no owners.
		_ = unix.Fchownat(fd, name, int(dir.Uid), int(dir.Gid), unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW)
	}
}

// Mkdir implements [fuse.RawFileSystem].
func (s *Server) Mkdir(_ <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return s.make(in.NodeId, name, out, func(dir int) error { return unix.Mkdirat(dir, name, permissions(in.Mode)) })
}

// Mknod implements [fuse.RawFileSystem].
func (s *Server) Mknod(_ <-chan struct{}, in *fuse.MknodIn, name string, out *fuse.EntryOut) fuse.Status {
	kind := in.Mode & unix.S_IFMT
	if kind != unix.S_IFREG && kind != unix.S_IFIFO && kind != unix.S_IFSOCK {
		return fuse.EPERM
	}
	return s.make(in.NodeId, name, out, func(dir int) error { return unix.Mknodat(dir, name, kind|permissions(in.Mode), 0) })
}

// Symlink implements [fuse.RawFileSystem]. The target is only text here, since the guest's kernel follows links.
func (s *Server) Symlink(_ <-chan struct{}, in *fuse.InHeader, target, name string, out *fuse.EntryOut) fuse.Status {
	return s.make(in.NodeId, name, out, func(dir int) error { return unix.Symlinkat(target, dir, name) })
}

// Readlink implements [fuse.RawFileSystem].
func (s *Server) Readlink(_ <-chan struct{}, in *fuse.InHeader) (target []byte, _ fuse.Status) {
	status := s.with(in.NodeId, reading, func(f *file) error {
		buffer := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(f.fd, "", buffer)
		target = buffer[:max(n, 0)]
		return err
	})
	return target, status
}

// Link implements [fuse.RawFileSystem].
func (s *Server) Link(_ <-chan struct{}, in *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	return s.in(in.NodeId, name, changing, func(dir *file) error {
		old, err := s.locate(in.Oldnodeid, reading)
		if err != nil {
			return err
		}
		defer old.close()
		switch {
		case old.folder != dir.folder:
			return unix.EXDEV
		case old.isDevice() || old.Mode&setID != 0:
			return unix.EPERM
		}
		if err := unix.Linkat(unix.AT_FDCWD, procPath(old.fd), dir.fd, name, unix.AT_SYMLINK_FOLLOW); err != nil {
			return err
		}
		return s.lookUp(dir, name, out)
	})
}

// Unlink implements [fuse.RawFileSystem].
func (s *Server) Unlink(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return s.in(in.NodeId, name, changing, func(dir *file) error { return unix.Unlinkat(dir.fd, name, 0) })
}

// Rmdir implements [fuse.RawFileSystem].
func (s *Server) Rmdir(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return s.in(in.NodeId, name, changing, func(dir *file) error {
		i, _ := dir.folder.stat(dir.fd, name) // the removal reports any error
		err := unix.Unlinkat(dir.fd, name, unix.AT_REMOVEDIR)
		if err == nil {
			delete(s.recorded, i.id)
		}
		return err
	})
}

// Rename implements [fuse.RawFileSystem].
func (s *Server) Rename(_ <-chan struct{}, in *fuse.RenameIn, oldName, newName string) fuse.Status {
	// RENAME_WHITEOUT would make a device.
	if in.Flags&^(unix.RENAME_NOREPLACE|unix.RENAME_EXCHANGE) != 0 || !validName(newName) {
		return fuse.EINVAL
	}
	return s.in(in.NodeId, oldName, changing, func(from *file) error {
		to, err := s.locate(in.Newdir, changing)
		if err != nil {
			return err
		}
		defer to.close()
		if to.folder != from.folder {
			return unix.EXDEV
		}
		if err := unix.Renameat2(from.fd, oldName, to.fd, newName, uint(in.Flags)); err != nil {
			return err
		}
		s.moved(&to, newName)
		if in.Flags&unix.RENAME_EXCHANGE != 0 {
			s.moved(from, oldName)
		}
		return nil
	})
}

func (s *state) moved(dir *file, name string) {
	if i, err := dir.folder.stat(dir.fd, name); err == nil {
		s.learn(dir.id, name, &i)
	}
}

// ReadDir implements [fuse.RawFileSystem].
func (s *Server) ReadDir(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return s.list(in, func(e fuse.DirEntry, _ uint64, _ *info) bool { return out.AddDirEntry(e) })
}

// ReadDirPlus implements [fuse.RawFileSystem].
func (s *Server) ReadDirPlus(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return s.list(in, func(e fuse.DirEntry, dir uint64, i *info) bool {
		entry := out.AddDirLookupEntry(e)
		if entry != nil && i != nil {
			s.enter(dir, e.Name, i, entry)
		}
		return entry != nil
	})
}

// list gives add each entry from the request's offset, with its attributes if it has any, until add has no room.
func (s *state) list(in *fuse.ReadIn, add func(e fuse.DirEntry, dir uint64, i *info) bool) fuse.Status {
	h, err := s.handle(in.Fh, reading)
	if err != nil {
		return fuse.ToStatus(err)
	}
	return s.with(h.node, reading, func(dir *file) error {
		if _, err := unix.Seek(h.fd, int64(in.Offset), io.SeekStart); err != nil {
			return err
		}
		return eachEntry(h.fd, func(e fuse.DirEntry) bool {
			switch e.Name {
			case ".":
				e.Ino = dir.id
			case "..":
				e.Ino = s.nodes[dir.id].parent
			default:
				if i, err := dir.folder.stat(dir.fd, e.Name); err == nil {
					e.Ino, e.Mode = i.id, i.kind()
					return add(e, dir.id, &i)
				}
			}
			return add(e, dir.id, nil)
		})
	})
}
