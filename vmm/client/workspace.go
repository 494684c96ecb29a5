package client

import (
	"context"
	"net/http"

	"github.com/ramify-vmm/ramify/vmm/api"
)

// CreateWorkspace makes a workspace, and starts its sandbox from a snapshot.
func (c *Client) CreateWorkspace(ctx context.Context, req api.WorkspaceRequest) (api.Workspace, error) {
	return call[api.Workspace](ctx, c, http.MethodPost, route("workspaces"), req)
}

// Workspaces lists the workspaces.
func (c *Client) Workspaces(ctx context.Context) ([]api.Workspace, error) {
	return call[[]api.Workspace](ctx, c, http.MethodGet, route("workspaces"), nil)
}

// Workspace describes one workspace.
func (c *Client) Workspace(ctx context.Context, name string) (api.Workspace, error) {
	return call[api.Workspace](ctx, c, http.MethodGet, route("workspaces", name), nil)
}

// SuspendWorkspace stores a workspace's sandbox and ends it.
func (c *Client) SuspendWorkspace(ctx context.Context, name string) (api.Workspace, error) {
	return call[api.Workspace](ctx, c, http.MethodPost, route("workspaces", name, "suspend"), nil)
}

// ResumeWorkspace starts a new sandbox from a workspace's stored state.
func (c *Client) ResumeWorkspace(ctx context.Context, name string) (api.Workspace, error) {
	return call[api.Workspace](ctx, c, http.MethodPost, route("workspaces", name, "resume"), nil)
}

// RemoveWorkspace removes a workspace and ends its sandbox.
func (c *Client) RemoveWorkspace(ctx context.Context, name string) error {
	return c.delete(ctx, route("workspaces", name))
}
