package folderfs

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/vmm/internal/folderrpc"
)

const (
	// handleFID is AT_HANDLE_FID, with which Linux 6.5 and later have a handle for the files of more file systems.
	handleFID = 0x200
	// dirBit is set in the ids of directories.
	dirBit = 1
	// idBit keeps an id from being zero or the root's.
	idBit = 1 << 62
)

// A folder is a granted directory.
type folder struct {
	fd       int
	name     string
	readOnly bool
	id       uint64 // of its node
	changed  bool   // since the last sync

	// These go into the ids of its files.
	seed        uint64
	device      uint64
	handleFlags int
	// overlay says that a file's birth time changes with its first write.
	overlay bool
	local   bool

	// known spares most requests a system call for each file that they name.
	known [256]knownID
}

// A knownID is the id of a file that was born long enough ago, so that no later one can have its key.
type knownID struct {
	key fileKey
	id  uint64
}

type fileKey struct {
	device, inode, kind uint64
	birth               int64
}

// openFolder checks or sets the identity.
func openFolder(grant *folderrpc.Folder) (*folder, error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, grant.Dir, &unix.OpenHow{Flags: unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	switch {
	case errors.Is(err, unix.ENOENT):
		return nil, fmt.Errorf("the folder %s, for %s, is gone", grant.Dir, grant.Path)
	case errors.Is(err, unix.ELOOP), errors.Is(err, unix.ENOTDIR):
		return nil, fmt.Errorf("the folder %s, for %s, has been replaced", grant.Dir, grant.Path)
	case err != nil:
		return nil, fmt.Errorf("open the folder %s: %w", grant.Dir, err)
	}
	f := &folder{fd: fd, readOnly: grant.ReadOnly, handleFlags: handleFID}
	if err := f.identify(grant); err != nil {
		closeFD(fd)
		return nil, err
	}
	return f, nil
}

func (f *folder) identify(grant *folderrpc.Folder) error {
	var system unix.Statfs_t
	if _, _, err := unix.NameToHandleAt(f.fd, "", unix.AT_EMPTY_PATH|handleFID); errors.Is(err, unix.EINVAL) {
		f.handleFlags = 0
	}
	root, err := f.stat(f.fd, "")
	if err := errors.Join(err, unix.Fstatfs(f.fd, &system)); err != nil {
		return fmt.Errorf("read the folder %s: %w", grant.Dir, err)
	}
	// The number of the device is left out, since it may change when the host restarts.
	f.device, f.overlay = root.device(), system.Type == unix.OVERLAYFS_SUPER_MAGIC
	f.local = slices.Contains([]int64{unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.TMPFS_MAGIC}, system.Type)
	identity := fmt.Sprintf("%x-%x", f.idOf(f.fd, "", &root.Statx_t), f.birth(&root.Statx_t))
	if grant.Identity != "" && grant.Identity != identity {
		return fmt.Errorf("the folder %s, for %s, has been replaced by another of that name", grant.Dir, grant.Path)
	}
	grant.Identity = identity
	f.name = grant.Name()
	f.seed = xxhash.Sum64String(f.name)
	clear(f.known[:]) // they lack the seed
	f.id = f.idOf(f.fd, "", &root.Statx_t)
	return nil
}

// An info is a file's attributes, with its node's id.
type info struct {
	unix.Statx_t
	id uint64
}

func (i *info) kind() uint32   { return uint32(i.Mode) & unix.S_IFMT }
func (i *info) device() uint64 { return unix.Mkdev(i.Dev_major, i.Dev_minor) }

// read leaves the id as it is.
func (i *info) read(fd int, name string) error {
	return unix.Statx(fd, name, unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &i.Statx_t)
}

// stat describes a name in a directory, or with no name the file itself.
func (f *folder) stat(fd int, name string) (i info, err error) {
	if err := i.read(fd, name); err != nil {
		return i, err
	}
	key, known := fileKey{i.device(), i.Ino, uint64(i.kind()), f.birth(&i.Statx_t)}, &f.known[i.Ino%uint64(len(f.known))]
	if i.id = known.id; known.key != key {
		i.id = f.idOf(fd, name, &i.Statx_t)
		// A name may have gone to another file between the two calls.
		if name == "" && f.local && key.birth != 0 && time.Since(time.Unix(0, key.birth)) > settleTime {
			*known = knownID{key, i.id}
		}
	}
	return i, nil
}

// idOf tells a file from an earlier one with its inode number by the generation in its handle, or else by its birth.
func (f *folder) idOf(fd int, name string, st *unix.Statx_t) uint64 {
	kind := uint64(st.Mode & unix.S_IFMT)
	key := make([]byte, 0, 64)
	for _, word := range []uint64{f.seed, unix.Mkdev(st.Dev_major, st.Dev_minor) ^ f.device, st.Ino, kind} {
		key = le.AppendUint64(key, word)
	}
	if handle, _, err := unix.NameToHandleAt(fd, name, unix.AT_EMPTY_PATH|f.handleFlags); err == nil {
		key = append(key, handle.Bytes()...)
	} else {
		key = le.AppendUint64(key, uint64(f.birth(st)))
	}
	id := xxhash.Sum64(key)>>2&^dirBit | idBit
	if kind == unix.S_IFDIR {
		id |= dirBit
	}
	return id
}

func (f *folder) birth(st *unix.Statx_t) int64 {
	if f.overlay || st.Mask&unix.STATX_BTIME == 0 {
		return 0
	}
	return nanoseconds(st.Btime)
}

func nanoseconds(t unix.StatxTimestamp) int64 { return t.Sec*1e9 + int64(t.Nsec) }

// openBeneath opens a path below dir. With O_PATH, its last component may be a symbolic link.
func openBeneath(dir int, path string, flags int) (int, error) {
	return unix.Openat2(dir, path, &unix.OpenHow{
		Flags: uint64(flags | unix.O_NOFOLLOW | unix.O_CLOEXEC), Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
	})
}

// procPath names the very file that fd is for, whatever has become of its name.
func procPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// closeFD takes -1 too. A guest that wants to hear of a failed write calls fsync.
func closeFD(fd int) {
	if fd >= 0 {
		_ = unix.Close(fd)
	}
}
