package client

import (
	"context"
	"io"
	"net/http"

	"github.com/ramify-vmm/ramify/vmm/api"
)

// Stats measures what the given VMs, or all that run, take of the host.
func (c *Client) Stats(ctx context.Context, vms ...string) ([]api.Stats, error) {
	p := route("stats")
	for _, vm := range vms {
		p = p.with("sandbox", vm)
	}
	return call[[]api.Stats](ctx, c, http.MethodGet, p, nil)
}

// DiskUsage tells what takes up the store.
func (c *Client) DiskUsage(ctx context.Context) (api.DiskUsage, error) {
	return call[api.DiskUsage](ctx, c, http.MethodGet, route("df"), nil)
}

// Prune removes what is not in use. What it fails to remove is part of the result, not an error.
func (c *Client) Prune(ctx context.Context, req api.PruneRequest) (api.Removal, error) {
	return call[api.Removal](ctx, c, http.MethodPost, route("prune"), req)
}

// RemoveMany removes VMs by their labels or their state. Its failures are like those of [Client.Prune].
func (c *Client) RemoveMany(ctx context.Context, req api.RemoveRequest) (api.Removal, error) {
	return call[api.Removal](ctx, c, http.MethodPost, route("remove"), req)
}

// Lease ties the VMs and the tags whose names begin with a prefix to this call: once ctx ends, or this process
// does, the daemon removes them. It calls held when that is so. If the daemon ends first, they stay.
func (c *Client) Lease(ctx context.Context, prefix string, held func()) error {
	req, err := c.jsonRequest(ctx, http.MethodPost, route("lease"), api.LeaseRequest{Prefix: prefix})
	if err != nil {
		return err
	}
	return c.streamResponse(req, func(r io.Reader) error {
		held()
		_, err := io.Copy(io.Discard, r)
		return err
	})
}
