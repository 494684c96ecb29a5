package client

import (
	"context"
	"io"
	"net/http"

	"github.com/ramify-vmm/ramify/vmm/api"
)

// Snapshots lists the tags.
func (c *Client) Snapshots(ctx context.Context) ([]api.Snapshot, error) {
	return call[[]api.Snapshot](ctx, c, http.MethodGet, route("snapshots"), nil)
}

// Snapshot describes one tag.
func (c *Client) Snapshot(ctx context.Context, tag string) (api.SnapshotDetail, error) {
	return call[api.SnapshotDetail](ctx, c, http.MethodGet, route("snapshots", tag, "info"), nil)
}

// MakeSnapshot boots files on the daemon's host, and stores the guest under a tag.
func (c *Client) MakeSnapshot(ctx context.Context, req api.SnapshotRequest) (api.Snapshot, error) {
	return call[api.Snapshot](ctx, c, http.MethodPost, route("snapshots"), req)
}

// RemoveSnapshot removes a tag and frees the space that nothing else reaches.
func (c *Client) RemoveSnapshot(ctx context.Context, tag string) error {
	return c.delete(ctx, route("snapshots", tag))
}

// Verify reads the given tags, or all, and checks every checksum. Damage is
// part of the result, not an error.
func (c *Client) Verify(ctx context.Context, tags ...string) (api.Verification, error) {
	return call[api.Verification](ctx, c, http.MethodPost, route("verify"), api.VerifyRequest{Tags: tags})
}

// Diff lists the ranges of memory and disk that differ between two tags.
func (c *Client) Diff(ctx context.Context, a, b string) (api.Diff, error) {
	return call[api.Diff](ctx, c, http.MethodGet, route("snapshots", a, "diff", b), nil)
}

// Compact merges a snapshot's layers, under a new tag or, if to is empty, in place.
func (c *Client) Compact(ctx context.Context, tag, to string) (api.Snapshot, error) {
	return call[api.Snapshot](ctx, c, http.MethodPost, route("snapshots", tag, "compact"), api.CompactRequest{To: to})
}

// Images lists the images in the store.
func (c *Client) Images(ctx context.Context) ([]api.Image, error) {
	return call[[]api.Image](ctx, c, http.MethodGet, route("images"), nil)
}

// ImportImage makes an image from an ext4 file, a tar archive or a saved container
// image, plain or compressed with gzip, zstd or xz.
func (c *Client) ImportImage(ctx context.Context, name string, r io.Reader) (api.Image, error) {
	return upload[api.Image](ctx, c, http.MethodPut, route("images", name), bytesType, source{r})
}

// ImportPulled is ImportImage for an archive that is on its way from a registry,
// whose manifest has that digest. Package travel makes one.
func (c *Client) ImportPulled(ctx context.Context, name, digest string, r io.Reader) (api.Image, error) {
	return upload[api.Image](ctx, c, http.MethodPut, route("images", name).with("source", digest), bytesType, source{r})
}

// RemoveImage removes an image's name. VMs and snapshots that use it go on working.
func (c *Client) RemoveImage(ctx context.Context, name string) error {
	return c.delete(ctx, route("images", name))
}
