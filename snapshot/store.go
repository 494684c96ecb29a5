package snapshot

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/snapshot/repair"
)

// The parts of a store.
const (
	formatFile   = "format"
	layersDir    = "layers"
	manifestsDir = "manifests"
	tagsDir      = "tags"
	imagesDir    = "images"
	incomingDir  = "incoming" // files being written or deleted; emptied by Open

	formatLine = "ramify store %d\n"
)

var storeDirs = []string{layersDir, manifestsDir, tagsDir, imagesDir, incomingDir}

// A Store keeps snapshots and images in a directory, for one process at a time.
// It is safe for concurrent use.
//
// Lock order: nameTable.writing, layer.storing, nameTable.mu, layerTable.mu, layer.mu, fileTable.mu.
type Store struct {
	Pulls *Pulls

	dir    directory
	lock   *os.File
	report *repair.Report
	names  *nameTable
	layers *layerTable
	parts  *partCache

	manifests sync.Mutex // held while a manifest is written; no other lock is taken meanwhile
}

// Open opens the store in dir, or makes one, and clears away what a crash left.
// Damage does not keep it from opening; see [Store.Warnings].
func Open(dir string) (*Store, error) {
	st := &Store{dir: directory(dir), report: &repair.Report{Root: filepath.Clean(dir)}}
	st.names = newNameTable(st.dir)
	st.Pulls = &Pulls{store: st}
	st.layers = &layerTable{dir: st.dir, names: st.names, pulls: st.Pulls, held: map[string]*layer{}, stamps: map[string]stamp{}}
	st.parts = &partCache{names: st.names, known: map[string]Part{}}
	if err := st.prepare(); err != nil {
		if st.lock != nil {
			_ = st.lock.Close() // a directory, only read
		}
		return nil, fmt.Errorf("opening the store in %s: %w", dir, err)
	}
	return st, nil
}

func (st *Store) prepare() (err error) {
	if err := os.MkdirAll(st.dir.path(), 0o700); err != nil {
		return err
	}
	if st.lock, err = os.Open(st.dir.path()); err != nil {
		return err
	}
	if err := unix.Flock(int(st.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return errors.New("another process is using it; stop that one or choose another directory")
	} else if err != nil {
		return err
	}
	existed, err := st.dir.checkFormat(st.report)
	if err != nil {
		return err
	}
	var format unix.Stat_t
	if err := unix.Stat(st.dir.path(formatFile), &format); err != nil {
		return err
	}
	st.layers.device = format.Dev
	if err := st.dir.checkDirs(st.report, existed); err != nil {
		return err
	}
	if err := errors.Join(st.lock.Sync(), syncDir(filepath.Dir(st.dir.path()))); err != nil && !errors.Is(err, fs.ErrPermission) {
		return err
	}
	if err := errors.Join(st.names.read(tagsDir), st.names.read(imagesDir)); err != nil {
		return err
	}
	for _, dir := range []string{manifestsDir, layersDir} {
		for _, id := range st.dir.files(dir) {
			st.names.files.add(dir, id)
		}
	}
	st.names.reportMissingLayers(st.report)
	st.Pulls.load(st.report)
	return nil
}

// Close unlocks the directory. Snapshots that are open stay usable.
func (st *Store) Close() error {
	if !st.names.close() {
		return nil
	}
	st.layers.saveChecks()
	return st.lock.Close()
}

// TempFile returns a file with no name on the store's file system.
func (st *Store) TempFile() (*os.File, error) {
	if err := st.names.checkOpen(); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(st.dir.path(incomingDir), os.O_RDWR|unix.O_TMPFILE, 0o600)
	if !errors.Is(err, unix.EOPNOTSUPP) {
		return f, err
	}
	if f, err = os.CreateTemp(st.dir.path(incomingDir), ""); err != nil {
		return nil, err
	}
	if err := os.Remove(f.Name()); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// Unstored returns how many bytes of layers exist only in RAM, over all open
// snapshots that came from [Store.Unmarshal].
func (st *Store) Unstored() int64 {
	return unstored(st.layers.prune())
}
