package snapshot

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ramify-vmm/ramify/tests/capped"
)

// allocatesAtMost fails if do allocates more than so many bytes, or needs more than a minute.
func allocatesAtMost(t *testing.T, limit uint64, do func(context.Context)) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	do(ctx)
	if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > limit {
		t.Errorf("%d MiB were allocated, and the cap is %d MiB", (after.TotalAlloc-before.TotalAlloc)>>20, limit>>20)
	}
}

// scattered encodes so many runs of one length, a page apart.
func scattered(runs int, pages byte) []byte {
	return append(binary.AppendUvarint(nil, uint64(runs)), bytes.Repeat([]byte{1, pages, 1}, runs)...)
}

// A rawManifest is a manifest that nothing has checked.
type rawManifest struct {
	manifestHead
	padding int
	runs    [4]int
}

func (s rawManifest) encode(t *testing.T) []byte {
	head, err := json.Marshal(s.manifestHead)
	must(t, err)
	if s.padding > 0 {
		head = append(head, strings.Repeat(" ", s.padding-len(head))...)
	}
	out := appendBytes(appendBytes(binary.LittleEndian.AppendUint32([]byte(manifestMagic), formatVersion), head), nil)
	for _, runs := range s.runs {
		out = append(out, scattered(runs, 1)...)
	}
	return checksumManifest(out)
}

func TestEachLimitOfAManifest(t *testing.T) {
	capped.Guard(t)
	for name, fill := range map[string]func(s *rawManifest, over int){
		"memory":     func(s *rawManifest, over int) { s.Info.MemoryBytes = int64(maxPages+over) * pageSize },
		"disk":       func(s *rawManifest, over int) { s.Info.DiskBytes = int64(maxPages+over) * pageSize },
		"head":       func(s *rawManifest, over int) { s.padding = maxHeadBytes + over },
		"label":      func(s *rawManifest, over int) { s.Info.Workload = strings.Repeat("a", maxLabelBytes+over) },
		"controls":   func(s *rawManifest, over int) { s.Info.CPU = []string{"é", "\x1b[2J"}[over] },
		"parent":     func(s *rawManifest, over int) { s.Info.Parent = []string{newID(), "\x1b[2J"}[over] },
		"duplicates": func(s *rawManifest, over int) { s.Layers = slices.Repeat(s.Layers, 1+over) },
		"mappings":   func(s *rawManifest, over int) { s.runs[0] = manifestMappings + over },
		"runs":       func(s *rawManifest, over int) { s.runs[1], s.runs[3] = 1+over, maxRuns-1 },
		"layers": func(s *rawManifest, over int) {
			for len(s.Layers) < manifestLayers+over {
				s.Layers = append(s.Layers, newID())
			}
		},
	} {
		for over := range 2 {
			s := rawManifest{manifestHead: manifestHead{Info{ID: newID(), MemoryBytes: 1 << 30, DiskBytes: 1 << 40}, []string{newID()}}}
			fill(&s, over)
			data := s.encode(t)
			allocatesAtMost(t, 400<<20, func(context.Context) {
				if _, err := decodeManifest(data); (err != nil) != (over == 1) {
					t.Errorf("%s, %d over the limit: %v", name, over, err)
				}
			})
		}
	}
}

func TestASnapshotThatCouldNotBeReadIsNotWritten(t *testing.T) {
	st, s := openStore(t, t.TempDir()), next(t, blank(t, 4, 0, nil), honest)
	s.info.Workload = "two\nlines"
	wantError(t, st.Commit(t.Context(), s, Tag{Name: "t"}, false), "printable")
}

func TestATableOverItsLimitIsNotRead(t *testing.T) {
	capped.Guard(t)
	for over, want := range []error{errChecksum, errMalformed} {
		f := newMemfd(t)
		header := layerHeader{Magic: layerMagic, Version: formatVersion, IndexBytes: uint64(maxTableBytes + over)}
		must(t, binary.Write(f, binary.LittleEndian, header))
		must(t, f.Truncate(1<<40))
		allocatesAtMost(t, uint64(1<<20+(1-over)*2*maxTableBytes), func(context.Context) {
			_, err := parseLayer(f)
			wantError(t, err, want.Error())
		})
	}
	st := openStore(t, t.TempDir())
	_, err := st.Expect(t.Context(), []Part{{Digest: digestOf(nil), Bytes: maxForeignTable}})
	must(t, err)
	_, err = st.Expect(t.Context(), []Part{{Digest: digestOf(nil), Bytes: maxForeignTable + 1}})
	wantUnsound(t, err, "limit of 16 MiB")
}

// sparsePart is a layer of many runs and no data, which compresses to nearly nothing.
func sparsePart(runs int, pages byte) (Part, []byte) {
	table := scattered(runs, pages)
	data := append(binary.LittleEndian.AppendUint64([]byte(partMagic), uint64(len(table))), table...)
	return Part{Digest: digestOf(data), Bytes: int64(len(data)), Checksum: "ef46db3751d8e999"}, data
}

func TestTheRunsOfAllLayersCountTogether(t *testing.T) {
	capped.Guard(t)
	st := openStore(t, t.TempDir())
	part, data := sparsePart(100, 1)
	for over := range 2 {
		d, err := st.Expect(t.Context(), []Part{{Digest: digestOf(nil), Bytes: 1}, part})
		must(t, err)
		defer d.Close()
		d.runs = maxRuns - 100 + over
		if err := d.Add(t.Context(), part.Digest, bytes.NewReader(data)); (err != nil) != (over == 1) {
			t.Errorf("a delivery with %d runs too many: %v", over, err)
		}

		manifest, files, err := next(t, blank(t, 64, 16, nil), threeWrites...).Marshal()
		must(t, err)
		runs := []int{maxRuns - 1, 1 + over}
		s, err := unmarshal(manifest, files, func(id string, f *os.File) (*layer, error) {
			l, err := receiveLayer(id, closing(t, f, nil))
			l.runs, runs = runs[0], runs[1:]
			return l, err
		})
		if over == 0 {
			keep(t, s, err)
		} else {
			wantError(t, err, "runs")
		}
	}
}

func TestHashingALayerTakesAsLongAsItsDataAndNotItsClaims(t *testing.T) {
	st := openStore(t, t.TempDir())
	part, data := sparsePart(1<<20, 127) // half a TiB of holes
	l, err := st.readLayer(t.Context(), part, bytes.NewReader(data))
	must(t, err)
	defer l.release()
	allocatesAtMost(t, 256<<20, func(ctx context.Context) {
		again, err := l.hash(ctx)
		if must(t, err); again != part {
			t.Errorf("%+v came back as %+v", part, again)
		}
	})
}

func TestAnImageIsTakenUpToItsRoom(t *testing.T) {
	capped.Guard(t)
	const room = 3*bufferPages + 1
	_, size, err := writeImage(t.Context(), newMemfd(t), bytes.NewReader(make([]byte, room*pageSize)), room)
	if must(t, err); size != room*pageSize {
		t.Errorf("it has %d bytes", size)
	}
	_, _, err = writeImage(t.Context(), newMemfd(t), bytes.NewReader(make([]byte, room*pageSize+1)), room)
	wantError(t, err, "over the limit")
}
