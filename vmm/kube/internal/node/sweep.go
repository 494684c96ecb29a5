package node

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/kube/internal/status"
	"github.com/ramify-vmm/ramify/vmm/kube/v1alpha1"
	"github.com/ramify-vmm/ramify/vmm/travel"
)

// sweep removes what belongs to no resource. So no resource needs a finalizer, which a lost node would never remove.
//
// It reports whether a disk is still arriving, whose login may yet expire.
func (c *controller) sweep(ctx context.Context) (pulling bool, _ error) {
	// The tags come first, since a VM that is suspended meanwhile must be found for its own.
	tags, err := c.Daemon.Snapshots(ctx)
	if err != nil {
		return false, err
	}
	vms, err := c.Daemon.Sandboxes(ctx)
	kept := map[string]bool{}
	for _, vm := range vms {
		removed, failure := c.removeUnwanted(ctx, vm)
		kept[vm.Name], err = !removed, errors.Join(err, failure)
	}
	var snapshots v1alpha1.SnapshotList
	if err := errors.Join(err, c.List(ctx, &snapshots)); err != nil {
		return false, err
	}
	for _, tag := range tags {
		ofSnapshot := slices.ContainsFunc(snapshots.Items, func(s v1alpha1.Snapshot) bool { return tagOf(&s) == tag.Tag })
		if tag.Suspended && tag.Labels[nameLabel] != "" && !kept[tag.SourceName] || strings.HasPrefix(tag.Tag, tagPrefix) && !tag.Suspended && !ofSnapshot {
			err = errors.Join(err, ignoreMissing(c.Daemon.RemoveSnapshot(ctx, tag.Tag)))
		}
	}
	stalled := map[string]bool{}
	for _, vm := range vms {
		if vm.Pull != nil && vm.Labels[nameLabel] != "" {
			if pulling = true; vm.Pull.Stalled != "" && !stalled[vm.Pull.Reference] {
				stalled[vm.Pull.Reference], err = true, errors.Join(err, travel.RenewPull(ctx, c.Daemon, vm.Pull.Reference))
			}
		}
	}
	return pulling, err
}

// removeUnwanted asks the API server itself, since the cache may not yet have the Sandbox of a VM that has moved here.
func (c *controller) removeUnwanted(ctx context.Context, vm api.Sandbox) (removed bool, _ error) {
	if vm.Labels[nameLabel] == "" || c.isWanted(ctx, vm.Name) {
		return false, nil
	}
	s, err := status.Find[v1alpha1.Sandbox](ctx, c.live, vm.Labels[namespaceLabel], vm.Labels[nameLabel])
	if err != nil || s != nil && s.VMName() == vm.Name {
		return false, err
	}
	return true, ignoreMissing(c.Daemon.Remove(ctx, vm.ID))
}
