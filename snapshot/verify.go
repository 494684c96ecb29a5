package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
)

var errMissing = errors.New("it is missing")

// isDamage tells a fault in a file from a failure to read it just now.
func isDamage(err error) bool {
	kinds := []error{fs.ErrNotExist, errMissing, errNotLayer, errWrongLayer, errTruncated, errChecksum, errMalformed}
	return errors.As(err, new(*AbsentError)) || slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
}

// damage explains why the manifest or layer with this id cannot be used.
func (nt *nameTable) damage(dir, id string, err error) error {
	return describe(&DamageError{File: path.Join(dir, id), Err: err, Tags: nt.reaching(tagsDir, id), Images: nt.reaching(imagesDir, id)})
}

// describe returns d if its cause really is damage, and a plain error if not.
func describe(d *DamageError) error {
	if !isDamage(d.Err) {
		return fmt.Errorf("%s: %w", d.File, d.Err)
	}
	if errors.Is(d.Err, fs.ErrNotExist) {
		d.Err = errMissing
	}
	return d
}

// Verify reads all that the tags reach and checks every checksum. With no tag
// it checks the whole store. It returns one entry for each damaged file.
// progress, which may be nil, is told how many bytes have been read.
func (st *Store) Verify(ctx context.Context, progress func(done, total int64), tags ...string) ([]*DamageError, error) {
	names := map[string][]string{tagsDir: tags}
	if len(tags) == 0 {
		_, names[tagsDir] = st.names.entries(tagsDir)
		_, names[imagesDir] = st.names.entries(imagesDir)
	}
	var found []*DamageError
	note := func(err error) {
		var damage *DamageError
		if !errors.As(err, &damage) {
			return
		}
		if !slices.ContainsFunc(found, func(d *DamageError) bool { return d.File == damage.File }) {
			found = append(found, damage)
		}
	}
	var layers []string
	for _, dir := range []string{tagsDir, imagesDir} {
		for _, name := range names[dir] {
			e, unpin, err := st.names.reread(dir, name)
			if errors.Is(err, ErrNotFound) && len(tags) == 0 {
				continue // removed meanwhile
			} else if err != nil {
				return nil, err
			}
			defer unpin()
			var damage *DamageError
			switch {
			case errors.As(e.err, &damage) && path.Dir(damage.File) == manifestsDir:
				note(st.names.damage(manifestsDir, e.Target, damage.Err))
			case damage != nil:
				note(damage)
			case e.err != nil:
				return nil, e.err
			case dir == tagsDir:
				layers = append(layers, e.reaches[1:]...)
			default:
				layers = append(layers, e.Target)
			}
		}
	}
	slices.Sort(layers)
	layers = slices.Compact(layers)

	var done, total int64
	for _, id := range layers {
		total += spaceTaken(st.dir.path(layersDir, id))
	}
	for _, id := range layers {
		f, err := st.layers.open(ctx, id, trustNothing, func(bytes int) {
			if done += int64(bytes); progress != nil {
				progress(min(done, total), total)
			}
		})
		switch {
		case err == nil:
			_ = f.Close() // only read
		case isDamage(err):
			note(st.names.damage(layersDir, id, err))
		default:
			return nil, st.names.damage(layersDir, id, err)
		}
	}
	return found, nil
}

// reread is resolve with the name's files read again, so that it sees both new
// damage and a file that has been put back.
func (nt *nameTable) reread(dir, name string) (e *entry, unpin func(), err error) {
	nt.writing.Lock()
	defer nt.writing.Unlock()
	old, err := nt.find(dir, name)
	if err != nil {
		return nil, nil, err
	}
	fresh := nt.readEntry(dir, name)
	if old == nil || fresh == nil || fresh.err == nil {
		nt.setEntry(dir, name, nt.protect(dir, fresh))
	}
	if _, unpin, err = nt.resolve(dir, name); err != nil {
		return nil, nil, err
	}
	return fresh, unpin, nil
}
