package client

import (
	"context"
	"io"
	"net/http"

	"github.com/ramify-vmm/ramify/vmm/api"
)

// Parcel describes a snapshot for another daemon, with only the names of its
// variables. Package travel builds files and registries' artifacts on the calls
// from here to [Client.ImportParcel].
func (c *Client) Parcel(ctx context.Context, tag string) (api.Parcel, error) {
	return call[api.Parcel](ctx, c, http.MethodGet, route("snapshots", tag, "parcel"), nil)
}

// ParcelWithEnv is [Client.Parcel] with the variables' values.
func (c *Client) ParcelWithEnv(ctx context.Context, tag string) (api.Parcel, error) {
	return call[api.Parcel](ctx, c, http.MethodGet, route("snapshots", tag, "parcel").with("with_env", true), nil)
}

// ReadParts has use read some parts of a snapshot's parcel, one after the other and uncompressed.
func (c *Client) ReadParts(ctx context.Context, tag string, digests []string, use func(io.Reader) error) error {
	req, err := c.jsonRequest(ctx, http.MethodPost, route("snapshots", tag, "parts"), api.PartsRequest{Digests: digests})
	if err != nil {
		return err
	}
	return c.streamResponse(req, use)
}

// MissingAfter returns the digests of the parts that [Client.ImportParcel] would need
// after start, which is its stream up to the end of the manifest. It fails if the daemon would refuse the parcel.
func (c *Client) MissingAfter(ctx context.Context, tag string, terms api.Acceptance, start io.Reader) ([]string, error) {
	return upload[[]string](ctx, c, http.MethodPost, onTerms(route("snapshots", tag, "missing"), terms), bytesType, source{start})
}

// ImportParcel tags the snapshot in stream, which is an exported file after
// decompression. It may leave out the parts that are not missing.
func (c *Client) ImportParcel(ctx context.Context, tag string, terms api.Acceptance, stream io.Reader) (api.Snapshot, error) {
	return upload[api.Snapshot](ctx, c, http.MethodPut, onTerms(route("snapshots", tag, "parcel"), terms), bytesType, source{stream})
}

func onTerms(p path, terms api.Acceptance) path {
	return p.with("replace", terms.Replace).with("max_bytes", terms.MaxBytes).with("lazy_from", terms.LazyFrom)
}

// RenewPull tells the daemon how to reach the registry of a lazy pull, and returns once it has.
func (c *Client) RenewPull(ctx context.Context, req api.PullRequest) (api.Pull, error) {
	return call[api.Pull](ctx, c, http.MethodPut, route("pulls"), req)
}
