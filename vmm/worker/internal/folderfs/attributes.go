package folderfs

import (
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const setID = unix.S_ISUID | unix.S_ISGID

// permissions returns the part of a guest's mode that may reach the host.
func permissions(mode uint32) uint32 { return mode & (unix.S_ISVTX | 0o777) }

// describe tells the guest a file's attributes. Its inode number is its node's id, since the folders are one file system there.
func (s *state) describe(i *info, out *fuse.Attr) {
	*out = fuse.Attr{
		Ino: i.id, Size: i.Size, Blocks: i.Blocks, Mode: uint32(i.Mode), Nlink: i.Nlink, Owner: s.owner, Blksize: 128 << 10,
		Atime: uint64(i.Atime.Sec), Mtime: uint64(i.Mtime.Sec), Ctime: uint64(i.Ctime.Sec),
		Atimensec: i.Atime.Nsec, Mtimensec: i.Mtime.Nsec, Ctimensec: i.Ctime.Nsec,
	}
	if n := s.nodes[i.id]; n != nil {
		n.size = i.Size
	}
}

func (s *state) describeRoot(out *fuse.AttrOut) fuse.Status {
	out.Attr = fuse.Attr{Ino: fuse.FUSE_ROOT_ID, Mode: unix.S_IFDIR | 0o500, Nlink: 2, Owner: s.owner}
	return fuse.OK
}

// GetAttr implements [fuse.RawFileSystem].
func (s *Server) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	if in.NodeId == fuse.FUSE_ROOT_ID {
		return s.describeRoot(out)
	}
	out.AttrValid = cacheSeconds
	status := s.with(in.NodeId, reading, func(f *file) error {
		s.describe(&f.info, &out.Attr)
		return nil
	})
	if status != fuse.Status(unix.ESTALE) || in.NodeId&dirBit == 0 {
		return status
	}
	// A directory that has been removed can still be described while it is open. One that has been moved
	// must stay stale, or the guest would go on trusting its name.
	for _, h := range s.handles {
		if h.node == in.NodeId && h.fd >= 0 {
			if i, err := h.folder.stat(h.fd, ""); err == nil && i.Nlink == 0 {
				s.describe(&i, &out.Attr)
				return fuse.OK
			}
		}
	}
	return status
}

// SetAttr implements [fuse.RawFileSystem]. A change of the root's owner sets that of all files, and any other has no effect.
func (s *Server) SetAttr(_ <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	if in.NodeId == fuse.FUSE_ROOT_ID {
		s.owner = in.Owner
		s.recordOwner()
		return s.describeRoot(out)
	}
	out.AttrValid = cacheSeconds
	return s.with(in.NodeId, changing, func(f *file) (err error) {
		if f.isDevice() {
			return unix.EPERM
		}
		if mode, ok := in.GetMode(); ok {
			err = f.chmod(mode)
		}
		if _, ok := in.GetSize(); ok && err == nil {
			err = s.truncate(f, in)
		}
		if in.Valid&(fuse.FATTR_ATIME|fuse.FATTR_MTIME) != 0 && err == nil {
			err = unix.UtimesNanoAt(f.fd, "", []unix.Timespec{
				newTime(in.Valid, fuse.FATTR_ATIME, fuse.FATTR_ATIME_NOW, in.Atime, in.Atimensec),
				newTime(in.Valid, fuse.FATTR_MTIME, fuse.FATTR_MTIME_NOW, in.Mtime, in.Mtimensec),
			}, unix.AT_EMPTY_PATH)
		}
		if err == nil {
			err = f.read(f.fd, "")
			s.describe(&f.info, &out.Attr)
		}
		return err
	})
}

func (i *info) isDevice() bool { return i.kind() == unix.S_IFCHR || i.kind() == unix.S_IFBLK }

// chmod leaves a directory the set-group-ID bit that it has, by which a team shares it.
func (f *file) chmod(mode uint32) error {
	kept := uint32(0)
	switch f.kind() {
	case unix.S_IFLNK:
		return unix.EOPNOTSUPP
	case unix.S_IFDIR:
		kept = uint32(f.Mode) & mode & unix.S_ISGID
	}
	if err := unix.Chmod(procPath(f.fd), permissions(mode)|kept); err != nil {
		return err
	}
	f.Mode = uint16(f.kind() | permissions(mode) | kept)
	return nil
}

func (s *state) truncate(f *file, in *fuse.SetAttrIn) error {
	// A file that is open for writing need not be writable by its mode.
	if id, ok := in.GetFh(); ok {
		if h, err := s.handle(id, changing); err == nil && h.node == f.id {
			return unix.Ftruncate(h.fd, int64(in.Size))
		}
	}
	fd, err := f.open(unix.O_WRONLY)
	if err != nil {
		return err
	}
	defer closeFD(fd)
	return unix.Ftruncate(fd, int64(in.Size))
}

func newTime(valid, given, now uint32, seconds uint64, nanoseconds uint32) unix.Timespec {
	switch {
	case valid&now != 0:
		return unix.Timespec{Nsec: unix.UTIME_NOW}
	case valid&given != 0:
		return unix.Timespec{Sec: int64(seconds), Nsec: int64(nanoseconds)}
	}
	return unix.Timespec{Nsec: unix.UTIME_OMIT}
}

// StatFs implements [fuse.RawFileSystem].
func (s *Server) StatFs(_ <-chan struct{}, in *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	if in.NodeId == fuse.FUSE_ROOT_ID {
		return fuse.OK
	}
	return s.with(in.NodeId, reading, func(f *file) error {
		var st syscall.Statfs_t
		err := syscall.Fstatfs(f.fd, &st)
		out.FromStatfsT(&st)
		return err
	})
}
