package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"mime/multipart"
	"net/http"
	"slices"

	"github.com/ramify-vmm/ramify/vmm/api"
)

// Create boots a VM or resumes a snapshot, and returns when each new VM has
// responded. If kernel is not nil, it is booted in place of the default one.
func (c *Client) Create(ctx context.Context, req api.CreateRequest, kernel io.Reader) ([]api.Sandbox, error) {
	if err := cmp.Or(checkText(req.Command...), checkTraits(req.Labels, req.Env, req.Secrets)); err != nil {
		return nil, err
	}
	if kernel == nil {
		return call[[]api.Sandbox](ctx, c, http.MethodPost, route("sandboxes"), req)
	}
	mediaType, body, err := withKernel(req, source{kernel})
	if err != nil {
		return nil, err
	}
	return upload[[]api.Sandbox](ctx, c, http.MethodPost, route("sandboxes"), mediaType, body)
}

// CreateOne is Create for a single VM, whatever the request's N.
func (c *Client) CreateOne(ctx context.Context, req api.CreateRequest, kernel io.Reader) (api.Sandbox, error) {
	req.N = nil
	made, err := c.Create(ctx, req, kernel)
	if err != nil {
		return api.Sandbox{}, err
	}
	if len(made) != 1 {
		return api.Sandbox{}, fmt.Errorf("the daemon made %d VMs in place of one", len(made))
	}
	return made[0], nil
}

func checkTraits(labels map[string]string, env []string, secrets []api.Secret) error {
	return cmp.Or(checkText(slices.AppendSeq(slices.Clone(env), maps.Values(labels))...), checkSecrets(secrets...))
}

// withKernel frames the two parts around the kernel, which is not buffered.
func withKernel(req api.CreateRequest, kernel io.Reader) (mediaType string, body io.Reader, err error) {
	var frame bytes.Buffer
	form := multipart.NewWriter(&frame)
	part, err := form.CreateFormField(api.RequestPart)
	if err != nil {
		return "", nil, err
	}
	if err := json.NewEncoder(part).Encode(req); err != nil {
		return "", nil, err
	}
	if _, err := form.CreateFormFile(api.KernelPart, api.KernelPart); err != nil {
		return "", nil, err
	}
	head := int64(frame.Len())
	if err := form.Close(); err != nil {
		return "", nil, err
	}
	return form.FormDataContentType(), io.MultiReader(io.LimitReader(&frame, head), kernel, &frame), nil
}

// Sandboxes lists the VMs, oldest first, those that have ended included.
func (c *Client) Sandboxes(ctx context.Context) ([]api.Sandbox, error) {
	return call[[]api.Sandbox](ctx, c, http.MethodGet, route("sandboxes"), nil)
}

// Labelled lists the VMs that have all of the labels.
func (c *Client) Labelled(ctx context.Context, labels map[string]string) ([]api.Sandbox, error) {
	p := route("sandboxes")
	for key, value := range labels {
		p = p.with("label", key+"="+value)
	}
	return call[[]api.Sandbox](ctx, c, http.MethodGet, p, nil)
}

// Sandbox describes one VM.
func (c *Client) Sandbox(ctx context.Context, vm string) (api.Sandbox, error) {
	return call[api.Sandbox](ctx, c, http.MethodGet, route("sandboxes", vm), nil)
}

// Remove ends a VM and forgets it.
func (c *Client) Remove(ctx context.Context, vm string) error {
	return c.delete(ctx, route("sandboxes", vm))
}

// Ping returns when the guest has responded.
func (c *Client) Ping(ctx context.Context, vm string) error {
	_, err := c.Agent(ctx, vm)
	return err
}

// Agent is Ping with the guest's response, which describes its agent.
func (c *Client) Agent(ctx context.Context, vm string) (api.Pong, error) {
	return call[api.Pong](ctx, c, http.MethodPost, route("sandboxes", vm, "ping"), nil)
}

// Branch takes a snapshot of a running VM and starts children from it.
func (c *Client) Branch(ctx context.Context, vm string, req api.BranchRequest) (api.Branch, error) {
	if err := checkTraits(req.Labels, req.Env, req.Secrets); err != nil {
		return api.Branch{}, err
	}
	return call[api.Branch](ctx, c, http.MethodPost, route("sandboxes", vm, "branch"), req)
}

// Suspend stores a VM under a tag and ends it.
func (c *Client) Suspend(ctx context.Context, vm string, req api.SuspendRequest) (api.Branch, error) {
	return call[api.Branch](ctx, c, http.MethodPost, route("sandboxes", vm, "suspend"), req)
}

// Rollback puts a running VM back to a tag.
func (c *Client) Rollback(ctx context.Context, vm, tag string) (api.Rollback, error) {
	return call[api.Rollback](ctx, c, http.MethodPost, route("sandboxes", vm, "rollback"), api.RollbackRequest{Tag: tag})
}

// AllowAccess lets the holder of a token work in one VM for a while.
func (c *Client) AllowAccess(ctx context.Context, vm string, req api.AccessRequest) error {
	_, err := call[struct{}](ctx, c, http.MethodPost, route("sandboxes", vm, "access"), req)
	return err
}
