package api

// The states of a sandbox. All but the first are final.
const (
	StateRunning  = "running"
	StateExited   = "exited"   // the guest powered off or rebooted
	StatePanicked = "panicked" // the guest's kernel panicked
	StateDead     = "dead"     // its worker process is gone
)

// Sandbox describes one VM.
type Sandbox struct {
	ID string `json:"id"`
	// Name is the id, unless a name was given. It is the guest's hostname.
	Name   string `json:"name"`
	State  string `json:"state"`
	Reason string `json:"reason,omitempty"`
	// PID is the worker's process id on the host that runs it, or zero once
	// the VM has ended.
	PID           int   `json:"pid"`
	CreatedAtUnix int64 `json:"created_at_unix"`

	Image       string `json:"image,omitempty"`
	Workload    string `json:"workload,omitempty"`
	MemoryBytes int64  `json:"memory_bytes"`
	DiskBytes   int64  `json:"disk_bytes"`
	CPUs        int    `json:"cpus"`

	// Origin is how the VM was made: one of the Origin constants.
	Origin       string `json:"origin"`
	SnapshotTag  string `json:"snapshot_tag"`
	BranchedFrom string `json:"branched_from,omitempty"`
	// ReadyMicros is the time from the request that made the VM to its first answer.
	ReadyMicros int64 `json:"ready_us"`
	HasBranched bool  `json:"has_branched"`
	BranchCount int   `json:"branch_count"`

	// These have no value here. They complete the shape that forkd's clients read.
	Netns                *string `json:"netns"`
	GuestAddr            string  `json:"guest_addr"`
	MemoryLimitMiB       *int64  `json:"memory_limit_mib"`
	LastBranchMemoryPath *string `json:"last_branch_memory_path"`
}

// The ways in which a sandbox is made.
const (
	OriginCold     = "cold"
	OriginTemplate = "template"
	OriginResume   = "resume"
	OriginBranch   = "branch"
)

// CreateRequest is the body of POST /v1/sandboxes, which answers with an array
// of [Sandbox]. With a SnapshotTag it resumes; otherwise it boots.
//
// To boot a kernel of your own, send multipart/form-data: this JSON in the
// part [RequestPart], then the file in the part [KernelPart].
type CreateRequest struct {
	SnapshotTag string `json:"snapshot_tag,omitempty"`
	// N is how many VMs to resume, 1 by default.
	N *int `json:"n,omitempty"`
	// Name names the VM. Several are named NAME-1, NAME-2 and so on.
	Name string `json:"name,omitempty"`

	Image       string `json:"image,omitempty"`
	Workload    string `json:"workload,omitempty"`
	MemoryBytes *int64 `json:"memory_bytes,omitempty"`
	DiskBytes   *int64 `json:"disk_bytes,omitempty"`
	CPUs        *int   `json:"cpus,omitempty"`
	// Cold boots the kernel even if a template could be resumed.
	Cold bool `json:"cold,omitempty"`

	// MemoryLimitMiB cannot be enforced, so a request that sets it is refused.
	MemoryLimitMiB *int64 `json:"memory_limit_mib,omitempty"`
}

// The parts of a multipart [CreateRequest], in order.
const (
	RequestPart = "request"
	KernelPart  = "kernel"
)

// BranchRequest is the body of POST /v1/sandboxes/{id}/branch.
type BranchRequest struct {
	// N is how many children to start.
	N int `json:"n,omitempty"`
	// Tag names the snapshot and makes it durable. Without a tag, children
	// start from memory alone; with neither, a tag is made up.
	Tag string `json:"tag,omitempty"`
	// Mode is live (the default), diff or full.
	Mode string `json:"mode,omitempty"`
	// Verify compares the snapshot with the paused VM, byte for byte.
	Verify bool `json:"verify,omitempty"`
}

// Branch answers a branch or a suspend: the snapshot, what it cost, and the
// children.
type Branch struct {
	Snapshot
	Mode            string `json:"mode"`
	Verified        bool   `json:"verified"`
	PauseMillis     int64  `json:"pause_ms"`
	PauseMicros     int64  `json:"pause_us"`
	ThrottledMicros int64  `json:"throttled_us"`
	CaptureMicros   int64  `json:"capture_us"`
	TotalMicros     int64  `json:"total_us"`
	// Rounds holds the number of pages that each round of copying took.
	Rounds []int `json:"rounds"`
	// Children holds the ids of Sandboxes.
	Children  []string  `json:"children"`
	Sandboxes []Sandbox `json:"sandboxes"`
}

// SuspendRequest is the body of POST /v1/sandboxes/{id}/suspend.
type SuspendRequest struct {
	// Tag defaults to the VM's name.
	Tag string `json:"tag,omitempty"`
}

// RollbackRequest is the body of POST /v1/sandboxes/{id}/rollback.
type RollbackRequest struct {
	Tag string `json:"tag"`
}

// Rollback answers a [RollbackRequest].
type Rollback struct {
	Sandbox
	Tag         string `json:"tag"`
	TotalMicros int64  `json:"total_us"`
}

// Pong answers POST /v1/sandboxes/{id}/ping.
type Pong struct {
	Pong bool `json:"pong"`
}
