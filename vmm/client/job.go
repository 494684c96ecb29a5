package client

import (
	"context"
	"io"
	"net/http"

	"github.com/ramify-vmm/ramify/vmm/api"
)

// StartJob starts a command in the background, and returns at once.
func (c *Client) StartJob(ctx context.Context, vm string, req api.JobRequest) (api.Job, error) {
	if err := checkCommand(req.Args, req.Env, req.Dir); err != nil {
		return api.Job{}, err
	}
	return call[api.Job](ctx, c, http.MethodPost, route("sandboxes", vm, "jobs"), req)
}

// Jobs lists a VM's background commands, oldest first.
func (c *Client) Jobs(ctx context.Context, vm string) ([]api.Job, error) {
	return call[[]api.Job](ctx, c, http.MethodGet, route("sandboxes", vm, "jobs"), nil)
}

// Job describes one background command.
func (c *Client) Job(ctx context.Context, vm, job string) (api.Job, error) {
	return call[api.Job](ctx, c, http.MethodGet, route("sandboxes", vm, "jobs", job), nil)
}

// JobOutput copies what a job has printed to w, and with follow goes on until
// the job ends. Cancelling it leaves the job running.
func (c *Client) JobOutput(ctx context.Context, vm, job string, w io.Writer, follow bool) error {
	return c.download(ctx, route("sandboxes", vm, "jobs", job, "output").with("follow", follow), w)
}

// KillJob kills a job and all that it started. Its output stays.
func (c *Client) KillJob(ctx context.Context, vm, job string) (api.Job, error) {
	return call[api.Job](ctx, c, http.MethodDelete, route("sandboxes", vm, "jobs", job), nil)
}
