package travel

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/zstd"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
	"github.com/ramify-vmm/ramify/vmm/internal/registry"
	"github.com/ramify-vmm/ramify/vmm/internal/snapstream"
)

// Push sends a snapshot to a registry, without the chunks that the repository has.
func Push(ctx context.Context, c *client.Client, tag, reference string) (Transfer, error) {
	return Options{}.Push(ctx, c, tag, reference)
}

// Push is the function of that name, with these options.
func (o Options) Push(ctx context.Context, c *client.Client, tag, reference string) (Transfer, error) {
	ref, err := registry.Parse(reference)
	if err != nil {
		return Transfer{}, err
	}
	p, err := o.describe(ctx, c, tag)
	if err != nil {
		return Transfer{}, err
	}
	u := &upload{
		repository: ref.Context(), parts: p.Parts, progress: newMeter(c, "pushing "+tag, p.Parts),
		blobs: map[api.Part]v1.Descriptor{}, done: newTransfer(tag, p),
	}
	err = u.run(ctx, c, p, ref)
	return u.done, registry.Explain(ref, err)
}

// An upload is one push.
type upload struct {
	repository name.Repository
	parts      []api.Part
	progress   *client.Meter
	pusher     *remote.Pusher

	mu    sync.Mutex
	blobs map[api.Part]v1.Descriptor // guarded by mu: those that the repository has
	done  Transfer                   // guarded by mu
}

func (u *upload) run(ctx context.Context, c *client.Client, p api.Parcel, ref name.Reference) (err error) {
	if u.pusher, err = remote.NewPusher(registry.Options(ctx)...); err != nil {
		return err
	}
	text, err := snapstream.Encode(p)
	if err != nil {
		return err
	}
	// The description goes first, so that a refused login costs no compressing.
	config, _, err := u.put(ctx, text, parcelType)
	if err != nil {
		return err
	}
	if err := u.findKnown(ctx); err != nil {
		return err
	}
	if err := u.sendRest(ctx, c); err != nil {
		return err
	}
	manifest := v1.Manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1, Config: config}
	for _, part := range u.parts {
		manifest.Layers = append(manifest.Layers, u.blobs[part])
	}
	raw, err := json.Marshal(manifest)
	if err != nil {
		return err
	}
	u.done.Reference = fmt.Sprintf("%s@sha256:%x", u.repository, sha256.Sum256(raw))
	return u.pusher.Put(ctx, ref, rawManifest(raw))
}

// findKnown asks for the blobs that this machine has pushed or pulled before. It
// leaves a failure for the upload to meet.
func (u *upload) findKnown(ctx context.Context) error {
	puller, err := remote.NewPuller(registry.Options(ctx)...)
	if err != nil {
		return err
	}
	group, ctx := newBlobGroup(ctx)
	for _, part := range u.parts {
		if blob, ok := recall(part); ok {
			group.Go(func() error {
				if layer, err := puller.Layer(ctx, u.repository.Digest(blob.Digest.String())); err == nil {
					if size, err := layer.Size(); err == nil && size == blob.Size {
						u.record(part, blob, false)
					}
				}
				return nil
			})
		}
	}
	return group.Wait()
}

func (u *upload) sendRest(ctx context.Context, c *client.Client) error {
	rest := slices.DeleteFunc(slices.Clone(u.parts), func(part api.Part) bool { return u.blobs[part].Size > 0 })
	if len(rest) == 0 {
		return nil
	}
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(min(registry.Parallel, runtime.NumCPU())))
	if err != nil {
		return err
	}
	group, ctx := newBlobGroup(ctx)
	err = readParts(ctx, c, u.done.Tag, rest, func(part api.Part, r io.Reader) error {
		data, release, err := group.buffer(ctx, part.Bytes)
		if err != nil {
			return err
		}
		if err := copyPart(data, r, part); err != nil {
			return err
		}
		group.Go(func() error {
			defer release()
			// The HTTP client may read a body after its response, so this one is not reused.
			compressed := encoder.EncodeAll(data.Bytes(), make([]byte, 0, encoder.MaxEncodedSize(data.Len())))
			blob, sent, err := u.put(ctx, compressed, partType)
			if err == nil {
				remember(part, blob)
				u.record(part, blob, sent)
			}
			return err
		})
		return nil
	})
	return cmp.Or(group.Wait(), err)
}

// put uploads a blob, unless the repository has it.
func (u *upload) put(ctx context.Context, data []byte, kind types.MediaType) (_ v1.Descriptor, sent bool, _ error) {
	layer := &watchedLayer{Layer: static.NewLayer(data, kind)}
	blob, err := partial.Descriptor(layer)
	if err != nil {
		return v1.Descriptor{}, false, err
	}
	err = u.pusher.Upload(ctx, u.repository, layer)
	return *blob, layer.read.Load(), err
}

func (u *upload) record(part api.Part, blob v1.Descriptor, sent bool) {
	u.progress.Add(part.Bytes)
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.blobs[part] = blob; sent {
		u.done.MovedBytes += blob.Size
	}
	if sent && part != u.parts[0] {
		u.done.MovedLayers++
	}
}

// A watchedLayer is read only if the registry lacks it.
type watchedLayer struct {
	v1.Layer
	read atomic.Bool
}

func (l *watchedLayer) Compressed() (io.ReadCloser, error) {
	l.read.Store(true)
	return l.Layer.Compressed()
}

type rawManifest []byte

func (m rawManifest) RawManifest() ([]byte, error)      { return m, nil }
func (rawManifest) MediaType() (types.MediaType, error) { return types.OCIManifestSchema1, nil }
