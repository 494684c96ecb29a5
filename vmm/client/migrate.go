package client

import (
	"cmp"
	"context"
	"fmt"
	"net/http"

	"github.com/ramify-vmm/ramify/vmm/api"
)

// A Target is the daemon that a VM goes to. Both the caller and the VM's own daemon must reach it at its URL.
type Target struct {
	// URL and Token are as in a [Remote]. The token goes to the target alone.
	URL, Token string
	// CA, if set, has the certificates to trust in place of the system's authorities, in PEM form.
	CA []byte
}

// Client returns a client of the target.
func (t Target) Client() (_ *Client, err error) {
	r := Remote{URL: t.URL, Token: t.Token}
	if len(t.CA) > 0 {
		if r.Roots, err = api.ParseCA(t.CA); err != nil {
			return nil, err
		}
	}
	return NewRemote(r)
}

// Migrate moves a running VM to another daemon, or with req.Branch starts children of it there.
func (c *Client) Migrate(ctx context.Context, vm string, to Target, req api.ArrivalRequest) (api.Migration, error) {
	children := cmp.Or(req.Branch, &api.BranchRequest{})
	if err := cmp.Or(checkSecrets(req.Secrets...), checkTraits(children.Labels, children.Env, children.Secrets)); err != nil {
		return api.Migration{}, err
	}
	target, err := to.Client()
	if err != nil {
		return api.Migration{}, err
	}
	defer target.Close()
	arrival, err := call[api.Arrival](ctx, target, http.MethodPost, route("arrivals"), req)
	if err != nil {
		return api.Migration{}, fmt.Errorf("the target: %w", err)
	}
	send := api.MigrateRequest{URL: target.origin, Grant: arrival.Grant, CA: string(to.CA), Branch: req.Branch != nil}
	return call[api.Migration](ctx, c, http.MethodPost, route("sandboxes", vm, "migrate"), send)
}

// Keep lets a VM go on whose move has an unknown outcome. If the target has it too, both then run.
func (c *Client) Keep(ctx context.Context, vm string) (api.Sandbox, error) {
	return call[api.Sandbox](ctx, c, http.MethodPost, route("sandboxes", vm, "keep"), nil)
}
