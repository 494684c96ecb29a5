package lazy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/zstd"

	"github.com/ramify-vmm/ramify/guest/oci"
	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/internal/hostio"
	"github.com/ramify-vmm/ramify/vmm/internal/registry"
	"github.com/ramify-vmm/ramify/vmm/internal/snapstream"
)

// A source is a pushed snapshot, whose blobs are its parts in order.
type source struct {
	registry.Delegated
	blobs []v1.Descriptor
}

// open returns a source that can explain its error even if it fails.
func (s *Service) open(ctx context.Context, req api.PullRequest) (*source, error) {
	roots, _ := s.cfg.Roots(ctx) // a registry on loopback, or with an authority of its own, needs none
	way, err := registry.Accept(s.tasks, req, roots, hostio.Dialer(s.cfg.Network))
	from := &source{Delegated: way}
	if err != nil {
		return from, err
	}
	var manifest v1.Manifest
	found, err := way.Get(ctx, way.Ref)
	if err == nil {
		err = oci.Decode(found.Manifest, &manifest)
	}
	if from.blobs = manifest.Layers; err != nil {
		from.close()
	}
	return from, err
}

func (from *source) close() {
	if from != nil {
		from.Transport.CloseIdleConnections()
	}
}

// An unpacker is what the download of one chunk needs. Touching new memory for each would cost as much as hashing it.
type unpacker struct {
	decoder *zstd.Decoder
	data    []byte
}

var unpackers = sync.Pool{New: func() any {
	decoder, _ := snapstream.Decompressor(nil) // its options are valid
	return &unpacker{decoder: decoder}
}}

// download gives use the chunk's bytes, which it has yet to check.
func (from *source) download(ctx context.Context, c snapshot.PulledChunk, use func([]byte) error) error {
	if c.Place >= len(from.blobs) {
		return errors.New("the registry has another snapshot under this digest")
	}
	blob := from.blobs[c.Place]
	if err := snapstream.CheckBlob(c.Place, blob.Size, c.Bytes); err != nil {
		return err
	}
	body, err := registry.OpenBlob(ctx, from.Puller, from.Ref.Context(), blob)
	if err != nil {
		return err
	}
	defer body.Close()
	u := unpackers.Get().(*unpacker)
	defer unpackers.Put(u)
	if int64(cap(u.data)) < c.Bytes {
		u.data = make([]byte, c.Bytes)
	}
	if err = u.decoder.Reset(body); err == nil {
		_, err = io.ReadFull(u.decoder, u.data[:c.Bytes])
	}
	// The blob's own digest says more than the decoder can, and its end lets the connection be used again.
	if _, wrong := io.Copy(io.Discard, body); wrong != nil {
		return wrong
	} else if err != nil {
		return fmt.Errorf("the snapshot is damaged: layer %d cannot be unpacked: %w", c.Place, err)
	}
	return use(u.data[:c.Bytes])
}
