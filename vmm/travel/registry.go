package travel

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
	"github.com/ramify-vmm/ramify/vmm/internal/parcel"
	"github.com/ramify-vmm/ramify/vmm/internal/registry"
)

// In a registry a snapshot is an OCI artifact. Its config is the parcel's
// description, and its layers are the parts, in order, each compressed on its own.
const (
	parcelType types.MediaType = "application/vnd.ramify.snapshot.v1+json"
	partType   types.MediaType = "application/vnd.ramify.snapshot.part.v1+zstd"
)

// maxFraming is what zstd may add to a part, beside a share of its size.
const maxFraming = 4096

// Push sends a snapshot to a registry, without the layers that the repository has.
func Push(ctx context.Context, c *client.Client, tag, reference string) (Transfer, error) {
	ref, err := registry.Parse(reference)
	if err != nil {
		return Transfer{}, err
	}
	t, err := push(ctx, c, tag, ref)
	return t, registry.Explain(ref, err)
}

func push(ctx context.Context, c *client.Client, tag string, ref name.Reference) (t Transfer, _ error) {
	p, err := c.Parcel(ctx, tag)
	if err != nil {
		return t, err
	}
	pusher, err := remote.NewPusher(registry.Options(ctx)...)
	if err != nil {
		return t, err
	}
	puller, err := remote.NewPuller(registry.Options(ctx)...)
	if err != nil {
		return t, err
	}
	text, err := json.Marshal(p)
	if err != nil {
		return t, err
	}
	// The description goes first, so that a refused login costs no compressing.
	config := static.NewLayer(text, parcelType)
	described, err := partial.Descriptor(config)
	if err != nil {
		return t, err
	}
	if err := pusher.Upload(ctx, ref.Context(), config); err != nil {
		return t, err
	}
	t = Transfer{Tag: tag, Layers: len(p.Parts) - 1}
	manifest := v1.Manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1, Config: *described}
	progress := newTally(c, "pushing "+tag, p.Parts)
	for i, part := range p.Parts {
		if known, ok := recall(part); ok && holds(ctx, puller, ref.Context(), known) {
			manifest.Layers = append(manifest.Layers, known)
			progress.add(part.Bytes)
			continue
		}
		b, err := pack(func(w io.Writer) error { return fetch(ctx, c, tag, part, io.MultiWriter(w, progress)) })
		if err != nil {
			return t, err
		}
		remember(part, b.Descriptor)
		layer, err := partial.CompressedToLayer(b)
		if err == nil {
			err = pusher.Upload(ctx, ref.Context(), layer)
		}
		if err := errors.Join(err, b.file.Close()); err != nil {
			return t, err
		}
		if manifest.Layers = append(manifest.Layers, b.Descriptor); b.read.Load() {
			t.MovedLayers, t.MovedBytes = t.MovedLayers+min(i, 1), t.MovedBytes+b.Descriptor.Size
		}
	}
	raw, err := json.Marshal(manifest)
	if err != nil {
		return t, err
	}
	t.Reference = fmt.Sprintf("%s@sha256:%x", ref.Context(), sha256.Sum256(raw))
	return t, pusher.Put(ctx, ref, rawManifest(raw))
}

// holds leaves a failure for the upload to meet.
func holds(ctx context.Context, puller *remote.Puller, repository name.Repository, blob v1.Descriptor) bool {
	layer, err := puller.Layer(ctx, repository.Digest(blob.Digest.String()))
	if err != nil {
		return false
	}
	size, err := layer.Size()
	return err == nil && size == blob.Size
}

type rawManifest []byte

func (m rawManifest) RawManifest() ([]byte, error)      { return m, nil }
func (rawManifest) MediaType() (types.MediaType, error) { return types.OCIManifestSchema1, nil }

// A blob is a compressed part. It waits in a file, since a registry is asked by digest whether it has one.
type blob struct {
	Descriptor v1.Descriptor
	file       *os.File
	read       atomic.Bool // the registry lacked it
}

func pack(fill func(io.Writer) error) (*blob, error) {
	// A part may be far larger than /tmp, which is often held in memory.
	dir, err := os.UserCacheDir()
	if err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	if err != nil {
		return nil, fmt.Errorf("find a place for a compressed layer: %w", err)
	}
	file, err := os.CreateTemp(dir, "ramify-push-")
	if err != nil {
		return nil, err
	}
	digest, written := sha256.New(), &tally{}
	if err = os.Remove(file.Name()); err == nil {
		err = compress(io.MultiWriter(file, digest, written), fill)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	sum := v1.Hash{Algorithm: "sha256", Hex: fmt.Sprintf("%x", digest.Sum(nil))}
	return &blob{file: file, Descriptor: v1.Descriptor{MediaType: partType, Digest: sum, Size: written.count()}}, nil
}

func (b *blob) Digest() (v1.Hash, error)            { return b.Descriptor.Digest, nil }
func (b *blob) Size() (int64, error)                { return b.Descriptor.Size, nil }
func (b *blob) MediaType() (types.MediaType, error) { return partType, nil }

func (b *blob) Compressed() (io.ReadCloser, error) {
	b.read.Store(true)
	return io.NopCloser(io.NewSectionReader(b.file, 0, b.Descriptor.Size)), nil
}

// Pull takes in a snapshot that was pushed, and downloads only the layers that the daemon lacks.
func Pull(ctx context.Context, c *client.Client, reference string, how Arrival) (Transfer, error) {
	ref, err := registry.Parse(reference)
	if err != nil {
		return Transfer{}, err
	}
	t, err := pull(ctx, c, ref, how)
	return t, registry.Explain(ref, err)
}

func pull(ctx context.Context, c *client.Client, ref name.Reference, how Arrival) (t Transfer, _ error) {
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
	p, err := parcel.Decode(text)
	if err != nil {
		return t, err
	}
	if len(p.Parts) != len(s.manifest.Layers) {
		return t, fmt.Errorf("the snapshot is damaged: it has %d layers for %d parts", len(s.manifest.Layers), len(p.Parts))
	}
	blobs := map[api.Part]v1.Descriptor{}
	for i, part := range p.Parts {
		// Frames that are empty or skipped could fill a blob of any size.
		if blobs[part] = s.manifest.Layers[i]; blobs[part].Size-part.Bytes > part.Bytes/128+maxFraming {
			return t, fmt.Errorf("the snapshot is damaged: layer %d is far larger than what it holds", i)
		}
	}
	read := &tally{}
	t, err = deliver(ctx, c, p, how, func(w io.Writer, missing []api.Part) error {
		progress := newTally(c, "pulling "+registry.Familiar(ref), missing)
		for _, part := range missing {
			if err := s.unpack(ctx, blobs[part], read, func(r io.Reader) error { return send(w, r, part, progress) }); err != nil {
				return err
			}
			remember(part, blobs[part])
		}
		return nil
	})
	t.Reference, t.MovedBytes = ref.Context().Digest(s.found.Digest.String()).String(), read.count()
	return t, err
}

// unpack has use read all of a decompressed blob.
func (s source) unpack(ctx context.Context, blob v1.Descriptor, read *tally, use func(io.Reader) error) error {
	body, err := registry.OpenBlob(ctx, s.puller, s.ref.Context(), blob)
	if err != nil {
		return err
	}
	defer body.Close()
	decoder, err := decompressor(io.TeeReader(body, read))
	if err != nil {
		return err
	}
	defer decoder.Close()
	if err := use(explained{decoder}); err != nil {
		return err
	}
	return atEnd(explained{decoder})
}
