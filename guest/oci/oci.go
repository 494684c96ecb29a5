// Package oci has the rules by which ramify takes a container image, be it from an archive or
// from a registry.
//
// The package is for ramify's own programs, and makes no promise to others.
package oci

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/ramify-vmm/ramify/guest/internal/ext4"
)

const (
	// MaxBytes bounds the contents of an image.
	MaxBytes = ext4.MaxBytes
	// MaxDocument bounds an index, a manifest or a configuration.
	MaxDocument = 8 << 20

	// maxValues keeps a document of tiny values from decoding to a hundred times its size.
	maxValues = 1 << 16
	maxLayers = 1024

	ourPlatform = "linux/amd64"
)

// CheckDocument refuses JSON that is too large to decode. Its error continues a sentence about the document.
func CheckDocument(text []byte) error {
	if len(text) > MaxDocument || bytes.Count(text, []byte(",")) > maxValues {
		return fmt.Errorf("is over the limit of %d MiB or %d values", MaxDocument>>20, maxValues)
	}
	return nil
}

// Decode reads a JSON document from an untrusted source. Its errors read as those of [CheckDocument].
func Decode(text []byte, into any) error {
	if err := CheckDocument(text); err != nil {
		return err
	}
	if err := json.Unmarshal(text, into); err != nil {
		return fmt.Errorf("is malformed: %w", err)
	}
	return nil
}

// maxIndexes bounds the indexes that are read for one image, which may nest.
const maxIndexes = 64

// variants are those of amd64, from the one that runs anywhere to the one that needs most of a processor.
var variants = []string{"v1", "v2", "v3", "v4"}

// Choose returns the manifests that an index, or those within it, have for our platform: all that need the
// least of the processor, in their order. nested reads another index.
func Choose(index v1.IndexManifest, nested func(v1.Descriptor) (v1.IndexManifest, error)) (best []v1.Descriptor, _ error) {
	var foreign error
	least := len(variants)
	for queue, read := index.Manifests, 1; len(queue) > 0; queue = queue[1:] {
		d := queue[0]
		platform := *cmp.Or(d.Platform, new(v1.Platform))
		switch err, level := checkPlatform(platform), slices.Index(variants, cmp.Or(platform.Variant, "v1")); {
		case err != nil:
			foreign = cmp.Or(foreign, err)
		case d.MediaType.IsIndex() && read == maxIndexes:
			return nil, fmt.Errorf("the image has more than %d indexes; save or push just one image", maxIndexes)
		case d.MediaType.IsIndex():
			inner, err := nested(d)
			if err != nil {
				return nil, err
			}
			queue, read = slices.Concat(queue, inner.Manifests), read+1
		case level < least:
			best, least = []v1.Descriptor{d}, level
		case level == least:
			best = append(best, d)
		}
	}
	if len(best) == 0 {
		return nil, cmp.Or(foreign, errors.New("the index holds no image"))
	}
	return best, nil
}

// checkPlatform takes a missing part for ours.
func checkPlatform(p v1.Platform) error {
	platform := cmp.Or(p.OS, "linux") + "/" + cmp.Or(p.Architecture, "amd64")
	if p.Variant != "" && !slices.Contains(variants, p.Variant) {
		platform += "/" + p.Variant
	}
	if platform != ourPlatform {
		return fmt.Errorf("the image is for %.200q, and ramify runs %s; get it, or build it, with --platform %[2]s", platform, ourPlatform)
	}
	return nil
}

// CheckConfig refuses an image with that configuration and that many layers, unless it can be flattened and run.
func CheckConfig(config *v1.ConfigFile, layers int) error {
	if err := checkPlatform(v1.Platform{OS: config.OS, Architecture: config.Architecture}); err != nil {
		return err
	}
	if digests := len(config.RootFS.DiffIDs); layers != digests || layers == 0 || layers > maxLayers {
		return fmt.Errorf("the image has %d layers and digests for %d; it must have both for 1 to %d", layers, digests, maxLayers)
	}
	return nil
}
