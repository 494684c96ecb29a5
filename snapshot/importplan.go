package snapshot

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/ramify-vmm/ramify/dirtylog"
)

// maxRelatives is how many of a family's local layers an import may share.
const maxRelatives = 4

// A target is where an import puts some pages: in a local layer that should have
// them already, or else in a new one.
type target struct {
	fresh *importedLayer
	local *layer
}

// A planBudget is what sharing may still add to a snapshot, within a manifest's limits.
type planBudget struct{ layers, pages, runs, mappings int }

// makePlan gives each page a target. Only layers of the page's own family are shared,
// though others may have equal pages: a worker gets whole layers, and must not get
// those of an unrelated snapshot.
func (im *Import) makePlan(ctx context.Context) {
	var windows [regions][]span[bool]
	for _, c := range im.chunks {
		windows[c.region] = push(windows[c.region], c.window, true)
	}
	mapped := make([][]span[bool], len(im.Layers))
	for _, list := range im.extents {
		for _, e := range list {
			mapped[e.value-1] = push(mapped[e.value-1], e.Run, true)
		}
	}
	budget := planBudget{
		layers: manifestLayers - len(im.Layers), runs: maxRuns / 2, mappings: manifestMappings - len(im.extents[0]),
		pages: (maxWeight - 1) * im.Info.pages(),
	}
	im.extents = [3][]span[uint64]{}
	stored := slices.DeleteFunc(im.store.dir.files(layersDir), func(id string) bool { return im.store.Pulls.OfLayer(id) != nil })
	for i, id := range im.Layers {
		d := &importedLayer{store: im.store, family: id[:familyDigits], region: regionOf(id)}
		// Pages in no chunk's window are zero, whatever a local layer has there.
		plan := combine(mapped[i], windows[d.region], func(mapped, sent bool) (t target) {
			if mapped && sent {
				t.fresh = d
			}
			return t
		})
		d.places = layerFile{start: pageSize, index: sideBySide(plan)}
		for _, relative := range im.store.dir.family(stored, d.family) {
			plan = im.share(ctx, plan, relative, &budget)
		}
		im.fresh, im.plan[d.region] = append(im.fresh, d), append(im.plan[d.region], plan...)
	}
	for _, plan := range im.plan {
		slices.SortFunc(plan, byFirst)
	}
}

// family picks a family's largest layers from the ids of those that are stored.
func (d directory) family(stored []string, family string) (ids []string) {
	sizes := map[string]int64{}
	for _, id := range stored {
		if strings.HasPrefix(id, family) {
			ids, sizes[id] = append(ids, id), spaceTaken(d.path(layersDir, id))
		}
	}
	slices.SortStableFunc(ids, func(a, b string) int { return cmp.Compare(sizes[b], sizes[a]) })
	return ids[:min(len(ids), maxRelatives)]
}

// share gives a stored layer the pages of one family's plan that it has and no other has yet.
func (im *Import) share(ctx context.Context, plan []span[target], id string, budget *planBudget) []span[target] {
	open := slices.IndexFunc(plan, func(e span[target]) bool { return e.value.local == nil })
	if open < 0 {
		return plan
	}
	l, err := im.store.layers.hold(ctx, id)
	if err != nil {
		return plan // the sender has a sound copy
	}
	var shared []span[target]
	useful, in := false, plan[open].value.fresh.region
	_ = l.use(func(f *layerFile) error {
		shared = combine(plan, f.index, func(t target, place uint64) target {
			if t.fresh != nil && t.local == nil && place != 0 {
				t.local, useful = l, true
			}
			return t
		})
		return nil
	})
	left := planBudget{budget.layers - 1, budget.pages - l.pages, budget.runs - l.runs, budget.mappings}
	if in == memoryRegion {
		left.mappings -= len(shared) - len(plan)
	}
	if !useful || l.image != in.isImage() || min(left.layers, left.pages, left.runs, left.mappings) < 0 {
		l.release()
		return plan
	}
	*budget, im.held = left, append(im.held, l)
	return shared
}

// An importedLayer is a layer being written. Each of its family's pages has a place
// from the start, so chunks can come in any order. Places that stay unused are holes.
type importedLayer struct {
	store  *Store
	family string
	region region
	places layerFile      // only the index, and where the data starts
	used   []dirtylog.Run // in order; set just before seal
	out    batchWriter    // its file is nil until a page needs it
}

func (d *importedLayer) create() (err error) {
	if d.out.file == nil {
		d.out.file, err = d.store.TempFile()
	}
	return err
}

func (d *importedLayer) put(first int, data []byte) error {
	offset, err := d.places.locate(dirtylog.Run{First: first, Count: len(data) / pageSize})
	if err := cmp.Or(err, d.create()); err != nil {
		return err
	}
	return d.out.writeAt(data, offset)
}

func (d *importedLayer) newID() string { return d.family + newID()[familyDigits:] }

func (d *importedLayer) writeIndex(f *os.File, id string) error {
	var index []span[uint64]
	for _, r := range d.used {
		offset, err := d.places.locate(r)
		if err != nil {
			return err
		}
		index = append(index, span[uint64]{r, uint64(offset / pageSize)})
	}
	_, err := writeIndex(f, id, d.region.isImage(), index)
	return err
}

// seal returns a layer in a file with no name, which a commit adopts.
func (d *importedLayer) seal() (*layer, error) {
	defer d.close()
	if err := d.create(); err != nil {
		return nil, err
	}
	id := d.newID()
	if err := errors.Join(d.writeIndex(d.out.file, id), d.out.flush()); err != nil {
		return nil, err
	}
	return sealTempFile(d.out.file, id)
}

// sealTempFile syncs a complete file from [Store.TempFile], and opens it again for reading only.
func sealTempFile(file *os.File, id string) (*layer, error) {
	if err := file.Sync(); err != nil {
		return nil, err
	}
	sealed, err := os.Open(procPath(file))
	if err != nil {
		return nil, err
	}
	f, err := parseLayerNamed(sealed, id)
	if err != nil {
		return nil, err
	}
	return newLayer(f), nil
}

func (d *importedLayer) close() {
	if d.out.file != nil {
		_ = d.out.file.Close() // it has been synced, or is of no use
	}
	d.out = batchWriter{}
}
