package client

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"

	"github.com/ramify-vmm/ramify/vmm/api"
)

// Health returns when the daemon has responded. It needs no token.
func (c *Client) Health(ctx context.Context) error {
	_, err := call[api.Health](ctx, c, http.MethodGet, topLevel("healthz"), nil)
	return err
}

// Version names the daemon's build and its API.
func (c *Client) Version(ctx context.Context) (api.Build, error) {
	return call[api.Build](ctx, c, http.MethodGet, topLevel("version"), nil)
}

// Status describes the daemon.
func (c *Client) Status(ctx context.Context) (api.Status, error) {
	return call[api.Status](ctx, c, http.MethodGet, route("status"), nil)
}

// Metrics copies the daemon's metrics to w, in Prometheus's text format.
func (c *Client) Metrics(ctx context.Context, w io.Writer) error {
	return c.download(ctx, topLevel("metrics"), w)
}

// OpenAPI copies the document that describes the daemon's API to w.
func (c *Client) OpenAPI(ctx context.Context, w io.Writer) error {
	return c.download(ctx, route("openapi.json"), w)
}

// Shutdown suspends or discards the VMs, and then the daemon ends.
func (c *Client) Shutdown(ctx context.Context, req api.ShutdownRequest) (api.Shutdown, error) {
	return call[api.Shutdown](ctx, c, http.MethodPost, route("shutdown"), req)
}

// Follow calls changed for each change in the daemon, until ctx or the connection ends.
func (c *Client) Follow(ctx context.Context, changed func(api.Change)) error {
	return c.stream(ctx, route("events"), func(r io.Reader) error {
		lines := bufio.NewScanner(r)
		for lines.Scan() {
			var change api.Change
			if err := json.Unmarshal(lines.Bytes(), &change); err != nil {
				return err
			}
			changed(change)
		}
		return cmp.Or(lines.Err(), io.ErrUnexpectedEOF)
	})
}
