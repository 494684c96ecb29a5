package snapshot

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/ramify-vmm/ramify/dirtylog"
)

// Defer leaves the chunks of the disks that the store lacks to a [Pull], so that only memory
// is missing. It comes before the manifest. source says where the chunks are to be had.
func (im *Import) Defer(source string) {
	im.pull = pullRecord{Version: formatVersion, Source: source}
}

// deferChunks gives the whole window of each such chunk to new layers, since no page of a local one can be compared in time.
func (im *Import) deferChunks() error {
	for i, c := range im.chunks {
		if im.pull.Source == "" || im.have[1+i] || c.region == memoryRegion {
			continue
		}
		usual := windowAt(c.window.First)
		if usual.Count = min(usual.Count, im.Info.regionPages()[c.region]-usual.First); c.window != usual {
			return fmt.Errorf("%w: its chunks are not cut where ramify cuts them, so it can only be pulled whole", ErrUnsound)
		}
		part := im.parts[1+i]
		im.pull.Chunks = append(im.pull.Chunks, PulledChunk{1 + i, part.Digest, part.Bytes, c.region, c.window.First})
		im.have[1+i], im.unequal[c.region] = true, append(im.unequal[c.region], span[bool]{c.window, true})
	}
	return nil
}

// storeDeferred stores the pull's record, and then its empty layers.
func (im *Import) storeDeferred(sealed map[*importedLayer]*layer) error {
	var ids []string
	deferred := slices.DeleteFunc(slices.Clone(im.fresh), func(d *importedLayer) bool {
		return im.pull.Source == "" || len(d.used) == 0 || d.region == memoryRegion
	})
	if len(deferred) == 0 {
		return nil
	}
	for _, d := range deferred {
		ids = append(ids, d.newID())
		im.pull.Layers = append(im.pull.Layers, pulledLayer{ids[len(ids)-1], d.region})
	}
	unpin, err := im.store.names.pin(ids)
	if err != nil {
		return err
	}
	defer unpin()
	if err := im.store.Pulls.add(im.pull); err != nil {
		return err
	}
	for i, d := range deferred {
		if err := im.store.dir.create(func(f *os.File) (string, error) {
			return im.store.dir.path(layersDir, ids[i]), d.writeAbsent(f, ids[i])
		}); err != nil {
			return err
		}
		im.store.names.files.add(layersDir, ids[i])
		if sealed[d], err = im.store.layers.hold(context.Background(), ids[i]); err != nil { // it reads no page
			return err
		}
		im.held = append(im.held, sealed[d])
	}
	return nil
}

// writeAbsent writes a layer that has none of its pages yet.
func (d *importedLayer) writeAbsent(f *os.File, id string) error {
	if err := d.writeIndex(f, id); err != nil {
		return err
	}
	var absent absentWindows
	for _, r := range d.used {
		for w := (dirtylog.Run{First: r.First}); w.End() < r.End(); {
			w = windowAt(w.End())
			absent.set(w.First, true)
		}
	}
	return absent.write(f)
}
