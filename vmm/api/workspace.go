package api

// The values of [Workspace.Status].
const (
	WorkspaceRunning   = "running"
	WorkspaceSuspended = "suspended"
	WorkspaceStale     = "stale" // its sandbox ended without being suspended
)

// WorkspaceRequest is the body of POST /v1/workspaces.
type WorkspaceRequest struct {
	Name        string `json:"name"`
	SnapshotTag string `json:"snapshot_tag"`
	// MemoryLimitMiB means what it does in a [CreateRequest].
	MemoryLimitMiB *int64 `json:"memory_limit_mib,omitempty"`
}

// Workspace is a name for one line of work, which outlasts its sandboxes.
type Workspace struct {
	ID                string `json:"id"`
	Name              string `json:"name"`
	SourceSnapshotTag string `json:"source_snapshot_tag"`
	CurrentStateTag   string `json:"current_state_tag,omitempty"`
	Status            string `json:"status"`
	LiveSandboxID     string `json:"live_sandbox_id,omitempty"`
	CreatedAtUnix     int64  `json:"created_at_unix"`
	LastActiveUnix    int64  `json:"last_active_unix"`
}
