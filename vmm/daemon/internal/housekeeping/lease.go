package housekeeping

import (
	"context"
	"errors"
	"strings"

	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
)

// RemoveNamed removes the VMs and the tags whose names begin with a prefix.
func (s *Service) RemoveNamed(ctx context.Context, prefix string) (failures error) {
	note := func(err error) {
		if !errors.Is(err, errs.ErrNotFound) {
			failures = errors.Join(failures, err)
		}
	}
	for _, vm := range s.VMs.List(nil) {
		if strings.HasPrefix(vm.Name, prefix) {
			note(s.VMs.Remove(ctx, vm.ID))
		}
	}
	tags, err := s.Catalog.Tags()
	for _, tag := range tags {
		// A VM that has been renamed since it was suspended still needs its tag.
		if strings.HasPrefix(tag.Name, prefix) && !s.VMs.HoldsVM(tag) {
			note(s.Catalog.Delete(ctx, tag.Name))
		}
	}
	return errors.Join(failures, err)
}
