// Package travel moves snapshots between daemons, as files and through OCI
// registries, and brings container images from those.
//
// It runs in the caller's process, which has the user's files, credentials and
// network, and a faster processor than an emulated daemon has. A daemon only
// streams plain parts, and verifies all that it is given.
package travel

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
	"github.com/ramify-vmm/ramify/vmm/internal/parcel"
)

// maxWindow bounds the memory that a compressed stream may demand. It is what
// zstd's own program allows.
const maxWindow = 128 << 20

// A Transfer says what an export, an import, a push or a pull has moved.
type Transfer struct {
	Tag string `json:"tag"`
	// Reference names the snapshot in its registry, by digest.
	Reference string `json:"reference,omitempty"`
	// Layers counts the snapshot's layers and its image, and MovedLayers those that
	// the other side did not have.
	Layers      int `json:"layers"`
	MovedLayers int `json:"moved_layers"`
	// MovedBytes is what was written to or read from the file or the registry.
	MovedBytes int64 `json:"moved_bytes"`
}

// Arrival says how a snapshot from elsewhere is taken in.
type Arrival struct {
	// Tag is its tag here. The default is the one that it had.
	Tag string
	api.Acceptance
}

// A tally adds up the bytes written to it, and reports them as progress if it
// has a report function. It is safe for concurrent use.
type tally struct {
	report func(api.Progress)

	mu       sync.Mutex
	progress api.Progress // guarded by mu
}

func newTally(c *client.Client, text string, parts []api.Part) *tally {
	t := &tally{report: c.Progress, progress: api.Progress{Text: text}}
	for _, part := range parts {
		t.progress.Total += part.Bytes
	}
	return t
}

func (t *tally) add(bytes int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.progress.Done += bytes; t.report != nil {
		t.report(t.progress)
	}
}

func (t *tally) Write(p []byte) (int, error) {
	t.add(int64(len(p)))
	return len(p), nil
}

func (t *tally) count() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.progress.Done
}

// compress writes what fill gives it to w as one frame. Equal input gives equal
// output, however it is cut into writes.
func compress(w io.Writer, fill func(io.Writer) error) error {
	encoder, err := zstd.NewWriter(w, zstd.WithEncoderConcurrency(1))
	if err != nil {
		return err
	}
	// Its ReadFrom would end a block early.
	if err := fill(struct{ io.Writer }{encoder}); err != nil {
		return err
	}
	return encoder.Close()
}

func decompressor(r io.Reader) (*zstd.Decoder, error) {
	return zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
}

// deliver gives the daemon the parts of p that it lacks, which fill writes with
// their labels. The stream ends, and the tag appears, only if fill succeeds.
func deliver(ctx context.Context, c *client.Client, p api.Parcel, how Arrival, fill func(w io.Writer, missing []api.Part) error) (Transfer, error) {
	if how.Replace && how.Tag == "" {
		return Transfer{}, errors.New("name the tag to replace: a snapshot from elsewhere may not choose that")
	}
	tag := cmp.Or(how.Tag, p.Tag)
	digests, err := c.MissingParts(ctx, tag, p, how.Acceptance)
	if err != nil {
		return Transfer{}, err
	}
	missing := slices.DeleteFunc(slices.Clone(p.Parts), func(part api.Part) bool { return !slices.Contains(digests, part.Digest) })

	err = piped(ctx, func(w io.Writer) error {
		if err := parcel.WriteHead(w, p); err != nil {
			return err
		}
		return fill(w, missing)
	}, func(r io.Reader) error {
		_, err := c.ImportParcel(ctx, tag, how.Acceptance, r)
		return err
	})
	return Transfer{Tag: tag, Layers: len(p.Parts) - 1, MovedLayers: len(missing) - 1}, err
}

// piped has upload read what fill writes. A failure of fill is the cause of upload's, and so wins.
func piped(ctx context.Context, fill func(io.Writer) error, upload func(io.Reader) error) error {
	r, w := io.Pipe()
	filled := make(chan error, 1)
	go func() {
		err := fill(w)
		filled <- err
		w.CloseWithError(err)
	}()
	err := upload(r)
	// After a refusal fill may be waiting for its source, and ends at its next write.
	_ = r.Close()
	select {
	case cause := <-filled:
		if cause != nil && !errors.Is(cause, io.ErrClosedPipe) {
			return cmp.Or(ctx.Err(), cause)
		}
	default:
	}
	return err
}
