package snapshot

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/ramify-vmm/ramify/dirtylog"
)

// An Import gathers the parts of an [Export] from another store, which it does not
// trust. The manifest comes first, and then the chunks in any order. Its snapshot and
// new layers get random ids, and it uses a page of the store's own only once that has
// been seen to be equal. So nothing that it takes can stand in for another snapshot's
// pages, now or later. It is not safe for concurrent use.
type Import struct {
	store  *Store
	parts  []Part
	places map[string]int // in parts, by digest
	have   []bool         // by place
	err    error          // of a part that could not be read, and may have left pages behind

	chunkMap
	plan    [regions][]span[target]
	unequal [regions][]span[bool] // planned for a local layer, which has other contents; unsorted
	fresh   []*importedLayer
	held    []*layer
	result  [regions][]span[*layer]
	pull    pullRecord // has no source unless chunks are deferred

	in         *bufio.Reader
	got, local []byte
}

// Import begins to take in the parts of an [Export].
func (st *Store) Import(parts []Part) (*Import, error) {
	if err := st.names.checkOpen(); err != nil {
		return nil, err
	}
	if err := checkParts(parts, maxChunks, func(p Part) bool {
		return p.pages() > 0 && p.pages() <= maxWindowPages && p.Bytes == chunkHeaderBytes+p.pages()*recordBytes
	}); err != nil {
		return nil, err
	}
	im := &Import{store: st, parts: slices.Clone(parts), places: map[string]int{}, have: make([]bool, len(parts))}
	for i, p := range parts {
		im.places[p.Digest] = i
	}
	return im, nil
}

// Missing returns the parts that have yet to come. Until the manifest has, those are all.
func (im *Import) Missing() (missing []Part) {
	for i, p := range im.parts {
		if !im.have[i] {
			missing = append(missing, p)
		}
	}
	return missing
}

// Add reads and verifies the part with this digest, and no more of r. After an
// error the Import can only be closed.
func (im *Import) Add(ctx context.Context, digest string, r io.Reader) error {
	if im.err == nil {
		im.err = withRemedy(im.add(ctx, digest, r))
	}
	return im.err
}

func (im *Import) add(ctx context.Context, digest string, r io.Reader) (err error) {
	i, listed := im.places[digest]
	if !listed {
		return errUnlisted
	}
	part, sum := im.parts[i], sha256.New()
	r = io.TeeReader(io.LimitReader(r, part.Bytes), sum)
	switch {
	case im.have[i]:
		_, err = io.Copy(io.Discard, r)
	case i == 0:
		return im.addManifest(ctx, r)
	case !im.have[0]:
		return part.unsound(errors.New("it comes before the manifest"))
	default:
		err = im.addChunk(ctx, im.chunks[i-1], part, r)
	}
	if err == nil && hex.EncodeToString(sum.Sum(nil)) != digest {
		err = errChecksum
	}
	im.have[i] = err == nil
	return part.classify(err)
}

func (im *Import) addManifest(ctx context.Context, r io.Reader) error {
	data, err := readManifestPart(im.parts[0], r)
	if err != nil {
		return err
	}
	if im.chunkMap, err = decodeChunkMap(data, im.parts[1:]); err != nil {
		return im.parts[0].unsound(err)
	}
	im.have[0] = true
	im.makePlan(ctx)
	for i, c := range im.chunks {
		if im.have[1+i], err = im.findChunk(ctx, c, im.parts[1+i]); err != nil {
			return err
		}
	}
	return cmp.Or(ctx.Err(), im.store.dir.checkSpace(im.Missing()), im.deferChunks())
}

// findChunk reports whether the local layers in the plan make up a chunk.
func (im *Import) findChunk(ctx context.Context, c chunk, want Part) (bool, error) {
	for _, e := range clip(im.plan[c.region], c.window) {
		if e.value.local == nil {
			return false, nil
		}
		c.extents = push(c.extents, e.Run, e.value.local)
	}
	key, err := c.key()
	if err != nil {
		return false, err
	}
	got, known := im.store.parts.get(key)
	if !known {
		if got, err = c.hash(ctx); err != nil {
			return false, ctx.Err() // the sender has a sound copy
		}
	}
	if got == want {
		im.store.parts.put(key, got)
	}
	return got == want, nil
}

func (im *Import) addChunk(ctx context.Context, c chunk, part Part, r io.Reader) error {
	if im.in == nil {
		im.in, im.got, im.local = bufio.NewReaderSize(nil, 64*recordBytes), make([]byte, bufferPages*pageSize), make([]byte, bufferPages*pageSize)
	}
	im.in.Reset(r)
	pages := chunkReader{in: im.in, left: part.pages()}
	if err := pages.start(c.region); err != nil {
		return err
	}
	for _, e := range clip(im.plan[c.region], c.window) {
		for first := e.First; first < e.End(); first += bufferPages {
			batch, err := dirtylog.Run{First: first, Count: min(bufferPages, e.End()-first)}, ctx.Err()
			if err == nil && e.value.local == nil {
				err = pages.each(batch, e.value.fresh.put)
			} else if err == nil {
				err = im.compare(&pages, batch, e.value)
			}
			if err != nil {
				return err
			}
		}
	}
	if pages.page != endOfChunk {
		return errMalformed
	}
	return nil
}

// compare stores a batch of pages unless the local layer has the same.
func (im *Import) compare(pages *chunkReader, batch dirtylog.Run, t target) error {
	got, local := im.got[:batch.Count*pageSize], im.local[:batch.Count*pageSize]
	clear(got)
	if err := pages.each(batch, func(page int, data []byte) error {
		copy(got[(page-batch.First)*pageSize:], data)
		return nil
	}); err != nil {
		return err
	}
	if t.local.readAt(local, int64(batch.First)*pageSize) == nil && bytes.Equal(got, local) {
		return nil
	}
	im.unequal[t.fresh.region] = push(im.unequal[t.fresh.region], batch, true)
	return eachNonZero(batch.First, got, t.fresh.put)
}

// Snapshot returns what has been imported, for [Store.Commit]. The caller closes
// it. It can be called once.
func (im *Import) Snapshot() (*Snapshot, error) {
	if missing := im.Missing(); im.err == nil && len(missing) > 0 {
		return nil, missing[0].unsound(errMissing)
	}
	if im.err != nil {
		return nil, im.err
	}
	im.err = errors.New("the import is complete")
	if err := im.sealLayers(); err != nil {
		return nil, withRemedy(err)
	}
	s := &Snapshot{
		info: im.Info, state: im.state,
		memory: &space{pages: int(im.Info.MemoryBytes / pageSize), extents: im.result[memoryRegion]},
		disk: &space{pages: int(im.Info.DiskBytes / pageSize), extents: combine(im.result[diskRegion], im.result[imageRegion],
			func(own, image *layer) *layer { return cmp.Or(own, image) })},
		modules: space{pages: int(im.Info.ModuleBytes / pageSize), extents: im.result[modulesRegion]},
	}
	if len(s.memory.extents) > manifestMappings {
		return nil, fmt.Errorf("%w: its memory has over %d extents", ErrUnsound, manifestMappings)
	}
	runs := 0
	for _, sp := range s.spaces() {
		for _, e := range sp.extents {
			if !slices.Contains(s.layers, e.value) && e.value.hold() {
				s.layers, runs = append(s.layers, e.value), runs+e.value.runs
			}
		}
	}
	if runs > maxRuns {
		return nil, errors.Join(fmt.Errorf("%w: its layers have over %d runs", ErrUnsound, maxRuns), s.Close())
	}
	if err := s.adoptForeign(newID()); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// sealLayers turns the plan into the result.
func (im *Import) sealLayers() error {
	var settled [regions][]span[target]
	for r := range regions {
		slices.SortFunc(im.unequal[r], byFirst)
		settled[r] = combine(im.plan[r], im.unequal[r], func(t target, unequal bool) target {
			if unequal {
				t.local = nil
			}
			return t
		})
		for _, e := range settled[r] {
			if e.value.local == nil {
				e.value.fresh.used = append(e.value.fresh.used, e.Run)
			}
		}
	}
	sealed := map[*importedLayer]*layer{}
	if err := im.storeDeferred(sealed); err != nil {
		return err
	}
	for _, d := range im.fresh {
		if len(d.used) > 0 && sealed[d] == nil {
			l, err := d.seal()
			if err != nil {
				return err
			}
			sealed[d], im.held = l, append(im.held, l)
		}
	}
	for r := range regions {
		for _, e := range settled[r] {
			im.result[r] = push(im.result[r], e.Run, cmp.Or(e.value.local, sealed[e.value.fresh]))
		}
	}
	return nil
}

func byFirst[T comparable](a, b span[T]) int { return cmp.Compare(a.First, b.First) }

// Close lets go of the parts. Those that no snapshot holds are gone. If it follows the
// commit, the store need not hash these chunks for an export or for a relative's import.
func (im *Import) Close() {
	for i, c := range im.chunks {
		if c.extents = clip(im.result[c.region], c.window); len(c.extents) > 0 {
			if key, err := c.key(); err == nil {
				im.store.parts.put(key, im.parts[1+i])
			}
		}
	}
	for _, d := range im.fresh {
		d.close()
	}
	for _, l := range im.held {
		l.release()
	}
	im.chunks, im.held = nil, nil
}
