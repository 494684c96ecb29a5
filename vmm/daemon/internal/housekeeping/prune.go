package housekeeping

import (
	"context"
	"errors"
	"slices"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
)

// unused returns what a prune takes. Whatever stays keeps all that it needs.
func (inv inventory) unused(req api.PruneRequest) (going []thing, keptVMs int) {
	tags, shapes, images := map[string]bool{}, map[shape]bool{}, map[string]bool{}
	for _, s := range inv.pools {
		shapes[s], images[s.image] = true, true
	}
	for _, t := range inv.things {
		var goes bool
		switch t.Kind {
		case api.KindStopped:
			goes = req.Stopped
		case api.KindSuspended:
			goes = req.Suspended
		case api.KindSnapshot:
			goes = req.Snapshots && !tags[t.Name] && (req.Suspended || !t.holdsVM)
		case api.KindTemplate:
			goes = !shapes[t.shape]
		case api.KindImage:
			goes = req.Images && !images[t.Name]
		}
		if goes && !t.needed && (req.Only == nil || slices.Contains(req.Only, t.ID)) {
			going = append(going, t)
			continue
		}
		tags[t.tag], images[t.shape.image] = true, true
		switch t.Kind {
		case api.KindRunning:
			shapes[t.shape] = true
		case api.KindStopped, api.KindSuspended:
			keptVMs++
		}
	}
	return going, keptVMs
}

// Prune removes the unused things of the kinds that are asked for.
func (s *Service) Prune(ctx context.Context, req api.PruneRequest) (api.Removal, error) {
	inv, err := s.takeInventory()
	if err != nil {
		return api.Removal{}, err
	}
	going, kept := inv.unused(req)
	inv.measure(going)
	if req.DryRun {
		for i := range going {
			going[i].remove = func(context.Context) error { return nil }
		}
	}
	return s.removeAll(ctx, going, kept)
}

// RemoveVMs removes VMs by their labels or their state.
func (s *Service) RemoveVMs(ctx context.Context, req api.RemoveRequest) (api.Removal, error) {
	if !req.All && (len(req.Labels) == 0 || req.Stopped || req.Suspended) {
		return api.Removal{}, errs.Invalid("give all or labels; stopped and suspended need all")
	}
	selected := map[string]bool{}
	for _, vm := range s.VMs.List(req.Labels) {
		selected[vm.ID] = true
	}
	inv, err := s.takeInventory()
	if err != nil {
		return api.Removal{}, err
	}
	asked := map[string]bool{api.KindRunning: true, api.KindStopped: req.Stopped || !req.All, api.KindSuspended: req.Suspended || !req.All}
	var going []thing
	kept := 0
	for _, t := range inv.things {
		if goes, isVM := asked[t.Kind]; isVM && selected[t.ID] && goes {
			going = append(going, t)
		} else if isVM && selected[t.ID] {
			kept++
		}
	}
	inv.measure(going)
	return s.removeAll(ctx, going, kept)
}

// removeAll goes on after a failure, but leaves the images that a failure may have kept in use.
func (s *Service) removeAll(ctx context.Context, going []thing, kept int) (api.Removal, error) {
	r := api.Removal{Removed: []api.Item{}, Failed: []api.Item{}, Kept: kept}
	inUse := map[string]bool{}
	for _, t := range going {
		if err := ctx.Err(); err != nil {
			return r, err
		}
		err := errs.Conflict("something that uses it has stayed")
		if t.Kind != api.KindImage || !inUse[t.Name] {
			err = t.remove(ctx)
		}
		if err == nil || errors.Is(err, errs.ErrNotFound) || errors.Is(err, snapshot.ErrNotFound) {
			r.Removed, r.FreedBytes = append(r.Removed, t.Item), r.FreedBytes+t.Bytes
		} else {
			t.Error, inUse[t.shape.image] = err.Error(), true
			r.Failed = append(r.Failed, t.Item)
		}
	}
	return r, s.Store.CollectRemoved()
}
