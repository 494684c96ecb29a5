package folderfs

import (
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// A file is a node's file, for the time of one request.
type file struct {
	info
	fd       int // may have O_PATH
	borrowed bool
	folder   *folder
}

func (f *file) close() {
	if !f.borrowed {
		closeFD(f.fd)
	}
}

// What a request means to do with a node.
const reading, changing = false, true

// locate finds a node's file. On ESTALE, the guest's kernel looks the whole path up again and repeats its call.
func (s *state) locate(id uint64, change bool) (f file, err error) {
	// An open file may have no name. This does not go for a directory, which may have been moved out of its folder.
	if open := s.opened[id]; open != nil {
		f = file{fd: open[0].fd, borrowed: true, folder: open[0].folder}
		f.id, err = id, f.read(f.fd, "")
	} else if f, err = s.follow(id); errors.Is(err, unix.ESTALE) {
		f, err = s.foundInRetry(id)
	}
	if err == nil && change {
		if err = f.folder.change(); err != nil {
			f.close()
		}
	}
	return f, err
}

func (f *folder) change() error {
	if f.readOnly {
		return unix.EROFS
	}
	f.changed = true
	return nil
}

func (s *state) follow(id uint64) (f file, err error) {
	var path string
	if f.folder, path = s.path(s.nodes[id]); f.folder == nil && id&dirBit != 0 && id&idBit != 0 && s.search(id) {
		f.folder, path = s.path(s.nodes[id])
	}
	if f.folder == nil {
		return f, unix.ESTALE
	}
	if f.fd, f.borrowed = f.folder.fd, path == "."; !f.borrowed {
		f.fd, err = openBeneath(f.folder.fd, path, unix.O_PATH)
	}
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.EXDEV) {
		return f, unix.ESTALE
	} else if err != nil {
		return f, err
	}
	if f.info, err = f.folder.stat(f.fd, ""); err == nil && f.id != id {
		err = unix.ESTALE
	}
	if err != nil {
		f.close()
	}
	return f, err
}

// with calls do with a node's file.
func (s *state) with(id uint64, change bool, do func(*file) error) fuse.Status {
	f, err := s.locate(id, change)
	if err == nil {
		defer f.close()
		err = do(&f)
	}
	return fuse.ToStatus(err)
}

// in calls do with the directory that a name is to be used in.
func (s *state) in(id uint64, name string, change bool, do func(dir *file) error) fuse.Status {
	if !validName(name) {
		return fuse.EINVAL
	}
	return s.with(id, change, do)
}

// search walks the folders for a directory that has left the table, since a process that stands in it has no path to
// look up. It notes a failure as a node without a parent, and does not search for that again.
func (s *state) search(id uint64) bool {
	if n := s.nodes[id]; n != nil && n.parent == 0 {
		return false
	}
	for _, f := range s.folders {
		if s.searchBelow(f, f.fd, ".", f.id, id, 0) {
			return true
		}
	}
	s.nodes[id] = &node{id: id, used: s.clock}
	delete(s.recorded, id)
	return false
}

func (s *state) searchBelow(f *folder, parent int, name string, dir, wanted uint64, length int) (found bool) {
	fd, err := openBeneath(parent, name, unix.O_DIRECTORY)
	if err != nil {
		return false
	}
	defer closeFD(fd)
	_ = eachEntry(fd, func(e fuse.DirEntry) bool { // what cannot be read is not found
		if e.Mode != unix.S_IFDIR && e.Mode != 0 || !validName(e.Name) || length+len(e.Name) >= unix.PathMax {
			return true
		}
		i, err := f.stat(fd, e.Name)
		if found = err == nil && (i.id == wanted || s.searchBelow(f, fd, e.Name, i.id, wanted, length+len(e.Name)+1)); found {
			s.learn(dir, e.Name, &i)
		}
		return !found
	})
	return found
}

// eachEntry reads a directory from its offset, until its end or until visit returns false.
func eachEntry(fd int, visit func(fuse.DirEntry) (more bool)) error {
	buffer := make([]byte, 2048) // for a few more entries than fit in one reply
	for {
		n, err := unix.Getdents(fd, buffer)
		if n <= 0 {
			return err
		}
		for rest := buffer[:n]; len(rest) > 0; {
			var e fuse.DirEntry
			if rest = rest[e.Parse(rest):]; !visit(e) {
				return nil
			}
		}
	}
}
