package travel

import (
	"bytes"
	"context"
	"fmt"
	"io"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/ramify-vmm/ramify/guest/oci"
	"github.com/ramify-vmm/ramify/vmm/internal/registry"
)

// A source is a manifest in a registry, with the means to fetch what it names.
type source struct {
	ref       name.Reference
	puller    *remote.Puller
	found     *remote.Descriptor
	manifest  v1.Manifest
	downloads downloads
}

// find follows an index to the manifest for our platform.
func find(ctx context.Context, ref name.Reference) (s source, err error) {
	s.ref = ref
	if s.downloads, err = openDownloads(); err != nil {
		return s, err
	}
	if s.puller, err = remote.NewPuller(registry.Options(ctx)...); err != nil {
		return s, err
	}
	if s.found, err = s.puller.Get(ctx, ref); err != nil {
		return s, err
	}
	if s.found.MediaType.IsIndex() {
		if s.found, err = s.followIndex(ctx); err != nil {
			return s, err
		}
	}
	if !s.found.MediaType.IsImage() {
		return s, fmt.Errorf("%s is neither an image nor a snapshot that ramify can read: its manifest is %.100q", registry.Familiar(ref), s.found.MediaType)
	}
	if err := oci.Decode(s.found.Manifest, &s.manifest); err != nil {
		return s, fmt.Errorf("the manifest of %s %w", registry.Familiar(ref), err)
	}
	return s, nil
}

func decodeIndex(found *remote.Descriptor, err error) (index v1.IndexManifest, _ error) {
	if err != nil {
		return index, err
	} else if err := oci.Decode(found.Manifest, &index); err != nil {
		return index, fmt.Errorf("the image's index %w", err)
	}
	return index, nil
}

// followIndex returns the manifest for our platform.
func (s source) followIndex(ctx context.Context) (*remote.Descriptor, error) {
	get := func(d v1.Descriptor) (*remote.Descriptor, error) {
		return s.puller.Get(ctx, s.ref.Context().Digest(d.Digest.String()))
	}
	index, err := decodeIndex(s.found, nil)
	if err != nil {
		return nil, err
	}
	best, err := oci.Choose(index, func(d v1.Descriptor) (v1.IndexManifest, error) { return decodeIndex(get(d)) })
	if err != nil {
		return nil, err
	}
	return get(best[0])
}

// download copies a blob to w, and fails unless it is whole and matches its digest.
func (s source) download(ctx context.Context, w io.Writer, blob v1.Descriptor) error {
	body, err := registry.OpenBlob(ctx, s.puller, s.ref.Context(), blob)
	if err != nil {
		return err
	}
	defer body.Close()
	_, err = io.Copy(w, body)
	return err
}

func (s source) config(ctx context.Context) ([]byte, error) {
	if s.manifest.Config.Size > oci.MaxDocument {
		return nil, fmt.Errorf("the description of %s is over the limit of %d MiB", registry.Familiar(s.ref), oci.MaxDocument>>20)
	}
	var text bytes.Buffer
	err := s.download(ctx, &text, s.manifest.Config)
	return text.Bytes(), err
}
