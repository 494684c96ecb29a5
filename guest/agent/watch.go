package agent

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/guest/wire/filetree"
)

var operations = map[uint32]wire.Operation{
	unix.IN_CREATE: wire.Created, unix.IN_MOVED_TO: wire.Created, unix.IN_MODIFY: wire.Written,
	unix.IN_DELETE: wire.Removed, unix.IN_MOVED_FROM: wire.Renamed, unix.IN_ATTRIB: wire.ModeChanged,
}

// A watch follows a directory with inotify(7).
type watch struct {
	place
	wire.WatchOptions
	fd   int
	dirs map[int]string // by watch descriptor; relative to the place
	// replacement is the cookie of the last rename by which the agent has replaced a file.
	replacement uint32
	changes     []wire.Change
}

func (p places) WatchPlace(ctx context.Context, at wire.Place, o wire.WatchOptions, use func([]wire.Change) error) error {
	found, err := p.resolve(at)
	if err := cmp.Or(err, found.checkIsDir()); err != nil {
		return err
	}
	w := watch{place: found, WatchOptions: o, dirs: map[int]string{}, changes: []wire.Change{{Operation: wire.Watching}}}
	if w.fd, err = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK); err != nil {
		return os.NewSyscallError("inotify_init1", err)
	}
	events := os.NewFile(uintptr(w.fd), "inotify")
	defer events.Close()
	defer context.AfterFunc(ctx, func() { _ = events.SetReadDeadline(expired) })()
	buf := make([]byte, 16<<10)
	for err = w.add(".", false); err == nil; {
		var n int
		if err = use(w.changes); err == nil {
			n, err = events.Read(buf)
		}
		w.changes = w.changes[:0]
		for rest := buf[:max(n, 0)]; len(rest) > 0 && err == nil; {
			var event unix.InotifyEvent
			start, _ := binary.Decode(rest, binary.NativeEndian, &event) // the kernel gives whole events
			end := start + int(event.Len)
			err, rest = w.handle(event, unix.ByteSliceToString(rest[start:end])), rest[end:]
		}
	}
	return err
}

// add watches a directory. In one that is new, files may have been made before that, and are reported as created.
func (w *watch) add(dir string, isNew bool) error {
	mask := uint32(unix.IN_ONLYDIR | unix.IN_EXCL_UNLINK)
	for bit := range operations {
		mask |= bit
	}
	wd, err := unix.InotifyAddWatch(w.fd, path.Join(w.path, dir), mask)
	if dir != "." && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR)) {
		return nil
	} else if err != nil {
		return errors.New("watch " + dir + ": " + err.Error() + "; a large tree may need more of fs.inotify.max_user_watches")
	}
	if w.dirs[wd] = dir; !w.Recursive {
		return nil
	}
	inside, _ := os.ReadDir(path.Join(w.path, dir)) // it may have gone meanwhile
	for _, d := range inside {
		name := path.Join(dir, d.Name())
		if isNew {
			w.report(wire.Created, name)
		}
		if d.IsDir() {
			if err := w.add(name, isNew); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *watch) report(operation wire.Operation, name string) {
	change := wire.Change{Operation: operation, Name: name}
	if w.Entries && operation != wire.Removed && operation != wire.Renamed {
		change.Entry, _ = w.describe(path.Join(w.path, name)) // it may have gone meanwhile
	}
	w.changes = append(w.changes, change)
}

func (w *watch) handle(event unix.InotifyEvent, base string) error {
	dir, watched := w.dirs[int(event.Wd)]
	name, kind := path.Join(dir, base), event.Mask&^unix.IN_ISDIR
	switch {
	case kind == unix.IN_Q_OVERFLOW:
		return errors.New("files have changed faster than the watch was read, so it has missed some")
	case kind == unix.IN_IGNORED:
		delete(w.dirs, int(event.Wd))
	case !watched || base == "" || operations[kind] == wire.Watching:
	case strings.HasPrefix(base, filetree.TempPrefix):
		w.replacement = cmp.Or(event.Cookie, w.replacement)
	case kind == unix.IN_MOVED_TO && event.Cookie == w.replacement:
		w.report(wire.Written, name)
	default:
		if w.report(operations[kind], name); w.Recursive && kind != event.Mask {
			return w.follow(operations[kind], name)
		}
	}
	return nil
}

// follow keeps the watches in step with a directory that has come or gone.
func (w *watch) follow(operation wire.Operation, dir string) error {
	if operation == wire.Created {
		return w.add(dir, true)
	}
	maps.DeleteFunc(w.dirs, func(wd int, name string) bool {
		gone := operation == wire.Renamed && strings.HasPrefix(name+"/", dir+"/")
		if gone {
			_, _ = unix.InotifyRmWatch(w.fd, uint32(wd)) // it may have been removed meanwhile
		}
		return gone
	})
	return nil
}
