// Package container flattens a container image, as `docker save` or an OCI tool
// writes it, into one ext4 file system.
package container

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/ramify-vmm/ramify/guest/internal/ext4"
	"github.com/ramify-vmm/ramify/guest/oci"
)

const dockerManifest, ociIndex = "manifest.json", "index.json"

// An archive is the files of the outer tar.
type archive struct{ *ext4.Builder }

// Is reports whether the files of a tar are a container image and not a root file system.
func Is(files *ext4.Builder) bool {
	if files.Has("bin") {
		return false
	}
	var listed []struct{ Config string }
	return files.Has("oci-layout") || archive{files}.decode(dockerManifest, &listed) == nil && len(listed) > 0 && listed[0].Config != ""
}

// A plan names an image's files in its archive.
type plan struct {
	Config string
	Layers []string
}

func (a archive) open(name string) (io.Reader, error) {
	r, err := a.Open(name)
	if err != nil {
		return nil, fmt.Errorf("the archive lacks %.100q; save the image again", name)
	}
	return r, nil
}

// decode reads a JSON file, and checks it if it is named by its digest.
func (a archive) decode(name string, into any) error {
	r, err := a.open(name)
	if err != nil {
		return err
	}
	text, err := io.ReadAll(io.LimitReader(r, oci.MaxDocument+1))
	if err != nil {
		return err
	}
	if err := oci.Decode(text, into); err != nil {
		return fmt.Errorf("%.100q %w", name, err)
	}
	if want, ok := strings.CutPrefix(path.Clean(name), "blobs/sha256/"); ok && want != fmt.Sprintf("%x", sha256.Sum256(text)) {
		return fmt.Errorf("%.100q does not match its digest; save the image again", name)
	}
	return nil
}

var (
	errNone    = errors.New("the archive holds no image")
	errSeveral = errors.New("the archive holds several images; save just one")
)

func (a archive) plan() (plan, error) {
	if !a.Has(dockerManifest) {
		return a.planOCI()
	}
	var listed []plan
	switch err := a.decode(dockerManifest, &listed); {
	case err != nil:
		return plan{}, err
	case len(listed) == 0:
		return plan{}, errNone
	case len(listed) > 1:
		return plan{}, errSeveral
	}
	return listed[0], nil
}

func blobPath(d v1.Descriptor) string { return "blobs/" + d.Digest.Algorithm + "/" + d.Digest.Hex }

// planOCI finds the one manifest that is not for another platform, in the index or in those below it.
func (a archive) planOCI() (p plan, _ error) {
	var index v1.IndexManifest
	if err := a.decode(ociIndex, &index); err != nil {
		return p, err
	}
	best, err := oci.Choose(index, func(d v1.Descriptor) (inner v1.IndexManifest, err error) {
		err = a.decode(blobPath(d), &inner)
		return inner, err
	})
	if err != nil {
		return p, err
	} else if slices.ContainsFunc(best, func(d v1.Descriptor) bool { return d.Digest != best[0].Digest }) {
		return p, errSeveral
	}
	var manifest v1.Manifest
	err = a.decode(blobPath(best[0]), &manifest)
	p.Config = blobPath(manifest.Config)
	for _, layer := range manifest.Layers {
		p.Layers = append(p.Layers, blobPath(layer))
	}
	return p, err
}
