package api

// Stats is what one VM takes of its host. GET /v1/stats responds with an array of them.
type Stats struct {
	ID    string `json:"id"`
	Name  string `json:"name"`
	State string `json:"state"`
	// CPUPercent is measured over a quarter of a second, and is 100 for each busy CPU of the
	// host. CPUMicros is the total since the VM last started.
	CPUPercent float64 `json:"cpu_percent"`
	CPUMicros  int64   `json:"cpu_us"`
	// MemoryBytes is the guest's size. HostMemoryBytes is what it takes of the host, with
	// each shared page divided among its users. PrivateMemoryBytes is the part that nothing shares.
	MemoryBytes        int64 `json:"memory_bytes"`
	HostMemoryBytes    int64 `json:"host_memory_bytes"`
	PrivateMemoryBytes int64 `json:"private_memory_bytes"`
	// OwnDiskBytes is the space in the store that only its disk takes.
	OwnDiskBytes int64 `json:"own_disk_bytes"`
}

// The kinds of thing that take up the store, besides [KindSnapshot].
const (
	KindImage     = "image"
	KindTemplate  = "template"
	KindRunning   = "running_vm"
	KindSuspended = "suspended_vm"
	KindStopped   = "stopped_vm"
)

// DiskUsage is the response to GET /v1/df.
type DiskUsage struct {
	// Kinds counts each shared file once, for the first kind that has it.
	Kinds []KindUsage `json:"kinds"`
	// TotalBytes is the size of the store, of which OtherBytes belongs to no kind.
	TotalBytes int64 `json:"total_bytes"`
	OtherBytes int64 `json:"other_bytes"`
	// FreeBytes is what is left of the store's file system.
	FreeBytes int64 `json:"free_bytes"`
}

// KindUsage is the space that one kind of thing takes.
type KindUsage struct {
	Kind  string `json:"kind"`
	Count int    `json:"count"`
	Bytes int64  `json:"bytes"`
	// Unused counts those that a prune of this kind would remove, and ReclaimableBytes what that would free.
	Unused           int   `json:"unused"`
	ReclaimableBytes int64 `json:"reclaimable_bytes"`
}

// PruneRequest is the body of POST /v1/prune, whose response is a [Removal]. Unused templates
// always go, and each other kind only if it is asked for. Nothing goes that a VM or a pool needs.
type PruneRequest struct {
	// DryRun removes nothing, and responds with what would go.
	DryRun    bool `json:"dry_run,omitempty"`
	Stopped   bool `json:"stopped,omitempty"`
	Suspended bool `json:"suspended,omitempty"`
	Snapshots bool `json:"snapshots,omitempty"`
	Images    bool `json:"images,omitempty"`
	// Only, unless it is absent, holds ids from a dry run. Nothing else is removed.
	Only []string `json:"only,omitzero"`
}

// RemoveRequest is the body of POST /v1/remove, whose response is a [Removal]. It needs All or Labels.
type RemoveRequest struct {
	// Labels selects the VMs that have all of them, in any state unless All is set.
	Labels map[string]string `json:"labels,omitempty"`
	// All selects the running VMs, and with Stopped or Suspended those too.
	All       bool `json:"all,omitempty"`
	Stopped   bool `json:"stopped,omitempty"`
	Suspended bool `json:"suspended,omitempty"`
}

// Removal tells what a request has removed.
type Removal struct {
	Removed []Item `json:"removed"`
	// Failed has what should have gone and has not.
	Failed []Item `json:"failed"`
	// Kept counts the suspended and stopped VMs that were not asked for.
	Kept       int   `json:"kept"`
	FreedBytes int64 `json:"freed_bytes"`
}

// An Item is one thing in a [Removal].
type Item struct {
	Kind string `json:"kind"`
	ID   string `json:"id"`
	Name string `json:"name"`
	// Bytes is the space that it frees, after the items before it.
	Bytes int64  `json:"bytes"`
	Error string `json:"error,omitempty"`
}

// LeaseRequest is the body of POST /v1/lease, whose response lasts until the caller goes away.
// The VMs and the tags whose names begin with Prefix are then removed.
type LeaseRequest struct {
	Prefix string `json:"prefix"`
}
