package snapshot

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"strings"
)

// An Export is a snapshot as parts for another store, which takes them through
// [Store.Expect]. Equal snapshots have equal parts, whichever store they are in.
type Export struct {
	// Parts has the manifest first, and then the layers and the image.
	Parts []Part

	manifest []byte
	layers   map[string]*layer // by digest
}

// Export cuts s, which must stay open meanwhile, into parts. It reads each layer
// that this Store has not yet hashed, and tells progress, which may be nil.
func (st *Store) Export(ctx context.Context, s *Snapshot, progress func(done, total int64)) (*Export, error) {
	if err := cmp.Or(st.checkOpen(), s.Err()); err != nil {
		return nil, err
	}
	hashed := meter{tell: progress}
	for _, l := range s.layers {
		bytes, _ := l.size()
		hashed.total += bytes
	}
	// What only this store knows stays here: ids, origins and the size of its files.
	bare := &Snapshot{info: s.info, state: s.state, memory: &space{}, disk: &space{}}
	bare.info.ID, bare.info.Parent, bare.info.Layers, bare.info.StoredBytes = strings.Repeat("0", 2*idBytes), "", 0, 0
	e := &Export{Parts: []Part{{}}, layers: map[string]*layer{}}
	renamed := map[*layer]*layer{}
	for _, l := range s.layers {
		part, err := st.partOf(ctx, l, &hashed)
		if err != nil {
			return nil, err
		}
		if twin := e.layers[part.Digest]; twin != nil {
			renamed[l] = renamed[twin]
			continue
		}
		renamed[l], e.layers[part.Digest] = &layer{id: part.Digest}, l
		bare.layers, e.Parts = append(bare.layers, renamed[l]), append(e.Parts, part)
	}
	for from, to := range map[*space]*space{s.memory: bare.memory, s.disk: bare.disk} {
		for _, extent := range from.extents {
			to.extents = append(to.extents, span[*layer]{extent.Run, renamed[extent.value]})
		}
	}
	var err error
	if e.manifest, err = bare.encode(); err != nil {
		return nil, err
	}
	if len(e.manifest) > maxForeignTable {
		return nil, fmt.Errorf("the snapshot's page map is over the limit of %d MiB for leaving the store", maxForeignTable>>20)
	}
	e.Parts[0] = Part{Digest: digestOf(e.manifest), Bytes: int64(len(e.manifest))}
	return e, nil
}

// Write writes the bytes of the part with this digest.
func (e *Export) Write(ctx context.Context, w io.Writer, digest string) error {
	if digest == e.Parts[0].Digest {
		_, err := w.Write(e.manifest)
		return err
	}
	l := e.layers[digest]
	if l == nil {
		return fmt.Errorf("the part %.80q %w", digest, ErrNotFound)
	}
	return l.borrow(func(f *layerFile) error {
		_, _, err := f.writePart(ctx, w)
		return err
	})
}

// borrow is use for work that lasts as long as a slow reader likes. It takes a
// descriptor of its own, so that the layer can move meanwhile.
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

func (st *Store) partOf(ctx context.Context, l *layer, hashed *meter) (Part, error) {
	st.mu.Lock()
	part, known := st.parts[l.id]
	st.mu.Unlock()
	if known {
		bytes, _ := l.size()
		hashed.done += bytes
		return part, nil
	}
	part, err := l.hash(ctx, hashed)
	if err != nil {
		return Part{}, st.damage(layersDir, l.id, err)
	}
	st.mu.Lock()
	defer st.mu.Unlock()
	st.parts[l.id] = part
	return part, nil
}

func (l *layer) hash(ctx context.Context, hashed *meter) (part Part, err error) {
	digest := sha256.New()
	err = l.borrow(func(f *layerFile) (err error) {
		var sum uint64
		part.Bytes, sum, err = f.writePart(ctx, io.MultiWriter(digest, hashed))
		part.Digest, part.Checksum = hex.EncodeToString(digest.Sum(nil)), checksumText(sum)
		return err
	})
	return part, err
}

func digestOf(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// A meter tells of the bytes that are written to it.
type meter struct {
	done, total int64
	tell        func(done, total int64)
}

func (m *meter) Write(p []byte) (int, error) {
	if m.done += int64(len(p)); m.tell != nil {
		m.tell(min(m.done, m.total), m.total)
	}
	return len(p), nil
}
