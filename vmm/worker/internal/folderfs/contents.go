package folderfs

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// maxCopy bounds the time for which one COPY_FILE_RANGE keeps other requests waiting.
const maxCopy = 16 << 20

// withHandle calls do with a handle whose file is open.
func (s *state) withHandle(id uint64, change bool, do func(*handle) error) fuse.Status {
	h, err := s.handle(id, change)
	if err == nil {
		err = do(h)
	}
	return fuse.ToStatus(err)
}

// Read implements [fuse.RawFileSystem]. The guest takes a short read for the end of the file.
func (s *Server) Read(_ <-chan struct{}, in *fuse.ReadIn, buffer []byte) (fuse.ReadResult, fuse.Status) {
	total := 0
	status := s.withHandle(in.Fh, reading, func(h *handle) error {
		for total < len(buffer) {
			n, err := unix.Pread(h.fd, buffer[total:], int64(in.Offset)+int64(total))
			if n <= 0 {
				return err
			}
			total += n
		}
		return nil
	})
	if !status.Ok() {
		return nil, status
	}
	return fuse.ReadResultData(buffer[:total]), status
}

// Writev implements [fuse.RawFileSystem].
func (s *Server) Writev(_ <-chan struct{}, in *fuse.WriteIn, data [][]byte) (written uint32, _ fuse.Status) {
	// The guest's idea of the end may be behind what the host has appended.
	flags := 0
	if in.Flags&unix.O_APPEND != 0 && in.WriteFlags&fuse.WRITE_CACHE == 0 {
		flags = unix.RWF_APPEND
	}
	status := s.withHandle(in.Fh, changing, func(h *handle) error {
		count, err := unix.Pwritev2(h.fd, data, int64(in.Offset), flags)
		written = uint32(max(count, 0))
		if n := s.nodes[h.node]; n != nil && err == nil {
			n.size = max(n.size, in.Offset+uint64(written))
		}
		return err
	})
	return written, status
}

// Fsync implements [fuse.RawFileSystem].
func (s *Server) Fsync(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	const dataOnly = 1
	return s.withHandle(in.Fh, reading, func(h *handle) error {
		if in.FsyncFlags&dataOnly != 0 {
			return unix.Fdatasync(h.fd)
		}
		return unix.Fsync(h.fd)
	})
}

// FsyncDir implements [fuse.RawFileSystem].
func (s *Server) FsyncDir(cancel <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return s.Fsync(cancel, in)
}

// Fallocate implements [fuse.RawFileSystem].
func (s *Server) Fallocate(_ <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	return s.withHandle(in.Fh, changing, func(h *handle) error { return unix.Fallocate(h.fd, in.Mode, int64(in.Offset), int64(in.Length)) })
}

// Lseek implements [fuse.RawFileSystem].
func (s *Server) Lseek(_ <-chan struct{}, in *fuse.LseekIn, out *fuse.LseekOut) fuse.Status {
	return s.withHandle(in.Fh, reading, func(h *handle) error {
		offset, err := unix.Seek(h.fd, int64(in.Offset), int(in.Whence))
		out.Offset = uint64(offset)
		return err
	})
}

// CopyFileRange implements [fuse.RawFileSystem].
func (s *Server) CopyFileRange(_ <-chan struct{}, in *fuse.CopyFileRangeIn) (copied uint32, _ fuse.Status) {
	status := s.withHandle(in.FhOut, changing, func(to *handle) error {
		from, err := s.handle(in.FhIn, reading)
		if err != nil {
			return err
		}
		n, err := unix.CopyFileRange(from.fd, new(int64(in.OffIn)), to.fd, new(int64(in.OffOut)), int(min(in.Len, maxCopy)), 0)
		copied = uint32(max(n, 0))
		return err
	})
	return copied, status
}
