package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// A layerTable opens a store's layers, and gives all snapshots that use one the same copy.
type layerTable struct {
	dir    directory
	device uint64 // of its files
	names  *nameTable
	pulls  *Pulls

	mu      sync.Mutex
	held    map[string]*layer // guarded by mu; pruned as holds end
	stamps  map[string]stamp  // guarded by mu: layers whose checksum has been seen to match
	earlier *earlierChecks    // guarded by mu; nil unless checks are kept
}

// prune forgets the layers that nobody holds, and returns the others.
func (lt *layerTable) prune() []*layer {
	lt.mu.Lock()
	defer lt.mu.Unlock()
	for id, l := range lt.held {
		if l.holds.Load() == 0 {
			delete(lt.held, id)
			lt.names.files.mayBeUnused(id)
		}
	}
	return slices.Collect(maps.Values(lt.held))
}

// note takes in a layer that was built in this process, so that it is counted, and kept once it is stored.
func (lt *layerTable) note(l *layer) {
	lt.mu.Lock()
	defer lt.mu.Unlock()
	if lt.held[l.id] == nil {
		lt.held[l.id] = l
	}
}

// A stamp changes whenever a file is written, cut or replaced.
type stamp struct {
	Device, Inode           uint64
	Size, Modified, Changed int64
}

func stampOf(f *os.File) (stamp, error) {
	var s unix.Stat_t
	err := unix.Fstat(int(f.Fd()), &s)
	return stamp{s.Dev, s.Ino, s.Size, s.Mtim.Nano(), s.Ctim.Nano()}, err
}

// How far open takes a layer's data on trust.
type trust int

const (
	trustStamp   trust = iota // hash it unless it is as it was when last hashed
	trustNothing              // hash it
	trustFile                 // it was hashed while it was written, just now
)

// open opens a layer of the store. progress may be nil.
func (lt *layerTable) open(ctx context.Context, id string, how trust, progress func(bytes int)) (*layerFile, error) {
	pulling := lt.pulls.OfLayer(id) != nil // it has no checksum yet, and each of its chunks is checked as it comes
	file, err := os.Open(lt.dir.path(layersDir, id))
	if err != nil {
		return nil, err
	}
	f, err := parseLayerNamed(file, id)
	if err != nil || pulling {
		return f, err
	}
	now, err := stampOf(file)
	lt.mu.Lock()
	known := lt.stamps[id] == now
	earlier := err == nil && how == trustStamp && !known && lt.trustEarlier(id, now)
	lt.mu.Unlock()
	if earlier {
		return f, nil
	}
	if err == nil && (how == trustNothing || how == trustStamp && !known) {
		var summed bool
		_, summed, err = f.sum(ctx, func(_ int, data []byte) error {
			if progress != nil {
				progress(len(data))
			}
			return nil
		})
		if err == nil && !summed {
			err = errTruncated
		}
	}
	lt.mu.Lock()
	defer lt.mu.Unlock()
	// A check that was interrupted has shown nothing.
	if err == nil || ctx.Err() == nil {
		lt.forgetChecks(id)
	}
	if err != nil {
		_ = file.Close() // only read
		return nil, err
	}
	lt.stamps[id] = now
	return f, nil
}

// hold returns a hold on a sound layer of the store.
func (lt *layerTable) hold(ctx context.Context, id string) (*layer, error) {
	f, err := lt.open(ctx, id, trustStamp, nil)
	if err != nil {
		return nil, lt.names.damage(layersDir, id, err)
	}
	lt.mu.Lock()
	l := lt.held[id]
	shared := l != nil && l.hold()
	if !shared {
		l = newLayer(f)
		lt.held[id] = l
	}
	lt.mu.Unlock()
	if shared {
		l.moveTo(f) // the copy that was checked is the one to use
	}
	return l, nil
}

func (lt *layerTable) storeAll(ctx context.Context, s *Snapshot) error {
	if s.closed.Load() {
		return errClosed
	}
	for _, l := range s.layers {
		if err := lt.store(ctx, l); err != nil {
			return err
		}
	}
	// Also when nothing was written: whoever wrote them may have died before this.
	return syncDir(lt.dir.path(layersDir))
}

// store sees to it that the store has a sound copy of l, and moves l there.
func (lt *layerTable) store(ctx context.Context, l *layer) error {
	select {
	case l.storing <- struct{}{}:
		defer func() { <-l.storing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	f, err := lt.open(ctx, l.id, trustStamp, nil)
	if isDamage(err) {
		// If it is more than missing, l's own file may be the damaged one. The
		// copy then fails on its checksum or its length.
		if err = l.use(func(f *layerFile) error { return lt.write(ctx, f, errors.Is(err, fs.ErrNotExist)) }); err == nil {
			lt.names.files.add(layersDir, l.id)
			f, err = lt.open(ctx, l.id, trustFile, nil)
		}
	}
	if err != nil {
		return lt.names.damage(layersDir, l.id, err)
	}
	l.moveTo(f)
	return nil
}

func (lt *layerTable) write(ctx context.Context, f *layerFile, missing bool) error {
	if missing {
		if adopted, err := lt.adopt(ctx, f); adopted {
			return err
		}
	}
	return lt.dir.create(func(dst *os.File) (string, error) { return lt.dir.path(layersDir, f.id), f.pack(ctx, dst) })
}

// adopt gives a name to a layer that was built in a file from TempFile, which
// saves writing it twice. It declines a file that anyone can still write.
func (lt *layerTable) adopt(ctx context.Context, f *layerFile) (adopted bool, err error) {
	var stat unix.Stat_t
	if f.inRAM || f.sumAt == 0 || unix.Fstat(int(f.Fd()), &stat) != nil || stat.Nlink != 0 && !f.owned || lt.checkFixed(f) != nil {
		return false, nil
	}
	name := lt.dir.path(incomingDir, f.id)
	if unix.Linkat(unix.AT_FDCWD, procPath(f.File), unix.AT_FDCWD, name, unix.AT_SYMLINK_FOLLOW) != nil {
		return false, nil
	}
	dst, err := os.OpenFile(name, os.O_WRONLY, 0)
	if err != nil {
		return true, errors.Join(err, os.Remove(name))
	}
	sum, _, err := f.sum(ctx, func(int, []byte) error { return nil })
	if err == nil {
		err = writeSum(dst, f.sumAt, sum)
	}
	if err != nil {
		return true, errors.Join(err, dst.Close(), os.Remove(name))
	}
	return true, install(dst, lt.dir.path(layersDir, f.id))
}

func withRemedy(err error) error {
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return fmt.Errorf("%w; free some space there, for instance by removing snapshots", err)
	}
	return err
}
