package api

// The values of [Snapshot.Status].
const (
	SnapshotReady   = "ready"
	SnapshotWriting = "writing" // it is on its way to the disk
	SnapshotPulling = "pulling" // it can be resumed, but is not durable until the rest has come from its registry
	SnapshotFailed  = "failed"  // it cannot be opened or was not stored; Warning says why
)

// Snapshot describes a snapshot and its tag.
type Snapshot struct {
	// Tag is empty for a branch that was not stored.
	Tag        string `json:"tag"`
	SnapshotID string `json:"snapshot_id"`
	// Dir is the store, which all snapshots share.
	Dir           string `json:"dir"`
	CreatedAtUnix int64  `json:"created_at_unix"`
	Status        string `json:"status"`
	Bootable      bool   `json:"bootable"`
	Warning       string `json:"warning,omitempty"`
	// Reference is where it was pulled from lazily, by digest, and Pull what has yet to come.
	Reference string `json:"reference,omitempty"`
	Pull      *Pull  `json:"pull,omitempty"`

	// BranchedFrom is the id of the VM that it was taken from, or
	// "compact:TAG". SourceName is that VM's name.
	BranchedFrom string `json:"branched_from,omitempty"`
	SourceName   string `json:"source_name,omitempty"`
	Suspended    bool   `json:"suspended"`
	// SourceNamed, SourceTag and Labels are that VM's Named, SnapshotTag and Labels.
	SourceNamed bool              `json:"source_named,omitempty"`
	SourceTag   string            `json:"source_tag,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`
	// ParentTag is the nearest ancestor that still has a tag.
	ParentTag string `json:"parent_tag,omitempty"`
	// RetiredAtUnix is set for a checkpoint: a snapshot that has given up its tag.
	RetiredAtUnix int64 `json:"retired_at_unix,omitempty"`

	Image       string `json:"image,omitempty"`
	Workload    string `json:"workload,omitempty"`
	MemoryBytes int64  `json:"memory_bytes"`
	DiskBytes   int64  `json:"disk_bytes"`
	CPUs        int    `json:"cpus"`
	CPU         string `json:"cpu,omitempty"`

	// DirtyPages and DirtyBlocks count the distinct pages of memory and blocks
	// of disk that were written since the previous snapshot.
	DirtyPages  int `json:"dirty_pages"`
	DirtyBlocks int `json:"dirty_blocks"`
	Layers      int `json:"layers"`
	// StoredBytes is the size of all that it reaches, and OwnBytes the disk
	// space of what no other tag reaches.
	StoredBytes int64 `json:"stored_bytes"`
	OwnBytes    int64 `json:"own_bytes"`
}

// SnapshotDetail is the response to GET /v1/snapshots/{tag}/info. The lineage is that of
// the tags that exist: no snapshot needs another's tag.
type SnapshotDetail struct {
	Snapshot
	MemoryLogicalBytes  int64  `json:"memory_logical_bytes"`
	MemoryPhysicalBytes int64  `json:"memory_physical_bytes"`
	VMStateBytes        int    `json:"vmstate_bytes"`
	ParentContentHash   string `json:"parent_content_hash,omitempty"`
	ChainDepth          int    `json:"chain_depth"`
	// Ancestors starts at the root.
	Ancestors  []string `json:"ancestors"`
	Dependents []string `json:"dependents"`
}

// SnapshotRequest is the body of POST /v1/snapshots, which boots a kernel on a
// root file system and stores the guest as it first responds.
type SnapshotRequest struct {
	Tag string `json:"tag"`
	// Kernel and Rootfs are paths on the daemon's host, in directories that it allows.
	Kernel string `json:"kernel"`
	Rootfs string `json:"rootfs"`
	// BootWaitSecs is at most 60. It has no effect, as the guest says when it is ready.
	BootWaitSecs float64 `json:"boot_wait_secs,omitempty"`
}

// CompactRequest is the body of POST /v1/snapshots/{tag}/compact.
type CompactRequest struct {
	// To is the tag of the copy. With none, the copy takes the original's place.
	To string `json:"to"`
}

// VerifyRequest is the body of POST /v1/verify.
type VerifyRequest struct {
	// Tags are the tags to check; with none, the whole store is checked.
	Tags []string `json:"tags,omitempty"`
}

// Verification is the response to a [VerifyRequest].
type Verification struct {
	OK     bool     `json:"ok"`
	Damage []Damage `json:"damage"`
}

// Damage is a file of the store that is missing or altered, and the tags and
// images that it harms.
type Damage struct {
	File    string   `json:"file"`
	Tags    []string `json:"tags"`
	Images  []string `json:"images"`
	Message string   `json:"message"`
}

// Diff is the response to GET /v1/snapshots/{tag}/diff/{other}.
type Diff struct {
	Memory      []Range `json:"memory"`
	Disk        []Range `json:"disk"`
	MemoryBytes int64   `json:"memory_bytes"`
	DiskBytes   int64   `json:"disk_bytes"`
}

// Range is a run of bytes.
type Range struct {
	Offset int64 `json:"offset"`
	Length int64 `json:"length"`
}

// Image is a root file system in the store. PUT /v1/images/{name} makes one
// from its body: a tar archive, a saved container image or an ext4 file. A name
// that is a reference, such as python:3.12, moves to the new image if it is in use.
type Image struct {
	Name          string `json:"name"`
	Digest        string `json:"digest"`
	SizeBytes     int64  `json:"size_bytes"`
	CreatedAtUnix int64  `json:"created_at_unix"`
	BuiltIn       bool   `json:"built_in"`
	// Source is the digest of the manifest that it was pulled by, as the query's source gave it.
	Source string `json:"source,omitempty"`
}
