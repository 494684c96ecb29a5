package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/internal/registry"
	"github.com/ramify-vmm/ramify/vmm/kube/internal/status"
	"github.com/ramify-vmm/ramify/vmm/kube/v1alpha1"
	"github.com/ramify-vmm/ramify/vmm/travel"
)

// tagPrefix begins the tag of a Snapshot in each daemon that has taken or pulled it.
const tagPrefix = "kubernetes-"

func tagOf(s *v1alpha1.Snapshot) string { return tagPrefix + string(s.UID) }

// snapshot takes and pushes a Snapshot of a sandbox that is here. Its tag stays, so the node need not pull it.
func (c *controller) snapshot(ctx context.Context, s *v1alpha1.Snapshot) error {
	source, err := status.Find[v1alpha1.Sandbox](ctx, c, s.Namespace, string(s.Spec.Sandbox))
	if source == nil || source.Status.Node != c.Name || !source.HasVM() || s.Status.Reference != "" {
		return err
	} else if c.Repository == "" {
		return c.NotReady(ctx, s, "NoRepository", "the cluster has no registry for snapshots; its operator sets snapshots.repository in the chart")
	}
	var pushed travel.Transfer
	if _, err = c.Daemon.Snapshot(ctx, tagOf(s)); api.HasCode(err, api.CodeNotFound) {
		_, err = c.Daemon.Branch(ctx, source.VMName(), api.BranchRequest{Tag: tagOf(s)})
	}
	if err == nil {
		pushed, err = travel.Options{WithEnv: true}.Push(ctx, c.Daemon, tagOf(s), fmt.Sprintf("%s/%s:%.90s-%s", c.Repository, s.Namespace, s.Name, s.UID))
	}
	if err != nil {
		return errors.Join(err, c.NotReady(ctx, s, "PushFailed", err.Error()))
	}
	return c.Stored(ctx, s, pushed.Reference, source.Status.Machine)
}

// pull returns the tag of a Snapshot, whose disk may still be arriving.
func (c *controller) pull(ctx context.Context, namespace string, name v1alpha1.Name) (tag string, _ error) {
	s, err := status.Find[v1alpha1.Snapshot](ctx, c, namespace, string(name))
	if s == nil || s.Status.Reference == "" {
		return "", cmp.Or(err, fmt.Errorf("the namespace %s has no Snapshot %s that is ready", namespace, name))
	}
	if err := c.checkReference(namespace, s.Status.Reference); err != nil {
		return "", err
	}
	if _, err = c.Daemon.Snapshot(ctx, tagOf(s)); api.HasCode(err, api.CodeNotFound) {
		_, err = travel.PullLazily(ctx, c.Daemon, s.Status.Reference, travel.Arrival{Tag: tagOf(s)})
	}
	return tagOf(s), err
}

var errForbidden = errors.New("it may not be used")

// checkReference keeps a namespace from the snapshots of others, which the node's login could pull.
func (c *controller) checkReference(namespace, reference string) error {
	ref, err := registry.Parse(reference)
	if err != nil {
		return fmt.Errorf("%w: %w", errForbidden, err)
	}
	own, err := registry.Parse(c.Repository + "/" + namespace)
	if c.Repository == "" || err != nil {
		return nil // it has no snapshots
	}
	// The host is not compared, since a registry may have several names.
	path, ownPath := ref.Context().RepositoryStr(), own.Context().RepositoryStr()
	if path != ownPath && strings.HasPrefix(path, strings.TrimSuffix(ownPath, namespace)) {
		return fmt.Errorf("%w: %s is among the snapshots of another namespace", errForbidden, reference)
	}
	return nil
}
