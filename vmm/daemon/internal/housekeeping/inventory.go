package housekeeping

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/branchpoints"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/catalog"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/disks"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/images"
)

// A thing is a VM, a snapshot, a template or an image.
type thing struct {
	api.Item
	files []string // of the store, which others may share
	own   int64    // the size of what no name keeps, such as a VM's written blocks
	shape shape
	tag   string // that a suspended VM needs
	// needed says that something which is no thing needs it, or that it is damaged.
	needed bool
	// holdsVM marks a snapshot that is all there is of a suspended VM which is not listed.
	holdsVM bool
	remove  func(context.Context) error
}

// A shape is what a template is made for.
type shape struct {
	image  string
	memory int64
	cpus   int
}

// An inventory is all that is in the store at one time.
type inventory struct {
	// things has each before those that it needs: VMs, snapshots, templates and then images.
	things []thing
	pools  []shape
	usage  snapshot.Usage
}

func (s *Service) takeInventory() (inventory, error) {
	inv := inventory{usage: s.Store.Usage()}
	tags, tagsErr := s.Store.Tags()
	stored, imagesErr := s.Store.Images()
	listed, listErr := s.Images.List() // which leaves out the daemon's own
	if err := errors.Join(tagsErr, imagesErr, listErr); err != nil {
		return inv, err
	}
	for _, p := range s.Pools.List() {
		inv.pools = append(inv.pools, shape{p.Image, p.MemoryBytes, p.CPUs})
	}
	ownTags := map[string]bool{}
	for _, vm := range s.VMs.List(nil) {
		t, own := s.vmThing(vm, inv.usage), s.VMs.OwnTag(vm.ID)
		t.files, ownTags[own] = slices.Concat(t.files, inv.usage.Tags[own]), true
		inv.things = append(inv.things, t)
	}
	for _, tag := range tags {
		if !catalog.IsHidden(tag.Name) && !ownTags[tag.Name] {
			inv.things = append(inv.things, s.snapshotThing(tag, inv.usage))
		}
	}
	for _, tag := range tags {
		if strings.HasPrefix(tag.Name, catalog.TemplatePrefix) {
			inv.things = append(inv.things, s.templateThing(tag, stored, inv.usage))
		}
	}
	if count, layers := s.Shared.Held(func(vm string) bool { _, err := s.VMs.Get(vm); return err == nil }); count > 0 {
		inv.things = append(inv.things, thing{
			Item:   api.Item{Kind: api.KindTemplate, ID: "migrations", Name: "the bases of migrations"},
			own:    unnamedBytes(inv.usage, layers),
			remove: func(context.Context) error { s.Shared.Clear(); return nil },
		})
	}
	defaultImage, _, _ := s.Images.Find(s.Images.Default()) // a missing one needs no keeping
	for _, image := range stored {
		if name := images.NameOf(image); slices.ContainsFunc(listed, func(l api.Image) bool { return l.Name == name }) {
			inv.things = append(inv.things, thing{
				Item:  api.Item{Kind: api.KindImage, ID: name + "@" + image.Digest, Name: name},
				files: inv.usage.Images[image.Name], shape: shape{image: name}, needed: image.Err != nil || name == defaultImage,
				remove: func(ctx context.Context) error { return s.Images.Delete(ctx, name) },
			})
		}
	}
	return inv, nil
}

// unnamedBytes returns the size of those files that no tag and no image keeps.
func unnamedBytes(usage snapshot.Usage, files []string) (total int64) {
	sizes := map[string]int64{}
	for _, id := range files {
		sizes[id] = usage.Bytes[id]
	}
	for id := range countUsers(usage) {
		delete(sizes, id)
	}
	for _, bytes := range sizes {
		total += bytes
	}
	return total
}

// countUsers returns how many tags and images keep each file.
func countUsers(usage snapshot.Usage) map[string]int {
	users := map[string]int{}
	for _, names := range []map[string][]string{usage.Tags, usage.Images} {
		for _, files := range names {
			for _, id := range files {
				users[id]++
			}
		}
	}
	return users
}

func (s *Service) vmThing(vm api.Sandbox, usage snapshot.Usage) thing {
	t := thing{
		Item:  api.Item{Kind: api.KindStopped, ID: vm.ID, Name: vm.Name},
		files: slices.Concat(usage.Tags[disks.TagOf(vm.ID)], usage.Tags[branchpoints.TagOf(vm.ID)]),
		own:   s.Disks.OverlayBytes(vm.ID), shape: shape{vm.Image, vm.MemoryBytes, vm.CPUs},
		remove: func(ctx context.Context) error { return s.VMs.RemoveIfStill(ctx, vm.ID, vm.State) },
	}
	switch vm.State {
	case api.StateSuspended:
		t.Kind, t.tag = api.KindSuspended, vm.SuspendedTo
	case api.StateRunning:
		// This does not wait for the VM, which may hang.
		t.Kind, t.remove = api.KindRunning, func(ctx context.Context) error { return s.VMs.Remove(ctx, vm.ID) }
	}
	return t
}

func (s *Service) snapshotThing(tag snapshot.Tag, usage snapshot.Usage) thing {
	meta := catalog.MetaOf(tag)
	_, unlisted := s.VMs.Get(meta.Source)
	return thing{
		Item:  api.Item{Kind: api.KindSnapshot, ID: tag.Name + "@" + catalog.KeyOf(tag), Name: tag.Name},
		files: usage.Tags[tag.Name], shape: shape{image: meta.Image},
		needed: tag.Err != nil || s.Catalog.IsReferredTo(tag.Name), holdsVM: meta.Suspended && unlisted != nil,
		remove: func(ctx context.Context) error { return s.removeSnapshot(ctx, tag) },
	}
}

// removeSnapshot leaves a tag alone that has been replaced or come into use since the inventory.
func (s *Service) removeSnapshot(ctx context.Context, tag snapshot.Tag) error {
	claim, err := s.Catalog.Claim(tag.Name, func(now snapshot.Tag) bool {
		return !s.VMs.HoldsVM(now) && catalog.KeyOf(now) == catalog.KeyOf(tag) && !s.Catalog.IsReferredTo(tag.Name)
	})
	if errors.Is(err, errs.ErrConflict) {
		return errs.Conflict("it has changed or come into use meanwhile")
	} else if err != nil {
		return err
	}
	defer claim.Release()
	return claim.Remove(ctx, api.EndRemoved)
}

func (s *Service) templateThing(tag snapshot.Tag, stored []snapshot.Image, usage snapshot.Usage) thing {
	meta := catalog.MetaOf(tag)
	if i := slices.IndexFunc(stored, func(image snapshot.Image) bool { return image.Name == meta.Image }); i >= 0 {
		meta.Image = images.NameOf(stored[i])
	}
	return thing{
		Item:  api.Item{Kind: api.KindTemplate, ID: tag.Name, Name: meta.Image},
		files: usage.Tags[tag.Name], shape: shape{meta.Image, meta.MemoryBytes, meta.CPUs},
		remove: func(context.Context) error { return s.Store.Remove(tag.Name) },
	}
}

// measure sets each thing's Bytes to what its removal frees, after that of those before it.
func (inv inventory) measure(going []thing) (total int64) {
	users := countUsers(inv.usage)
	for i := range going {
		t := &going[i]
		t.Bytes = t.own
		for _, id := range t.files {
			if users[id]--; users[id] == 0 && !inv.usage.Open[id] {
				t.Bytes += inv.usage.Bytes[id]
			}
		}
		total += t.Bytes
	}
	return total
}
