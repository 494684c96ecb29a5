package node

import (
	"context"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/kube/internal/status"
	"github.com/ramify-vmm/ramify/vmm/kube/v1alpha1"
)

// grant has the daemon take a token for a sandbox that is here. The API server has decided who may ask for that.
func (c *controller) grant(ctx context.Context, g *v1alpha1.Grant) error {
	s, err := status.Find[v1alpha1.Sandbox](ctx, c, g.Namespace, string(g.Spec.Sandbox))
	if s == nil || s.Status.Node != c.Name || !s.HasVM() || g.Status.Decided || g.TimeLeft() <= 0 {
		return err
	}
	here, err := c.target(ctx, c.Name)
	if err == nil {
		err = c.Daemon.AllowAccess(ctx, s.VMName(), api.AccessRequest{TokenSHA256: g.Spec.TokenSHA256, TTLSecs: g.TimeLeft().Seconds()})
	}
	if g.Status = (v1alpha1.GrantStatus{Decided: true, URL: here.URL, CA: string(here.CA), VM: s.Status.VM}); err != nil {
		g.Status = v1alpha1.GrantStatus{Decided: true, Refusal: "the Sandbox " + s.Name + " cannot be reached just now: " + err.Error()}
	}
	return c.Status().Update(ctx, g)
}
