package snapshot

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"

	"github.com/cespare/xxhash/v2"
)

const manifestMagic = "RAMIFYM\n"

// Limits on what a manifest may ask of a restore. A Builder stays well within.
const (
	manifestLayers   = 128
	manifestMappings = 16384
)

// A manifest is a snapshot whose layers are named but not open.
type manifest struct {
	manifestHead
	state []byte
	// Memory comes first, then the disk. Extents count Layers from one.
	extents, origins [2][]span[uint64]
}

type manifestHead struct {
	Info   Info     `json:"info"`
	Layers []string `json:"layers"`
}

func (s *Snapshot) encode() ([]byte, error) {
	head := manifestHead{Info: s.info, Layers: []string{}}
	for _, l := range s.layers {
		head.Layers = append(head.Layers, l.id)
	}
	text, err := json.Marshal(head)
	if err != nil {
		return nil, err
	}
	out := binary.LittleEndian.AppendUint32([]byte(manifestMagic), formatVersion)
	out = appendBytes(appendBytes(out, text), s.state)
	for _, sp := range []*space{s.memory, s.disk} {
		out = appendSpans(out, sp.extents, func(l *layer) uint64 { return uint64(slices.Index(s.layers, l) + 1) })
		out = appendSpans(out, sp.origins, func(origin uint64) uint64 { return origin })
	}
	if len(out) > maxTableBytes-8 {
		return nil, fmt.Errorf("the snapshot's page map is over the limit of %d MiB", maxTableBytes>>20)
	}
	return binary.LittleEndian.AppendUint64(out, xxhash.Sum64(out)), nil
}

func decodeManifest(data []byte) (*manifest, error) {
	const prefix, suffix = len(manifestMagic) + 4, 8
	if len(data) < prefix+suffix {
		return nil, errTruncated
	}
	if !bytes.HasPrefix(data, []byte(manifestMagic)) {
		return nil, errMalformed
	}
	if err := checkVersion(binary.LittleEndian.Uint32(data[len(manifestMagic):])); err != nil {
		return nil, err
	}
	body := data[:len(data)-suffix]
	if xxhash.Sum64(body) != binary.LittleEndian.Uint64(data[len(body):]) {
		return nil, errChecksum
	}
	m, d := &manifest{}, decoder{data: body[prefix:]}
	if json.Unmarshal(d.bytes(), &m.manifestHead) != nil || !m.valid() {
		return nil, errMalformed
	}
	m.state = slices.Clone(d.bytes())
	for i, size := range []int64{m.Info.MemoryBytes, m.Info.DiskBytes} {
		m.extents[i] = d.spans(int(size/pageSize), uint64(len(m.Layers)))
		m.origins[i] = d.spans(int(size/pageSize), math.MaxUint64)
	}
	if len(m.extents[0]) > manifestMappings {
		return nil, errMalformed
	}
	return m, d.finish()
}

func (h *manifestHead) valid() bool {
	return validID(h.Info.ID) && validSize(h.Info.MemoryBytes) && validSize(h.Info.DiskBytes) &&
		len(h.Layers) <= manifestLayers && !slices.ContainsFunc(h.Layers, func(id string) bool { return !validID(id) })
}

// open makes a snapshot of m, with a hold on each layer from get.
func (m *manifest) open(get func(i int, id string) (*layer, error)) (*Snapshot, error) {
	s := &Snapshot{
		info: m.Info, state: m.state,
		memory: &space{pages: int(m.Info.MemoryBytes / pageSize), origins: m.origins[0]},
		disk:   &space{pages: int(m.Info.DiskBytes / pageSize), origins: m.origins[1]},
	}
	for i, id := range m.Layers {
		l, err := get(i, id)
		if err != nil {
			return nil, errors.Join(err, s.Close())
		}
		s.layers = append(s.layers, l)
	}
	for i, sp := range []*space{s.memory, s.disk} {
		sp.extents = make([]span[*layer], len(m.extents[i]))
		for j, e := range m.extents[i] {
			sp.extents[j] = span[*layer]{e.Run, s.layers[e.value-1]}
		}
	}
	return s, nil
}

// Marshal returns s as a manifest and a descriptor for each layer, for handing
// to another process. The caller closes the files.
func (s *Snapshot) Marshal() (manifest []byte, files []*os.File, err error) {
	if s.closed.Load() {
		return nil, nil, errClosed
	}
	if manifest, err = s.encode(); err != nil {
		return nil, nil, err
	}
	for _, l := range s.layers {
		err := l.use(func(f *layerFile) error {
			file, err := duplicate(f.File)
			if err == nil {
				files = append(files, file)
			}
			return err
		})
		if err != nil {
			for _, f := range files {
				_ = f.Close() // a duplicate that was never used
			}
			return nil, nil, err
		}
	}
	return manifest, files, nil
}

// Unmarshal is the reverse of [Snapshot.Marshal]. The caller keeps the files.
func Unmarshal(manifest []byte, files []*os.File) (*Snapshot, error) {
	return unmarshal(manifest, files, receiveLayer)
}

func unmarshal(data []byte, files []*os.File, receive func(id string, f *os.File) (*layer, error)) (*Snapshot, error) {
	m, err := decodeManifest(data)
	if err != nil {
		return nil, fmt.Errorf("reading a manifest: %w", err)
	}
	if len(files) != len(m.Layers) {
		return nil, fmt.Errorf("a manifest names %d layers but came with %d files", len(m.Layers), len(files))
	}
	return m.open(func(i int, id string) (*layer, error) { return receive(id, files[i]) })
}

func receiveLayer(id string, file *os.File) (*layer, error) {
	own, err := duplicate(file)
	if err != nil {
		return nil, err
	}
	f, err := parseLayerNamed(own, id)
	if err != nil {
		return nil, fmt.Errorf("layer %s: %w", id, err)
	}
	return newLayer(f), nil
}

// parseLayerNamed is parseLayer for a known id. It closes file if it fails.
func parseLayerNamed(file *os.File, id string) (*layerFile, error) {
	f, err := parseLayer(file)
	if err == nil && f.id != id {
		err = errWrongLayer
	}
	if err != nil {
		_ = file.Close() // only read
		return nil, err
	}
	return f, nil
}
