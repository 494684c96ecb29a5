package travel

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
	"github.com/ramify-vmm/ramify/vmm/internal/registry"
)

// PullLazily is [Pull] that returns as soon as the snapshot can be resumed. The daemon then has its memory, and
// credentials to fetch the rest. If the daemon has pulled the same snapshot lazily before, only those are renewed.
func PullLazily(ctx context.Context, c *client.Client, reference string, how Arrival) (Transfer, error) {
	return pull(ctx, c, reference, how, true)
}

// RenewPull gives the daemon new credentials for a lazy pull, by the reference of its [api.Pull].
func RenewPull(ctx context.Context, c *client.Client, reference string) error {
	ref, err := registry.Parse(reference)
	if err != nil {
		return err
	}
	access, err := registry.Delegate(ctx, ref.Context().Digest(ref.Identifier()))
	if err == nil {
		_, err = c.RenewPull(ctx, access)
	}
	return registry.Explain(ref, err)
}

func (s source) pullLazily(ctx context.Context, c *client.Client, pinned name.Digest, p api.Parcel, how Arrival) (Transfer, error) {
	access, err := registry.Delegate(ctx, pinned)
	if err != nil {
		return Transfer{}, err
	}
	stored, err := c.Snapshots(ctx)
	if err != nil {
		return Transfer{}, err
	}
	if i := slices.IndexFunc(stored, func(s api.Snapshot) bool {
		return s.Reference == access.Reference && s.Bootable && (how.Tag == "" || how.Tag == s.Tag)
	}); i >= 0 {
		t := newTransfer(stored[i].Tag, p)
		t.Reference = access.Reference
		_, err := c.RenewPull(ctx, access)
		return t, err
	}
	// A name in a registry moves on to other snapshots, whose tags are then all the same.
	if how.Tag == "" && !how.Replace && slices.ContainsFunc(stored, func(s api.Snapshot) bool { return s.Tag == p.Tag }) {
		how.Tag = fmt.Sprintf("%.50s-%.12s", p.Tag, s.found.Digest.Hex)
	}
	t, err := s.pull(ctx, c, pinned, p, how)
	if err != nil {
		return t, err
	}
	if _, err = c.RenewPull(ctx, access); err != nil && !how.Replace {
		err = errors.Join(err, c.RemoveSnapshot(context.WithoutCancel(ctx), t.Tag))
	}
	return t, err
}
