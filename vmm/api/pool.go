package api

// PoolRequest is the body of POST /v1/pools. It describes the VMs as a
// [CreateRequest] does, and a create that describes the same claims one.
type PoolRequest struct {
	Name string `json:"name"`
	// Warm is how many VMs are kept ready.
	Warm int `json:"warm"`
	// Max, if set, is how many may be claimed and running at once.
	Max *int `json:"max,omitempty"`

	SnapshotTag string `json:"snapshot_tag,omitempty"`
	Image       string `json:"image,omitempty"`
	Workload    string `json:"workload,omitempty"`
	MemoryBytes *int64 `json:"memory_bytes,omitempty"`
	DiskBytes   *int64 `json:"disk_bytes,omitempty"`
	CPUs        *int   `json:"cpus,omitempty"`
}

// Pool describes a pool. Its counts begin anew with each daemon.
type Pool struct {
	Name string `json:"name"`
	Warm int    `json:"warm"`
	// Max is zero if there is no limit.
	Max           int   `json:"max"`
	CreatedAtUnix int64 `json:"created_at_unix"`

	SnapshotTag string `json:"snapshot_tag,omitempty"`
	Image       string `json:"image,omitempty"`
	Workload    string `json:"workload,omitempty"`
	MemoryBytes int64  `json:"memory_bytes"`
	// DiskBytes is zero for an image's default.
	DiskBytes int64 `json:"disk_bytes"`
	CPUs      int   `json:"cpus"`

	// Ready counts the parked VMs, Claimed the running sandboxes that count
	// against Max, and Queued the requests that wait for one of those to end.
	Ready   int `json:"ready"`
	Claimed int `json:"claimed"`
	Queued  int `json:"queued"`
	// Hits counts the sandboxes that were warm, Misses those that had to be
	// started, and Failures the warm VMs that died or failed their check.
	Hits     int64 `json:"hits"`
	Misses   int64 `json:"misses"`
	Failures int64 `json:"failures"`
	// Error is why the last attempt to make a VM failed.
	Error string `json:"error,omitempty"`
	// PIDs are the workers of the parked VMs, on the host that runs them.
	PIDs []int `json:"pids"`
}
