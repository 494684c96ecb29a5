package travel

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/zstd"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
	"github.com/ramify-vmm/ramify/vmm/internal/registry"
	"github.com/ramify-vmm/ramify/vmm/internal/snapstream"
)

// Pull takes in a snapshot that was pushed, and downloads only the chunks that the daemon lacks.
func Pull(ctx context.Context, c *client.Client, reference string, how Arrival) (Transfer, error) {
	return pull(ctx, c, reference, how, false)
}

func pull(ctx context.Context, c *client.Client, reference string, how Arrival, lazy bool) (t Transfer, err error) {
	ref, err := registry.Parse(reference)
	if err != nil {
		return t, err
	}
	defer func() { err = registry.Explain(ref, err) }()
	// If the daemon refuses the stream, this ends the downloads.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s, err := find(ctx, ref)
	if err != nil {
		return t, err
	}
	if s.manifest.Config.MediaType != parcelType {
		return t, fmt.Errorf("%s is no snapshot; if it is a container image, use `ramify image pull %[1]s`", registry.Familiar(ref))
	}
	text, err := s.config(ctx)
	if err != nil {
		return t, err
	}
	p, err := snapstream.Decode(text)
	if err != nil {
		return t, err
	}
	if len(p.Parts) != len(s.manifest.Layers) {
		return t, fmt.Errorf("the snapshot is damaged: it has %d layers for %d parts", len(s.manifest.Layers), len(p.Parts))
	}
	for i, part := range p.Parts {
		if err := snapstream.CheckBlob(i, s.manifest.Layers[i].Size, part.Bytes); err != nil {
			return t, err
		}
	}
	pinned := ref.Context().Digest(s.found.Digest.String())
	if lazy {
		how.LazyFrom = pinned.String()
		return s.pullLazily(ctx, c, pinned, p, how)
	}
	return s.pull(ctx, c, pinned, p, how)
}

func (s source) pull(ctx context.Context, c *client.Client, pinned name.Digest, p api.Parcel, how Arrival) (t Transfer, err error) {
	from := &registrySource{source: s, client: c, parts: p.Parts}
	if from.decoder, err = snapstream.Decompressor(nil); err != nil {
		return t, err
	}
	defer s.downloads.trim(maxDownloads)
	// Once the store has the chunks, a second copy is of no use.
	if t, err = deliver(ctx, c, p, how, from); err == nil {
		for _, blob := range s.manifest.Layers {
			_ = os.Remove(s.downloads.path(blob)) // only the missing ones were downloaded
		}
	}
	t.Reference, t.MovedBytes = pinned.String(), from.read.Count()
	return t, err
}

// A registrySource downloads the parts of a pushed snapshot.
type registrySource struct {
	source
	client  *client.Client
	parts   []api.Part
	read    client.Meter
	decoder *zstd.Decoder
}

func (s *registrySource) writeManifest(ctx context.Context, w io.Writer) error {
	return s.write(ctx, w, s.parts[:1], s.manifest.Layers[:1], &client.Meter{})
}

func (s *registrySource) writeMissing(ctx context.Context, w io.Writer, missing map[string]bool) error {
	var parts []api.Part
	var blobs []v1.Descriptor
	for i, part := range s.parts {
		if missing[part.Digest] {
			parts, blobs = append(parts, part), append(blobs, s.manifest.Layers[i])
		}
	}
	return s.write(ctx, w, parts, blobs, newMeter(s.client, "pulling "+registry.Familiar(s.ref), parts))
}

// write sends the parts that the blobs hold.
func (s *registrySource) write(ctx context.Context, w io.Writer, parts []api.Part, blobs []v1.Descriptor, progress *client.Meter) error {
	return s.eachBlob(ctx, blobs, &s.read, func(i int, blob io.Reader) error {
		if err := s.decoder.Reset(blob); err != nil {
			return err
		} else if err := send(w, explained{s.decoder}, parts[i], progress); err != nil {
			return err
		} else if err := atEnd(explained{s.decoder}); err != nil {
			return err
		}
		remember(parts[i], blobs[i])
		return nil
	})
}
