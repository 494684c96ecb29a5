// Package folderfs is the FUSE server behind a guest's host folders. The root of its file system holds one directory
// for each folder, which the guest's agent binds to its path.
//
// Every request is hostile. Three rules keep it inside its folder:
//
//   - A node is reached only by [state.locate], which follows no symbolic link, cannot leave the folder, and checks
//     that it has found the file that the node stands for.
//   - A name is one component, and is used only with a directory that was reached so.
//   - A file is opened only once it is known to be a regular file or a directory, through the file descriptor that says so.
//
// A node's id is a hash of the file's identity on the host, so every server gives a file the same one. The table of
// nodes is therefore only a cache of paths, which can be bounded, and of which a snapshot needs just a part.
package folderfs

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"log"
	"os"
	"slices"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/devices"
	"github.com/ramify-vmm/ramify/vmm/internal/folderrpc"
)

const (
	// cacheSeconds is how long a guest trusts a name and a file's attributes.
	cacheSeconds = 1

	opInit, opSyncFS = 26, 50

	inHeaderSize, outHeaderSize = 40, 16
	// These are in a request's header.
	threadOffset, extensionOffset = 32, 36
)

var le = binary.LittleEndian

// A Server is a [devices.FileServer]. It is not safe for concurrent use.
type Server struct {
	fuse.RawFileSystem // fails what is not implemented with ENOSYS, after which a guest does without

	// asRoot has new files given to the owner of their directory.
	asRoot   bool
	protocol *fuse.ProtocolServer
	reply    []byte
	stream   devices.FileStream // of the previous request
	state
}

// state is what a guest knows of its folders. [Server.Load] replaces all of it but the folders themselves.
type state struct {
	folders []*folder
	table
	handles    map[uint64]*handle
	lastHandle uint64
	// opened has the handles of each regular file that is open.
	opened map[uint64][]*handle
	// owner is whose every file appears to be.
	owner fuse.Owner
	// init is the guest's INIT request.
	init []byte
	retries
}

// New opens the folders, and returns them with their identities.
func New(granted []folderrpc.Folder) (*Server, []folderrpc.Folder, error) {
	s := &Server{RawFileSystem: fuse.NewDefaultRawFileSystem(), asRoot: os.Geteuid() == 0}
	granted = slices.Clone(granted)
	for i := range granted {
		f, err := openFolder(&granted[i])
		if err != nil {
			s.Close()
			return nil, nil, err
		}
		s.folders = append(s.folders, f)
	}
	s.protocol = fuse.NewProtocolServer(s, &fuse.MountOptions{
		MaxWrite: 1 << 20, MaxBackground: 64, ExtraCapabilities: fuse.CAP_ATOMIC_O_TRUNC | fuse.CAP_ASYNC_DIO,
		DisabledCapabilities: fuse.CAP_PASSTHROUGH, Logger: log.New(io.Discard, "", 0),
		PanicHandler: func(cause any) fuse.Status { panic(cause) }, // a fault here must not pass for an I/O error
	})
	s.reset()
	return s, granted, nil
}

// Dirs returns a path to each folder that no rename can change.
func (s *Server) Dirs() (readOnly, writable []string) {
	for _, f := range s.folders {
		if f.readOnly {
			readOnly = append(readOnly, procPath(f.fd))
		} else {
			writable = append(writable, procPath(f.fd))
		}
	}
	return readOnly, writable
}

// Close closes all files.
func (s *Server) Close() {
	s.reset()
	for _, f := range s.folders {
		closeFD(f.fd)
	}
}

func (s *Server) reset() {
	for _, h := range s.handles {
		closeFD(h.fd)
	}
	s.endRetries()
	s.state = state{folders: s.folders, table: newTable(s.folders), handles: map[uint64]*handle{}, opened: map[uint64][]*handle{}}
}

// Serve implements [devices.FileServer].
func (s *Server) Serve(request []byte, room int) (devices.FileReply, error) {
	if len(request) < inHeaderSize {
		return devices.FileReply{}, errors.New("a request has no header")
	}
	s.clock++
	s.thread = le.Uint32(request[threadOffset:])
	data := s.dispatch(request, room)
	if len(data) >= outHeaderSize && -le.Uint32(data[4:]) == uint32(unix.ESTALE) {
		s.beginRetry()
	}
	s.evict()
	reply := devices.FileReply{Data: data[:min(len(data), room)]}
	reply.Journal, reply.Compacted = s.takeJournal()
	// A file that has just been read or written twice in a row is likely to be again.
	stream, ok := devices.StreamOf(request)
	if h := s.handles[stream.Handle]; ok && stream == s.stream && h != nil && h.local && len(data) > outHeaderSize {
		reply.FD = h.fd
	}
	s.stream = stream
	return reply, nil
}

func (s *Server) dispatch(request []byte, room int) []byte {
	opcode := le.Uint32(request[4:])
	switch {
	case opcode == opSyncFS:
		return devices.FUSEReply(request, unix.Errno(fuse.ToStatus(s.syncFolders())))
	case !wellFormed(opcode, request):
		return devices.FUSEReply(request, unix.ENOSYS)
	case opcode == opInit:
		s.init = slices.Clone(request[:min(len(request), maxText)])
		s.record(record{kind: initRecord, text: string(s.init)})
	}
	s.reply = slices.Grow(s.reply[:0], room)[:room]
	n, status := s.protocol.HandleRequest([][]byte{request}, [][]byte{s.reply})
	if !status.Ok() {
		return devices.FUSEReply(request, unix.Errno(status))
	}
	return s.reply[:n]
}

// served has the opcodes that reach the library, each with the size of its fixed arguments and the number of its names.
var served = map[uint32]struct{ fixed, names int }{
	1: {0, 1}, 3: {16, 0}, 4: {88, 0}, 5: {0, 0}, // LOOKUP, GETATTR, SETATTR, READLINK
	6: {0, 2}, 8: {16, 1}, 9: {8, 1}, 10: {0, 1}, 11: {0, 1}, // SYMLINK, MKNOD, MKDIR, UNLINK, RMDIR
	12: {8, 2}, 45: {16, 2}, 13: {8, 1}, // RENAME, RENAME2, LINK
	14: {8, 0}, 15: {40, 0}, 16: {40, 0}, 17: {0, 0}, 18: {24, 0}, 20: {16, 0}, // OPEN, READ, WRITE, STATFS, RELEASE, FSYNC
	opInit: {16, 0}, 38: {0, 0}, // DESTROY
	27: {8, 0}, 28: {40, 0}, 44: {40, 0}, 29: {24, 0}, 30: {16, 0}, // OPENDIR, READDIR, READDIRPLUS, RELEASEDIR, FSYNCDIR
	35: {16, 1}, 51: {16, 1}, 43: {32, 0}, 46: {24, 0}, 47: {56, 0}, // CREATE, TMPFILE, FALLOCATE, LSEEK, COPY_FILE_RANGE
}

// wellFormed is needed because the library trusts its kernel, and panics on a name that is missing. No extension was negotiated.
func wellFormed(opcode uint32, request []byte) bool {
	shape, ok := served[opcode]
	if !ok || len(request) < inHeaderSize+shape.fixed || le.Uint16(request[extensionOffset:]) != 0 {
		return false
	}
	names := request[inHeaderSize+shape.fixed:]
	return shape.names == 0 || bytes.Count(names, []byte{0}) == shape.names && names[len(names)-1] == 0
}

// syncFolders serves the guest's sync(2).
func (s *Server) syncFolders() error {
	for _, f := range s.folders {
		if f.changed {
			if err := unix.Syncfs(f.fd); err != nil {
				return err
			}
			f.changed = false
		}
	}
	return nil
}
