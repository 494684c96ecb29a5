package client

import (
	"context"
	"io"
	"net/http"

	"github.com/ramify-vmm/ramify/vmm/api"
)

// Parcel describes a snapshot for another daemon. Package travel builds files
// and registries' artifacts on this call and the three that follow.
func (c *Client) Parcel(ctx context.Context, tag string) (api.Parcel, error) {
	return call[api.Parcel](ctx, c, http.MethodGet, route("snapshots", tag, "parcel"), nil)
}

// ReadPart writes one part of a snapshot's parcel to w, uncompressed.
func (c *Client) ReadPart(ctx context.Context, tag, digest string, w io.Writer) error {
	return c.download(ctx, route("snapshots", tag, "parts", digest), w)
}

// MissingParts returns the digests of the parts that the daemon lacks, or the
// reason why it would refuse the parcel under that tag.
func (c *Client) MissingParts(ctx context.Context, tag string, p api.Parcel, terms api.Acceptance) ([]string, error) {
	return call[[]string](ctx, c, http.MethodPost, onTerms(route("snapshots", tag, "missing"), terms), p)
}

// ImportParcel tags the snapshot in stream, which is an exported file after
// decompression. It may leave out the parts that are not missing.
func (c *Client) ImportParcel(ctx context.Context, tag string, terms api.Acceptance, stream io.Reader) (api.Snapshot, error) {
	return upload[api.Snapshot](ctx, c, http.MethodPut, onTerms(route("snapshots", tag, "parcel"), terms), bytesType, source{stream})
}

func onTerms(p path, terms api.Acceptance) path {
	return p.with("replace", terms.Replace).with("max_bytes", terms.MaxBytes)
}
