package folderfs

import (
	"errors"
	"slices"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const (
	// maxHandles bounds the files and directories that a guest has open.
	maxHandles = 8192
	// settleTime is more than a tick of the clock that stamps files. Two writes within one leave the same change time.
	settleTime = 50 * time.Millisecond
)

// A handle is a file or a directory that the guest has open.
type handle struct {
	node   uint64
	access int // as the guest asked
	folder *folder
	fd     int  // -1 if the file could not be opened again
	local  bool // a write to it waits for no network and no other program
}

// open is the one way from a node to a file descriptor that can read or write.
func (f *file) open(flags int) (int, error) {
	if f.kind() != unix.S_IFREG && f.kind() != unix.S_IFDIR {
		return -1, unix.EPERM
	}
	if flags != unix.O_RDONLY && f.kind() == unix.S_IFREG && f.Mode&setID != 0 {
		if err := f.chmod(uint32(f.Mode)); err != nil {
			return -1, err
		}
	}
	return unix.Open(procPath(f.fd), flags|unix.O_CLOEXEC, 0)
}

func (s *state) addHandle(f *file, fd, access int) uint64 {
	h := &handle{node: f.id, access: access}
	s.attach(h, f, fd)
	for s.lastHandle++; s.handles[s.lastHandle] != nil; {
		s.lastHandle++
	}
	s.handles[s.lastHandle] = h
	if n := s.nodes[f.id]; n != nil {
		s.keep(n)
	}
	s.recordHandle(s.lastHandle, h)
	return s.lastHandle
}

func (s *state) attach(h *handle, f *file, fd int) {
	h.local = f.folder.local && f.device() == f.folder.device
	if h.fd, h.folder = fd, f.folder; f.kind() == unix.S_IFREG {
		s.opened[h.node] = append(s.opened[h.node], h)
	}
}

// reopen gives a handle from a journal its file. In a folder that is now read-only, it can only read.
func (s *state) reopen(h *handle) {
	f, err := s.locate(h.node, reading)
	if err != nil {
		return
	}
	defer f.close()
	access := h.access
	if f.folder.readOnly {
		access = unix.O_RDONLY
	}
	fd, err := f.open(access)
	// A file can be created open for writing with a mode that forbids that, as git does.
	if mode := uint32(f.Mode); errors.Is(err, unix.EACCES) && !f.folder.readOnly && f.chmod(mode|0o600) == nil {
		fd, err = f.open(access)
		_ = f.chmod(mode) // it has just worked
	}
	if err == nil {
		s.attach(h, &f, fd)
	}
}

func (s *state) handle(id uint64, change bool) (*handle, error) {
	h := s.handles[id]
	switch {
	case h == nil || h.fd < 0:
		return nil, unix.ESTALE
	case change:
		return h, h.folder.change()
	}
	return h, nil
}

// Open implements [fuse.RawFileSystem]. What the host wrote before the call is seen after it.
func (s *Server) Open(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	if len(s.handles) >= maxHandles {
		return fuse.Status(unix.ENFILE)
	}
	flags, retry := int(in.Flags)&(unix.O_ACCMODE|unix.O_TRUNC), s.isRetry()
	defer s.endRetry()
	return s.with(in.NodeId, flags != unix.O_RDONLY, func(f *file) error {
		n := s.nodes[f.id]
		known := n != nil && f.kind() == unix.S_IFREG && flags&unix.O_TRUNC == 0
		// A size that the guest has wrong would cut its reads short, and FUSE has no other way to say so.
		if known && n.size != f.Size && !retry {
			return unix.ESTALE
		}
		fd, err := f.open(flags)
		if err != nil {
			return err
		}
		out.Fh, out.OpenFlags = s.addHandle(f, fd, flags&unix.O_ACCMODE), fuse.FOPEN_NOFLUSH
		changed := nanoseconds(f.Ctime)
		if known && n.cached == changed {
			out.OpenFlags |= fuse.FOPEN_KEEP_CACHE
		} else if n != nil {
			if n.cached = 0; time.Since(time.Unix(0, changed)) > settleTime {
				n.cached = changed
			}
		}
		return nil
	})
}

// OpenDir implements [fuse.RawFileSystem].
func (s *Server) OpenDir(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	return s.Open(cancel, in, out)
}

// Create implements [fuse.RawFileSystem].
func (s *Server) Create(_ <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	status := s.in(in.NodeId, name, changing, func(dir *file) error { return s.create(dir, name, unix.O_CREAT|unix.O_EXCL, in, out) })
	if status == fuse.Status(unix.EEXIST) && in.Flags&unix.O_EXCL == 0 {
		return fuse.Status(unix.ESTALE) // the name has just appeared, and may be anything
	}
	return status
}

// Tmpfile implements [fuse.RawFileSystem].
func (s *Server) Tmpfile(_ <-chan struct{}, in *fuse.CreateIn, out *fuse.CreateOut) fuse.Status {
	return s.with(in.NodeId, changing, func(dir *file) error { return s.create(dir, ".", unix.O_TMPFILE, in, out) })
}

func (s *Server) create(dir *file, name string, flags int, in *fuse.CreateIn, out *fuse.CreateOut) error {
	if len(s.handles) >= maxHandles {
		return unix.ENFILE
	}
	access := int(in.Flags) & unix.O_ACCMODE
	fd, err := unix.Openat(dir.fd, name, flags|access|unix.O_CLOEXEC, permissions(in.Mode))
	if err != nil {
		return err
	}
	s.inheritOwner(dir, fd, "")
	f := file{fd: fd, folder: dir.folder}
	if f.info, err = dir.folder.stat(fd, ""); err != nil {
		f.close()
		return err
	}
	s.enter(dir.id, name, &f.info, &out.EntryOut)
	out.Fh, out.OpenFlags = s.addHandle(&f, fd, access), fuse.FOPEN_NOFLUSH
	return nil
}

// Release implements [fuse.RawFileSystem].
func (s *Server) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	h := s.handles[in.Fh]
	if h == nil {
		return
	}
	closeFD(h.fd)
	delete(s.handles, in.Fh)
	if s.opened[h.node] = slices.DeleteFunc(s.opened[h.node], func(other *handle) bool { return other == h }); len(s.opened[h.node]) == 0 {
		delete(s.opened, h.node)
	}
	s.record(record{kind: closeRecord, a: in.Fh})
}

// ReleaseDir implements [fuse.RawFileSystem].
func (s *Server) ReleaseDir(in *fuse.ReleaseIn) { s.Release(nil, in) }
