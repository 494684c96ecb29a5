package snapshot

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"sync"

	"github.com/ramify-vmm/ramify/dirtylog"
)

// A Pull is the rest of an import that was committed before its disks had arrived. Their layers are in the
// store from the start, with their pages marked absent and no checksum. It is safe for concurrent use.
type Pull struct {
	store  *Store
	path   string
	record pullRecord

	mu      sync.Mutex
	missing []PulledChunk // guarded by mu, as are the layers' marks
}

// A pullRecord is a stored format.
type pullRecord struct {
	Version uint32        `json:"version"`
	Source  string        `json:"source"`
	Layers  []pulledLayer `json:"layers"`
	Chunks  []PulledChunk `json:"chunks"`
}

type pulledLayer struct {
	ID     string `json:"id"`
	Region region `json:"region"`
}

// A PulledChunk is a part that a [Pull] brings.
type PulledChunk struct {
	// Place counts it among the parts of its export, from the manifest at zero.
	Place  int    `json:"place"`
	Digest string `json:"digest"`
	Bytes  int64  `json:"bytes"`
	Region region `json:"region"`
	// Page is the first of its window.
	Page int `json:"page"`
}

func (c PulledChunk) part() Part { return Part{Digest: c.Digest, Bytes: c.Bytes} }

func (r pullRecord) check() error {
	if slices.ContainsFunc(r.Layers, func(l pulledLayer) bool { return !validID(l.ID) }) || slices.ContainsFunc(r.Chunks, func(c PulledChunk) bool {
		return c.Place <= 0 || c.Page < 0 || c.Page >= maxPages || c.part().pages() <= 0 || c.part().pages() > maxWindowPages
	}) {
		return errMalformed
	}
	return checkVersion(r.Version)
}

// Source returns what was given to [Import.Defer].
func (p *Pull) Source() string { return p.record.Source }

// Missing returns the chunks that have yet to come, in their order.
func (p *Pull) Missing() []PulledChunk {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.missing)
}

// ChunkWith returns the chunk that has an absent page, unless it has come since.
func (p *Pull) ChunkWith(absent AbsentError) (PulledChunk, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.missing {
		if c.Page == windowAt(absent.Page).First && slices.Contains(p.record.Layers, pulledLayer{absent.Layer, c.Region}) {
			return c, true
		}
	}
	return PulledChunk{}, false
}

// IsNeeded reports false once the store has collected all of the pull's layers.
func (p *Pull) IsNeeded() bool {
	p.store.names.mu.Lock()
	defer p.store.names.mu.Unlock()
	return slices.ContainsFunc(p.record.Layers, func(l pulledLayer) bool {
		_, err := os.Stat(p.store.dir.path(layersDir, l.ID))
		return p.store.names.pinned[l.ID] > 0 || !errors.Is(err, fs.ErrNotExist)
	})
}

// findMissing reads the marks in the layers. What it cannot read counts as missing.
func (p *Pull) findMissing() {
	marks := map[region][]absentWindows{}
	for _, l := range p.record.Layers {
		var absent absentWindows
		if p.withLayer(l, func(f *layerFile) error { return absent.read(f.File) }) != nil {
			absent = absentWindows(bytes.Repeat([]byte{0xff}, absentBytes))
		}
		marks[l.Region] = append(marks[l.Region], absent)
	}
	for _, c := range p.record.Chunks {
		if slices.ContainsFunc(marks[c.Region], func(a absentWindows) bool { return a.has(c.Page) }) {
			p.missing = append(p.missing, c)
		}
	}
}

// withLayer opens a layer for writing, unless it has been collected.
func (p *Pull) withLayer(l pulledLayer, use func(*layerFile) error) error {
	path := p.store.dir.path(layersDir, l.ID)
	if err := os.Chmod(path, 0o600); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	f, err := parseLayerNamed(file, l.ID)
	if err != nil {
		return err
	}
	return errors.Join(use(f), f.Close())
}

// Add stores a chunk. It writes nothing unless all of data has matched the chunk's digest.
func (p *Pull) Add(c PulledChunk, data []byte) error {
	if digestOf(data) != c.Digest {
		return c.part().unsound(errChecksum)
	}
	for _, l := range p.record.Layers {
		if l.Region != c.Region {
			continue
		}
		if err := p.withLayer(l, func(f *layerFile) error { return p.fill(f, c, data) }); err != nil {
			return withRemedy(c.part().classify(err))
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.missing = slices.DeleteFunc(p.missing, func(other PulledChunk) bool { return other == c })
	return nil
}

// fill writes those pages of a chunk that are f's. They are synced before their mark is cleared, so a crash cannot leave zeros.
func (p *Pull) fill(f *layerFile, c PulledChunk, data []byte) error {
	window := windowAt(c.Page)
	if len(clip(f.index, window)) == 0 {
		return nil
	}
	pages, out := chunkReader{in: bufio.NewReaderSize(bytes.NewReader(data), 16*recordBytes), left: c.part().pages()}, batchWriter{file: f.File}
	if err := pages.start(c.Region); err != nil {
		return err
	}
	err := pages.each(window, func(page int, data []byte) error {
		if offset, other := f.locate(dirtylog.Run{First: page, Count: 1}); other == nil {
			return out.writeAt(data, offset)
		}
		return nil
	})
	if err == nil && pages.page != endOfChunk {
		err = errMalformed
	}
	if err := errors.Join(err, out.flush(), f.Sync()); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	var absent absentWindows
	if err := absent.read(f.File); err != nil {
		return err
	}
	absent.set(c.Page, false)
	return absent.write(f.File)
}

// Finish makes ordinary layers of those that are still needed, and forgets the pull. It fails if they lack a page.
func (p *Pull) Finish(ctx context.Context) error {
	for _, l := range p.record.Layers {
		err := p.withLayer(l, func(f *layerFile) error {
			sum, _, err := f.sum(ctx, func(int, []byte) error { return nil })
			if err != nil {
				return err
			}
			return errors.Join(writeSum(f.File, f.sumAt, sum), makeFinal(f.File))
		})
		if err != nil {
			return withRemedy(err)
		}
	}
	if err := p.store.Pulls.remove(p); err != nil {
		return err
	}
	for _, l := range p.record.Layers {
		if f, err := p.store.layers.open(ctx, l.ID, trustFile, nil); err == nil { // which saves the next load a second check
			_ = f.Close() // only read
		}
	}
	return nil
}
