package travel

import (
	"bytes"
	"cmp"
	"context"
	"errors"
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
	ref      name.Reference
	puller   *remote.Puller
	found    *remote.Descriptor
	manifest v1.Manifest
}

// find follows an index to the manifest for our platform.
func find(ctx context.Context, ref name.Reference) (s source, err error) {
	s.ref = ref
	if s.puller, err = remote.NewPuller(registry.Options(ctx)...); err != nil {
		return s, err
	}
	if s.found, err = s.puller.Get(ctx, ref); err != nil {
		return s, err
	}
	if s.found.MediaType.IsIndex() {
		chosen, err := choose(s.found.Manifest)
		if err != nil {
			return s, err
		}
		if s.found, err = s.puller.Get(ctx, ref.Context().Digest(chosen.String())); err != nil {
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

func choose(text []byte) (v1.Hash, error) {
	var index v1.IndexManifest
	if err := oci.Decode(text, &index); err != nil {
		return v1.Hash{}, fmt.Errorf("the image's index %w", err)
	}
	var foreign error
	for _, d := range index.Manifests {
		err := oci.CheckPlatform(d.Platform)
		if err == nil {
			return d.Digest, nil
		}
		foreign = cmp.Or(foreign, err)
	}
	return v1.Hash{}, cmp.Or(foreign, errors.New("the image's index is empty"))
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
