package client

import (
	"context"
	"net/http"

	"github.com/ramify-vmm/ramify/vmm/api"
)

// CreatePool makes a pool and returns at once. A matching [Client.Create] claims from it.
func (c *Client) CreatePool(ctx context.Context, req api.PoolRequest) (api.Pool, error) {
	return call[api.Pool](ctx, c, http.MethodPost, route("pools"), req)
}

// AwaitPool returns when a pool has all its VMs ready, or an attempt to fill it has failed.
func (c *Client) AwaitPool(ctx context.Context, name string) (api.Pool, error) {
	return call[api.Pool](ctx, c, http.MethodGet, route("pools", name).with("wait", true), nil)
}

// Pools lists the pools.
func (c *Client) Pools(ctx context.Context) ([]api.Pool, error) {
	return call[[]api.Pool](ctx, c, http.MethodGet, route("pools"), nil)
}

// Pool describes one pool.
func (c *Client) Pool(ctx context.Context, name string) (api.Pool, error) {
	return call[api.Pool](ctx, c, http.MethodGet, route("pools", name), nil)
}

// RemovePool removes a pool and its ready VMs. Those that were claimed go on.
func (c *Client) RemovePool(ctx context.Context, name string) error {
	return c.delete(ctx, route("pools", name))
}
