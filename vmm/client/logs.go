package client

import (
	"context"
	"io"
)

// LogOptions select a part of a log.
type LogOptions struct {
	// Follow goes on until the log's writer ends.
	Follow bool
	// Tail, unless nil, leaves out all but so many lines of what is there already.
	Tail *int
}

// Console copies a VM's console to w.
func (c *Client) Console(ctx context.Context, vm string, w io.Writer, o LogOptions) error {
	return c.download(ctx, o.addTo(route("sandboxes", vm, "logs")), w)
}

// EntrypointOutput copies what a VM's entry point has printed to w. For a VM that has none, the error has [api.CodeNotFound].
func (c *Client) EntrypointOutput(ctx context.Context, vm string, w io.Writer, o LogOptions) error {
	return c.download(ctx, o.addTo(route("sandboxes", vm, "output")), w)
}

func (o LogOptions) addTo(p path) path {
	if o.Tail != nil {
		p = p.with("tail", *o.Tail)
	}
	return p.with("follow", o.Follow)
}
