package images

import (
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
	"github.com/ramify-vmm/ramify/vmm/internal/registry"
)

// imageMeta is what the store keeps with an image that is built in, or whose name is a reference.
type imageMeta struct {
	Name    string `json:"name"`
	Source  string `json:"source,omitempty"`
	BuiltIn bool   `json:"built_in,omitempty"`
}

// storeName is an image's name in the store, where a reference would not do as that of a file.
func storeName(name string) string {
	if !api.IsImageReference(name) {
		return name
	}
	digest := sha256.Sum256([]byte(name))
	return fmt.Sprintf(".reference-%x", digest[:16])
}

// NormalizeName checks a name, and gives a reference its one spelling.
func NormalizeName(name string) (string, error) {
	if !api.IsImageReference(name) {
		return name, spec.CheckName("image", name)
	}
	ref, err := registry.Parse(name)
	if err != nil {
		return "", errs.Invalid("image: %v", err)
	}
	return registry.Familiar(ref), nil
}

// resolveName is [NormalizeName] for an image that should exist. A plain name that is not
// in use stands for NAME:latest, if that has been pulled.
func (s *Service) resolveName(name string) (string, error) {
	name, err := NormalizeName(name)
	if err != nil || api.IsImageReference(name) || IsReserved(name) {
		return name, err
	}
	if _, err := s.stored(name); errors.Is(err, errs.ErrNotFound) {
		if _, err := s.stored(name + ":latest"); err == nil {
			return name + ":latest", nil
		}
	}
	return name, nil
}
