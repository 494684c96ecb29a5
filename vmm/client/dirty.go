package client

import (
	"context"
	"io"

	"github.com/ramify-vmm/ramify/dirtylog/trace"
)

// Dirty calls use with each record of a trace of a VM's writes. It returns nil
// after the trace's end, which comes with the VM's or with the duration.
func (c *Client) Dirty(ctx context.Context, vm string, options trace.Options, use func(trace.Record) error) error {
	p := route("sandboxes", vm, "dirty").
		with("interval_us", options.Interval.Microseconds()).with("duration_us", options.Duration.Microseconds()).
		with("compare_bytes", options.CompareBytes).with("estimate", options.Estimate)
	return c.stream(ctx, p, func(body io.Reader) error { return trace.Read(body, use) })
}
