package snapshot

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Collect deletes the manifests and layers that no tag, image or open snapshot
// of this store reaches, and returns the space that they took. While a tag
// cannot be read it deletes nothing, since that tag might reach anything.
func (st *Store) Collect() (freed int64, err error) {
	garbage, err := st.setAside()
	for _, path := range garbage {
		freed += spaceTaken(path)
		err = errors.Join(err, os.Remove(path))
	}
	if err != nil {
		return freed, fmt.Errorf("collecting unused layers: %w", err)
	}
	return freed, nil
}

// setAside moves the garbage out of the way, so that the slow part, freeing its
// blocks, holds no lock.
func (st *Store) setAside() (garbage []string, err error) {
	st.naming.Lock()
	defer st.naming.Unlock()
	// A name must be gone for good before what it reached goes.
	if st.unsynced {
		if err := errors.Join(syncDir(st.path(tagsDir)), syncDir(st.path(imagesDir))); err != nil {
			return nil, err
		}
		st.unsynced = false
	}
	users := st.users()

	st.mu.Lock()
	defer st.mu.Unlock()
	if st.closed {
		return nil, errStoreClosed
	}
	st.prune()
	for _, entries := range st.names {
		for _, e := range entries {
			if e.err != nil {
				return nil, nil
			}
		}
	}
	for _, dir := range []string{manifestsDir, layersDir} {
		files, err := os.ReadDir(st.path(dir))
		if err != nil {
			return garbage, err
		}
		for _, f := range files {
			id := f.Name()
			if !validID(id) || users[id] > 0 || st.pinned[id] > 0 || st.open[id] != nil {
				continue
			}
			aside := st.path(incomingDir, newID())
			if err := os.Rename(st.path(dir, id), aside); err != nil {
				return garbage, err
			}
			delete(st.stamps, id)
			delete(st.parts, id)
			garbage = append(garbage, aside)
		}
	}
	return garbage, nil
}

// users counts, for each manifest and layer, the names that reach it.
func (st *Store) users() map[string]int {
	st.mu.Lock()
	defer st.mu.Unlock()
	users := map[string]int{}
	for _, entries := range st.names {
		for _, e := range entries {
			for _, id := range e.reaches {
				users[id]++
			}
		}
	}
	return users
}

// spaceTaken returns the bytes allocated to a file, or zero if there is none.
func spaceTaken(path string) int64 {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return 0
	}
	return stat.Blocks * 512
}
