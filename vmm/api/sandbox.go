package api

// The states of a sandbox. In all but the first two it is stopped, and a start boots its disk.
const (
	StateRunning   = "running"
	StateSuspended = "suspended" // a snapshot holds it, and a start resumes that
	StateStopped   = "stopped"   // a caller stopped it
	StateExited    = "exited"    // the guest powered off
	StatePanicked  = "panicked"  // the guest's kernel panicked
	StateDead      = "dead"      // its worker process is gone
	// StateFailed is only in the response to a partial request. It marks a VM that
	// did not start, and so does not exist.
	StateFailed = "failed"
)

// Sandbox describes one VM.
type Sandbox struct {
	ID string `json:"id"`
	// Name is the id, unless a name was given. It is the guest's hostname.
	Name string `json:"name"`
	// Named says that a caller chose the name.
	Named  bool   `json:"named,omitempty"`
	State  string `json:"state"`
	Reason string `json:"reason,omitempty"`
	// Command is that of the [CreateRequest].
	Command []string `json:"command,omitempty"`
	// EntrypointExit is set once the entry point has exited.
	EntrypointExit *Exit `json:"entrypoint_exit,omitempty"`
	// Interrupted says that a shutdown or a crash is why it is not running.
	Interrupted bool `json:"interrupted,omitempty"`
	// Pull is set while some of its disk has yet to come from a registry.
	Pull *Pull `json:"pull,omitempty"`
	// MovingTo is the URL of a daemon that may have the VM, which holds still here until that is known.
	MovingTo string `json:"moving_to,omitempty"`
	// SuspendedTo is the tag that holds a suspended VM.
	SuspendedTo string `json:"suspended_to,omitempty"`
	// PID is the worker's process id on the host that runs it, or zero once
	// the VM has ended.
	PID           int   `json:"pid"`
	CreatedAtUnix int64 `json:"created_at_unix"`

	Image       string `json:"image,omitempty"`
	Workload    string `json:"workload,omitempty"`
	MemoryBytes int64  `json:"memory_bytes"`
	DiskBytes   int64  `json:"disk_bytes"`
	CPUs        int    `json:"cpus"`
	// Tracker is how the pages that its guest writes are found.
	Tracker string `json:"tracker,omitempty"`
	// CPU is the vCPUs' baseline, if they have one.
	CPU string `json:"cpu,omitempty"`

	// Origin is how the VM was made: one of the Origin constants.
	Origin       string `json:"origin"`
	SnapshotTag  string `json:"snapshot_tag"`
	BranchedFrom string `json:"branched_from,omitempty"`
	// ReadyMicros is the time from the request that made the VM to its first response.
	ReadyMicros int64 `json:"ready_us"`
	HasBranched bool  `json:"has_branched"`
	BranchCount int   `json:"branch_count"`

	// Pool is the pool that it counts against, whether or not it was warm.
	Pool string `json:"pool,omitempty"`

	Labels map[string]string `json:"labels,omitempty"`
	// ExpiresAtUnix is when its time to live ends.
	ExpiresAtUnix  int64      `json:"expires_at_unix,omitempty"`
	IdleSecs       float64    `json:"idle_secs,omitempty"`
	MemoryLimitMiB *int64     `json:"memory_limit_mib"`
	CPULimit       *float64   `json:"cpu_limit,omitempty"`
	RateLimit      *RateLimit `json:"rate_limit,omitempty"`

	// GuestAddr is the address within its own network, and the same for every VM.
	GuestAddr string `json:"guest_addr"`
	Egress    Egress `json:"egress"`
	Ports     []Port `json:"ports,omitempty"`
	// Secrets have no values.
	Secrets []Secret `json:"secrets,omitempty"`

	Folders []Folder `json:"folders,omitempty"`

	// Phases add up to TotalMicros. Both are only in the response that made the VM.
	Phases      []Phase `json:"phases,omitempty"`
	TotalMicros int64   `json:"total_us,omitempty"`

	// These have no value here. They complete the shape that forkd's clients read.
	Netns                *string `json:"netns"`
	LastBranchMemoryPath *string `json:"last_branch_memory_path"`
}

// The ways in which a sandbox is made.
const (
	OriginCold     = "cold"
	OriginTemplate = "template"
	OriginResume   = "resume"
	OriginBranch   = "branch"
	OriginPool     = "pool"
)

// A Phase is one step of a request. Each begins where the one before it ended.
type Phase struct {
	Name   string `json:"name"`
	Micros int64  `json:"us"`
}

// CreateRequest is the body of POST /v1/sandboxes, whose response is an array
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
	// Tracker is bitmap, manual, adaptive, ring, uffd or compare. The default is that of the
	// VM that the snapshot was taken from, and otherwise bitmap.
	Tracker string `json:"tracker,omitempty"`
	// CPU is host, which is the default, or a baseline such as x86-64-v3.
	CPU string `json:"cpu,omitempty"`
	// Cold boots the kernel even if a template could be resumed. With a SnapshotTag it boots that
	// snapshot's disk, and the sizes and the processor may be given.
	Cold bool `json:"cold,omitempty"`
	// NoEntrypoint keeps a boot from starting a container image's entry point as a job.
	NoEntrypoint bool `json:"no_entrypoint,omitempty"`
	// DeferEntrypoint leaves this boot's entry point to POST /v1/sandboxes/{id}/entrypoint, so that files can be copied in first.
	DeferEntrypoint bool `json:"defer_entrypoint,omitempty"`
	// Command replaces the image's entry point, at this boot and each later one. One that begins
	// with an option is passed to that entry point instead.
	Command []string `json:"command,omitempty"`
	// Volatile spares the VM the cost of a durable disk, which then ends with its guest.
	// Such a VM is always a new one, and never a suspended VM that goes on.
	Volatile bool `json:"volatile,omitempty"`

	// Labels, and the KEY=VALUE pairs that each command gets, are laid over those
	// of the VM that the snapshot was taken from.
	Labels map[string]string `json:"labels,omitempty"`
	Env    []string          `json:"env,omitempty"`
	// Folders are mounted before anything runs. Those of the snapshot's VM stay, read-only unless that VM goes on,
	// where these have no other for the path.
	Folders []Folder `json:"folders,omitempty"`
	// TTLSecs is how long the VM runs before it is removed.
	TTLSecs float64 `json:"ttl_secs,omitempty"`
	// IdleSecs is how long the VM may go unused before it is suspended.
	IdleSecs float64 `json:"idle_secs,omitempty"`
	// Partial keeps the VMs that started even if others did not. Those are in the
	// response with [StateFailed] and a reason. If none started, the request fails.
	Partial bool `json:"partial,omitempty"`
	Network

	// MemoryLimitMiB is the host memory past which the VM is killed, and CPULimit how
	// many of the host's CPUs it may keep busy. Both need a delegated cgroup, and are
	// refused without one. Children inherit them, as does a suspended VM; 0 lifts one.
	MemoryLimitMiB *int64   `json:"memory_limit_mib,omitempty"`
	CPULimit       *float64 `json:"cpu_limit,omitempty"`
	// RateLimit is inherited likewise, and needs no cgroup.
	RateLimit *RateLimit `json:"rate_limit,omitempty"`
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
	// Replace lets the snapshot take the place of one that has the tag, once it is stored.
	// It needs N to be zero and Wait to be true.
	Replace bool `json:"replace,omitempty"`
	// Mode is live (the default), diff or full.
	Mode string `json:"mode,omitempty"`
	// DiskOnly keeps the files but not the memory, so that whatever starts from the snapshot boots.
	DiskOnly bool `json:"disk_only,omitempty"`
	// Verify compares the snapshot with the paused VM, byte for byte.
	Verify bool `json:"verify,omitempty"`
	// Wait, if false, responds once the snapshot is taken, with [SnapshotWriting].
	// It needs N to be zero.
	Wait *bool `json:"wait,omitempty"`

	// These are for the children, and mean what they do in a [CreateRequest].
	Name           string            `json:"name,omitempty"`
	Labels         map[string]string `json:"labels,omitempty"`
	Env            []string          `json:"env,omitempty"`
	Folders        []Folder          `json:"folders,omitempty"`
	TTLSecs        float64           `json:"ttl_secs,omitempty"`
	IdleSecs       float64           `json:"idle_secs,omitempty"`
	Partial        bool              `json:"partial,omitempty"`
	MemoryLimitMiB *int64            `json:"memory_limit_mib,omitempty"`
	CPULimit       *float64          `json:"cpu_limit,omitempty"`
	RateLimit      *RateLimit        `json:"rate_limit,omitempty"`
	Network

	// Diff and Live are forkd's older way to give Mode. MeasureDiff takes a diff
	// to see what it costs, and then the full snapshot that is kept.
	Diff        bool `json:"diff,omitempty"`
	Live        bool `json:"live,omitempty"`
	MeasureDiff bool `json:"measure_diff,omitempty"`
	// ParentTag must exist. It changes nothing, since a snapshot shares what it
	// can with its ancestors unasked.
	ParentTag string `json:"parent_tag,omitempty"`
}

// Branch is the response to a branch or a suspend: the snapshot, what it cost, and the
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
	// Phases add up to TotalMicros.
	Phases []Phase `json:"phases"`
	// These give the cost of a snapshot that holds only what changed.
	DiffMillis        *int64 `json:"diff_ms,omitempty"`
	DiffPhysicalBytes *int64 `json:"diff_physical_bytes,omitempty"`
	DiffLogicalBytes  *int64 `json:"diff_logical_bytes,omitempty"`
	// Rounds holds the number of pages that each round of copying took.
	Rounds []int `json:"rounds"`
	// Children holds the ids of those Sandboxes that started.
	Children  []string  `json:"children"`
	Sandboxes []Sandbox `json:"sandboxes"`
}

// SuspendRequest is the body of POST /v1/sandboxes/{id}/suspend.
type SuspendRequest struct {
	// Tag defaults to the VM's name.
	Tag string `json:"tag,omitempty"`
	// Labels are laid over the VM's own.
	Labels map[string]string `json:"labels,omitempty"`
}

// RollbackRequest is the body of POST /v1/sandboxes/{id}/rollback.
type RollbackRequest struct {
	Tag string `json:"tag"`
}

// Rollback is the response to a [RollbackRequest].
type Rollback struct {
	Sandbox
	Tag         string `json:"tag"`
	TotalMicros int64  `json:"total_us"`
}

// Pong is the response to POST /v1/sandboxes/{id}/ping.
type Pong struct {
	Pong bool `json:"pong"`
	// The rest describes a Linux guest's agent, and the Python that it keeps warm.
	PID          int    `json:"pid"`
	AgentLang    string `json:"agent_lang"`
	WarmupReady  bool   `json:"warmup_ready"`
	NumPyVersion string `json:"numpy_version"`
}
