// Package travel moves snapshots between daemons, as files and through OCI
// registries, and brings container images from those.
//
// It runs in the caller's process, which has the user's files, credentials and
// network, and a faster processor than an emulated daemon has. A daemon only
// streams plain parts, and verifies all that it is given.
package travel

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
	"github.com/ramify-vmm/ramify/vmm/internal/snapstream"
)

// maxManifest is the largest first part that a daemon takes. It waits in memory here.
const maxManifest = 16 << 20

// A Transfer says what an export, an import, a push or a pull has moved.
type Transfer struct {
	Tag string `json:"tag"`
	// Reference names the snapshot in its registry, by digest.
	Reference string `json:"reference,omitempty"`
	// Layers counts the snapshot's chunks, each of which is a layer to a registry, and
	// MovedLayers those that the other side did not have.
	Layers      int `json:"layers"`
	MovedLayers int `json:"moved_layers"`
	// MovedBytes is what was written to or read from the file or the registry.
	MovedBytes int64 `json:"moved_bytes"`
	// OmittedEnv names the variables that the snapshot had and the copy lacks.
	OmittedEnv []string `json:"omitted_env,omitempty"`
}

func newTransfer(tag string, p api.Parcel) Transfer {
	return Transfer{Tag: tag, Layers: len(p.Parts) - 1, OmittedEnv: p.Traits.OmittedEnv}
}

// Options change what an export or a push sends.
type Options struct {
	// WithEnv sends the values of the snapshot's variables, and not only their names.
	WithEnv bool
}

func (o Options) describe(ctx context.Context, c *client.Client, tag string) (api.Parcel, error) {
	if o.WithEnv {
		return c.ParcelWithEnv(ctx, tag)
	}
	return c.Parcel(ctx, tag)
}

// readParts has use read each part in turn, all of it, from one response of the daemon's.
func readParts(ctx context.Context, c *client.Client, tag string, parts []api.Part, use func(api.Part, io.Reader) error) error {
	digests := make([]string, len(parts))
	for i, part := range parts {
		digests[i] = part.Digest
	}
	return c.ReadParts(ctx, tag, digests, func(r io.Reader) error {
		for _, part := range parts {
			if err := use(part, r); err != nil {
				return err
			}
		}
		return atEnd(r)
	})
}

// Arrival says how a snapshot from elsewhere is taken in.
type Arrival struct {
	// Tag is its tag here. The default is the one that it had.
	Tag string
	api.Acceptance
}

// newMeter reports progress through the parts.
func newMeter(c *client.Client, text string, parts []api.Part) *client.Meter {
	m := &client.Meter{Text: text, Report: c.Progress}
	for _, part := range parts {
		m.Total += part.Bytes
	}
	return m
}

// compress writes what fill gives it to w as one frame.
func compress(w io.Writer, fill func(io.Writer) error) error {
	encoder, err := zstd.NewWriter(w, zstd.WithEncoderConcurrency(2))
	if err != nil {
		return err
	}
	// Its ReadFrom would end a block early.
	if err := fill(struct{ io.Writer }{encoder}); err != nil {
		encoder.Reset(nil) // which waits for its threads, and writes no end
		return err
	}
	return encoder.Close()
}

// A partSource has the parts of a snapshot from elsewhere. It writes each after its label.
type partSource interface {
	// writeManifest writes the first part.
	writeManifest(ctx context.Context, w io.Writer) error
	// writeMissing writes those of the later parts that are missing.
	writeMissing(ctx context.Context, w io.Writer, missing map[string]bool) error
}

// deliver gives the daemon the parts of p that it lacks. The stream ends, and the
// tag appears, only if the source succeeds.
func deliver(ctx context.Context, c *client.Client, p api.Parcel, how Arrival, from partSource) (Transfer, error) {
	if how.Replace && how.Tag == "" {
		return Transfer{}, errors.New("name the tag to replace: a snapshot from elsewhere may not choose that")
	}
	if len(p.Parts) == 0 || p.Parts[0].Bytes > maxManifest {
		return Transfer{}, fmt.Errorf("the snapshot is damaged: its manifest is missing or over the limit of %d MiB", maxManifest>>20)
	}
	var start bytes.Buffer
	if err := snapstream.WriteHead(&start, p); err != nil {
		return Transfer{}, err
	}
	if err := from.writeManifest(ctx, &start); err != nil {
		return Transfer{}, err
	}
	t := newTransfer(cmp.Or(how.Tag, p.Tag), p)
	digests, err := c.MissingAfter(ctx, t.Tag, how.Acceptance, bytes.NewReader(start.Bytes()))
	if err != nil {
		return Transfer{}, err
	}
	missing := map[string]bool{}
	for _, digest := range digests {
		missing[digest] = true
	}
	t.MovedLayers = len(missing)

	return t, piped(ctx, func(w io.Writer) error {
		if _, err := w.Write(start.Bytes()); err != nil {
			return err
		}
		return from.writeMissing(ctx, w, missing)
	}, func(r io.Reader) error {
		_, err := c.ImportParcel(ctx, t.Tag, how.Acceptance, r)
		return err
	})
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
	// After an error fill may be waiting for its source, and ends at its next write.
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
