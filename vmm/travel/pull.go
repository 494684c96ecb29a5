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

// maxFraming is what zstd may add to a part, beside a share of its size.
const maxFraming = 4096

// Pull takes in a snapshot that was pushed, and downloads only the chunks that the daemon lacks.
func Pull(ctx context.Context, c *client.Client, reference string, how Arrival) (Transfer, error) {
	ref, err := registry.Parse(reference)
	if err != nil {
		return Transfer{}, err
	}
	t, err := pull(ctx, c, ref, how)
	return t, registry.Explain(ref, err)
}

func pull(ctx context.Context, c *client.Client, ref name.Reference, how Arrival) (t Transfer, _ error) {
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
		// Frames that are empty or skipped could fill a blob of any size.
		if size := s.manifest.Layers[i].Size; size < 0 || size-part.Bytes > part.Bytes/128+maxFraming {
			return t, fmt.Errorf("the snapshot is damaged: layer %d is far larger than what it holds", i)
		}
	}
	from := &registrySource{source: s, client: c, parts: p.Parts}
	if from.decoder, err = decompressor(nil); err != nil {
		return t, err
	}
	defer s.downloads.trim(maxDownloads)
	// Once the store has the chunks, a second copy is of no use.
	if t, err = deliver(ctx, c, p, how, from); err == nil {
		for _, blob := range s.manifest.Layers {
			_ = os.Remove(s.downloads.path(blob)) // only the missing ones were downloaded
		}
	}
	t.Reference, t.MovedBytes = ref.Context().Digest(s.found.Digest.String()).String(), from.read.count()
	return t, err
}

// A registrySource downloads the parts of a pushed snapshot.
type registrySource struct {
	source
	client  *client.Client
	parts   []api.Part
	read    byteCounter
	decoder *zstd.Decoder
}

func (s *registrySource) writeManifest(ctx context.Context, w io.Writer) error {
	return s.write(ctx, w, s.parts[:1], s.manifest.Layers[:1], &byteCounter{})
}

func (s *registrySource) writeMissing(ctx context.Context, w io.Writer, missing map[string]bool) error {
	var parts []api.Part
	var blobs []v1.Descriptor
	for i, part := range s.parts {
		if missing[part.Digest] {
			parts, blobs = append(parts, part), append(blobs, s.manifest.Layers[i])
		}
	}
	return s.write(ctx, w, parts, blobs, newByteCounter(s.client, "pulling "+registry.Familiar(s.ref), parts))
}

// write sends the parts that the blobs hold.
func (s *registrySource) write(ctx context.Context, w io.Writer, parts []api.Part, blobs []v1.Descriptor, progress *byteCounter) error {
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
