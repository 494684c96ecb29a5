package client

import (
	"bytes"
	"context"
	"encoding/json"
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

// ReadPart writes one part of a snapshot's parcel to w, uncompressed.
func (c *Client) ReadPart(ctx context.Context, tag, digest string, w io.Writer) error {
	return c.download(ctx, route("snapshots", tag, "parts", digest), w)
}

// ReadParts has use read some parts of a snapshot's parcel, one after the other and uncompressed.
func (c *Client) ReadParts(ctx context.Context, tag string, digests []string, use func(io.Reader) error) error {
	body, err := json.Marshal(api.PartsRequest{Digests: digests})
	if err != nil {
		return err
	}
	req, err := c.request(ctx, http.MethodPost, route("snapshots", tag, "parts"), bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	return c.streamResponse(req, use)
}

// MissingParts returns the digests of the parts that the daemon lacks, or the
// reason why it would refuse the parcel under that tag. It needs the manifest to
// find chunks, which [Client.MissingAfter] gives it.
func (c *Client) MissingParts(ctx context.Context, tag string, p api.Parcel, terms api.Acceptance) ([]string, error) {
	return call[[]string](ctx, c, http.MethodPost, onTerms(route("snapshots", tag, "missing"), terms), p)
}

// MissingAfter returns the digests of the parts that [Client.ImportParcel] would need
// after start, which is its stream up to the end of the manifest.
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
