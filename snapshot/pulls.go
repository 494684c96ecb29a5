package snapshot

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"slices"
	"sync"

	"github.com/ramify-vmm/ramify/snapshot/repair"
)

// pullsDir has a record of each [Pull]. It is made when it is first needed.
const pullsDir = "pulls"

// Pulls lists a store's incomplete imports. It is safe for concurrent use.
type Pulls struct {
	store *Store

	mu  sync.Mutex
	all []*Pull // guarded by mu
}

// All returns the pulls that have not finished.
func (ps *Pulls) All() []*Pull {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return slices.Clone(ps.all)
}

// OfLayer returns the pull that fills one of these layers, or nil.
func (ps *Pulls) OfLayer(ids ...string) *Pull {
	for _, p := range ps.All() {
		if slices.ContainsFunc(p.record.Layers, func(l pulledLayer) bool { return slices.Contains(ids, l.ID) }) {
			return p
		}
	}
	return nil
}

// Of returns the pull that a snapshot waits for, or nil.
func (ps *Pulls) Of(s *Snapshot) *Pull { return ps.OfLayer(s.LayerIDs()...) }

// OfTag returns the pull that a tag's snapshot waits for, or nil.
func (ps *Pulls) OfTag(name string) *Pull {
	if e, _ := ps.store.names.find(tagsDir, name); e != nil {
		return ps.OfLayer(e.reaches...)
	}
	return nil
}

// load finds the pulls of an earlier process. The layers of one that is lost have no checksum, and so count as damaged.
func (ps *Pulls) load(report *repair.Report) {
	for _, id := range ps.store.dir.files(pullsDir) {
		p := &Pull{store: ps.store, path: ps.store.dir.path(pullsDir, id)}
		data, err := readSmall(p.path)
		if err == nil {
			err = cmp.Or(json.Unmarshal(data, &p.record), p.record.check())
		}
		_, newer := errors.AsType[versionError](err)
		switch _, unreadable := errors.AsType[*fs.PathError](err); {
		case newer || unreadable: // a later start may read it
			report.Warnf("%s cannot be read, so its pull does not go on: %v", p.path, err)
		case err != nil:
			report.SetAside(p.path, err)
		default:
			p.findMissing()
			ps.all = append(ps.all, p)
		}
	}
}

// add comes before the pull's layers are stored.
func (ps *Pulls) add(r pullRecord) error {
	dir := ps.store.dir
	p := &Pull{store: ps.store, path: dir.path(pullsDir, newID()), record: r, missing: slices.Clone(r.Chunks)}
	data, _ := json.Marshal(r) // plain data always encodes
	if err := os.Mkdir(dir.path(pullsDir), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := errors.Join(dir.createWith(p.path, data), syncDir(dir.path(pullsDir)), syncDir(dir.path())); err != nil {
		return err
	}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.all = append(ps.all, p)
	return nil
}

// remove needs no sync, since a pull that comes back after a crash only finishes again.
func (ps *Pulls) remove(p *Pull) error {
	if err := os.Remove(p.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.all = slices.DeleteFunc(ps.all, func(other *Pull) bool { return other == p })
	return nil
}
