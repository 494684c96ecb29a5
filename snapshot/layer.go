package snapshot

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/dirtylog"
)

// A layer is an immutable set of pages that snapshots share. Its contents never
// change, but its file does once: from RAM to the store.
type layer struct {
	id    string
	image bool // shared by unrelated machines, so never merged away
	pages int  // how many its index covers
	runs  int  // in how many runs
	holds atomic.Int32
	// untrustedBy is the table that got the file from a process which may still write it.
	untrustedBy atomic.Pointer[layerTable]

	storing chan struct{} // a lock that a context can give up on

	mu     sync.RWMutex
	file   *layerFile // guarded by mu
	copies []inode    // guarded by mu: other files that have been seen to hold it
}

// newLayer takes over f and returns a layer with one hold.
func newLayer(f *layerFile) *layer {
	l := &layer{id: f.id, image: f.image, runs: len(f.index), file: f, storing: make(chan struct{}, 1)}
	for _, s := range f.index {
		l.pages += s.Count
	}
	l.holds.Store(1)
	return l
}

// hold adds a hold, unless the last one is already gone.
func (l *layer) hold() bool {
	for n := l.holds.Load(); n > 0; n = l.holds.Load() {
		if l.holds.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}

func (l *layer) release() {
	if l.holds.Add(-1) == 0 {
		_ = l.use((*layerFile).Close) // nothing is written through it
	}
}

// use lends out the layer's present file.
func (l *layer) use(do func(*layerFile) error) error {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return do(l.file)
}

// borrow is use for work that lasts as long as a slow reader likes. It takes a
// file descriptor of its own, so that the layer can move meanwhile.
func (l *layer) borrow(do func(*layerFile) error) error {
	var own layerFile
	err := l.use(func(f *layerFile) (err error) {
		own = *f
		own.File, err = duplicate(f.File)
		return err
	})
	if err != nil {
		return err
	}
	defer own.Close()
	return do(&own)
}

// moveTo takes over f, another copy of the same layer. The caller has a hold.
func (l *layer) moveTo(f *layerFile) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if old, err := inodeOf(l.file.File); err == nil && !slices.Contains(l.copies, old) {
		l.copies = append(l.copies, old)
	}
	_ = l.file.Close() // nothing is written through it
	l.file = f
	l.untrustedBy.Store(nil)
}

// size returns the bytes that the layer takes, and whether they are in RAM.
func (l *layer) size() (bytes int64, inRAM bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.file.bytes, l.file.inRAM
}

// readAt fills p from a byte position in the guest's RAM or disk.
func (l *layer) readAt(p []byte, position int64) error {
	return l.use(func(f *layerFile) error {
		first, last := position/pageSize, (position+int64(len(p))-1)/pageSize
		r := dirtylog.Run{First: int(first), Count: int(last - first + 1)}
		offset, err := f.locate(r)
		if err = cmp.Or(err, f.checkPresent(r)); err == nil {
			_, err = f.ReadAt(p, offset+position%pageSize)
		}
		if err != nil {
			return fmt.Errorf("reading layer %s: %w", l.id, err)
		}
		return nil
	})
}

// locate returns the file offset of r, which must lie in one run of the index.
func (f *layerFile) locate(r dirtylog.Run) (int64, error) {
	rest := from(f.index, r.First)
	if len(rest) == 0 || rest[0].First > r.First || rest[0].End() < r.End() {
		return 0, fmt.Errorf("it lacks pages %d to %d", r.First, r.End()-1)
	}
	return f.start + (int64(rest[0].value-1)+int64(r.First-rest[0].First))*pageSize, nil
}

// walkRun is walk for the pages of r, which must lie in one run of the index.
func (l *layer) walkRun(ctx context.Context, r dirtylog.Run, visit func(first int, data []byte) error) error {
	return l.borrow(func(f *layerFile) error {
		offset, err := f.locate(r)
		if err != nil {
			return fmt.Errorf("reading layer %s: %w", l.id, err)
		}
		f.start, f.index = offset, []span[uint64]{{r, 1}}
		return f.walk(ctx, visit)
	})
}

var walkBuffers = sync.Pool{New: func() any { return new([hugeBytes]byte) }}

// walk calls visit, in order, with each stretch of pages that are not zero. A stretch ends with a huge page, so that
// a copy's cache can hold that in one piece. Holes in the file are only a shortcut: they read as zero like any other page.
func (f *layerFile) walk(ctx context.Context, visit func(first int, data []byte) error) error {
	buffer := walkBuffers.Get().(*[hugeBytes]byte)
	defer walkBuffers.Put(buffer)
	// Asking for the next data after each empty read bounds the time by what the
	// file holds, and not by what its index claims. Runs ascend in the file too.
	nextData, empty := int64(0), false
	for _, s := range f.index {
		start, err := f.locate(s.Run)
		if err := cmp.Or(err, f.checkPresent(s.Run)); err != nil {
			return err
		}
		for done := 0; done < s.Count; {
			if err := ctx.Err(); err != nil {
				return err
			}
			if at := start + int64(done)*pageSize; at > nextData && (empty || s.Count-done > bufferPages) {
				if next, err := unix.Seek(int(f.Fd()), at, unix.SEEK_DATA); err == nil {
					nextData = next
				}
			}
			if done = max(done, int((nextData-start)/pageSize)); done >= s.Count {
				break
			}
			pages := buffer[:min(s.Count-done, hugePages-(s.First+done)%hugePages)*pageSize]
			if _, err := f.ReadAt(pages, start+int64(done)*pageSize); errors.Is(err, io.EOF) {
				return errTruncated
			} else if err != nil {
				return err
			}
			empty = true
			if err := eachNonZero(s.First+done, pages, func(first int, data []byte) error {
				empty = false
				return visit(first, data)
			}); err != nil {
				return err
			}
			done += len(pages) / pageSize
		}
	}
	return nil
}

var zeroPage [pageSize]byte

func isZero(page []byte) bool { return bytes.Equal(page, zeroPage[:]) }

func eachNonZero(first int, data []byte, visit func(first int, data []byte) error) error {
	return eachStretch(first, data, func(_ int, page []byte) bool { return !isZero(page) }, visit)
}

// eachStretch calls visit with each longest stretch of pages that are wanted.
// It asks about each page once, since a running guest may change it.
func eachStretch(first int, data []byte, wanted func(number int, page []byte) bool, visit func(first int, data []byte) error) error {
	pages, start := len(data)/pageSize, 0
	for i := 0; i <= pages; i++ {
		if i < pages && wanted(first+i, data[i*pageSize:][:pageSize]) {
			continue
		}
		if i > start {
			if err := visit(first+start, data[start*pageSize:i*pageSize]); err != nil {
				return err
			}
		}
		start = i + 1
	}
	return nil
}

// idBytes is the length of the ids of layers and snapshots.
const idBytes = 32

// randomSuffix ends each random id, and tells it from a digest. Else a worker could
// name a layer of its own after an image or a layer that the store has yet to get.
const randomSuffix = "0000000000000000"

func newID() string {
	var id [idBytes - len(randomSuffix)/2]byte
	_, _ = rand.Read(id[:]) // documented never to fail
	return hex.EncodeToString(id[:]) + randomSuffix
}

func isRandomID(id string) bool { return strings.HasSuffix(id, randomSuffix) }

// validID reports whether id is well formed, and so safe as a file name.
func validID(id string) bool {
	raw, err := hex.DecodeString(id)
	return err == nil && len(raw) == idBytes && hex.EncodeToString(raw) == id
}

func duplicate(f *os.File) (*os.File, error) {
	fd, err := unix.FcntlInt(f.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("duplicating the file descriptor of %s: %w", f.Name(), err)
	}
	return os.NewFile(uintptr(fd), f.Name()), nil
}

// procPath names an open file, also one that has no name of its own.
func procPath(f *os.File) string { return fmt.Sprintf("/proc/self/fd/%d", f.Fd()) }
