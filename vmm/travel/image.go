package travel

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/ramify-vmm/ramify/guest/oci"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
	"github.com/ramify-vmm/ramify/vmm/internal/registry"
)

// EnsureImage pulls an image whose name is a reference, unless the daemon has it.
// It leaves a plain name alone, so that a typing error asks no registry.
func EnsureImage(ctx context.Context, c *client.Client, image string) error {
	if !api.IsImageReference(image) {
		return nil
	}
	ref, err := registry.Parse(image)
	if err != nil {
		return fmt.Errorf("image: %w", err)
	}
	if has, err := stored(ctx, c, ref); err != nil || has.Name != "" {
		return err
	}
	_, err = PullImage(ctx, c, image)
	return err
}

// stored returns the zero value if the daemon has no such image.
func stored(ctx context.Context, c *client.Client, ref name.Reference) (api.Image, error) {
	images, err := c.Images(ctx)
	if i := slices.IndexFunc(images, func(image api.Image) bool { return image.Name == registry.Familiar(ref) }); i >= 0 {
		return images[i], nil
	}
	return api.Image{}, err
}

// PullImage brings a container image into the daemon's store, under its reference.
// It downloads nothing if the daemon has what the reference names now.
func PullImage(ctx context.Context, c *client.Client, reference string) (api.Image, error) {
	ref, err := registry.Parse(reference)
	if err != nil {
		return api.Image{}, err
	}
	image, err := pullImage(ctx, c, ref)
	if err != nil {
		return image, fmt.Errorf("pull %s: %w", registry.Familiar(ref), registry.Explain(ref, err))
	}
	return image, nil
}

func pullImage(ctx context.Context, c *client.Client, ref name.Reference) (image api.Image, _ error) {
	s, err := find(ctx, ref)
	if err != nil {
		return image, err
	}
	if image, err = stored(ctx, c, ref); err != nil || image.Source == s.found.Digest.String() {
		return image, err
	}
	config, err := s.checkImage(ctx)
	if err != nil {
		return image, err
	}
	// If the daemon refuses the stream, this ends the downloads.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer s.downloads.trim(maxDownloads)
	err = piped(ctx, func(w io.Writer) error { return s.writeArchive(ctx, c, w, config) }, func(r io.Reader) (err error) {
		image, err = c.ImportPulled(ctx, registry.Familiar(ref), s.found.Digest.String(), r)
		return err
	})
	return image, err
}

// checkImage refuses what it can before any layer is downloaded, and returns the image's description.
func (s source) checkImage(ctx context.Context) ([]byte, error) {
	if kind := s.manifest.Config.MediaType; kind == parcelType {
		return nil, fmt.Errorf("it is a snapshot; get it with `ramify snapshot pull %s`", registry.Familiar(s.ref))
	} else if !kind.IsConfig() {
		return nil, fmt.Errorf("it is no container image, but %.100q", kind)
	}
	room := int64(oci.MaxBytes)
	for _, layer := range s.manifest.Layers {
		if room -= max(layer.Size, 0); room < 0 {
			return nil, fmt.Errorf("an image holds at most %d GiB", oci.MaxBytes>>30)
		}
	}
	text, err := s.config(ctx)
	if err != nil {
		return nil, err
	}
	var config v1.ConfigFile
	if err := oci.Decode(text, &config); err != nil {
		return nil, fmt.Errorf("the image's description %w", err)
	}
	return text, oci.CheckConfig(&config, len(s.manifest.Layers))
}

// writeArchive writes what `docker save` would.
func (s source) writeArchive(ctx context.Context, c *client.Client, w io.Writer, config []byte) error {
	archive := tar.NewWriter(w)
	add := func(name string, size int64, content io.Reader) error {
		if err := archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o644}); err != nil {
			return err
		}
		_, err := io.Copy(archive, content)
		return err
	}
	addText := func(name string, text []byte) error { return add(name, int64(len(text)), bytes.NewReader(text)) }
	progress := &client.Meter{Text: "pulling " + registry.Familiar(s.ref), Report: c.Progress}
	for _, layer := range s.manifest.Layers {
		if _, err := os.Stat(s.downloads.path(layer)); err != nil {
			progress.Total += layer.Size
		}
	}
	var layers []string
	if err := s.eachBlob(ctx, s.manifest.Layers, progress, func(i int, blob io.Reader) error {
		layers = append(layers, fmt.Sprint("layer-", i))
		return add(layers[i], s.manifest.Layers[i].Size, blob)
	}); err != nil {
		return err
	}
	listed, err := json.Marshal([]map[string]any{{"Config": "config.json", "Layers": layers}})
	return cmp.Or(err, addText("config.json", config), addText("manifest.json", listed), archive.Close())
}
