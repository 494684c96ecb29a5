package api

// The kinds of [HistoryEntry].
const (
	KindSandbox  = "sandbox"
	KindSnapshot = "snapshot"
)

// Why a sandbox or a snapshot ended. A sandbox that ended by itself has its
// final state instead: [StateExited], [StatePanicked] or [StateDead].
const (
	EndRemoved   = "removed"
	EndSuspended = "suspended"
	EndIdle      = "idle"      // suspended for being idle
	EndMoved     = "moved"     // to another daemon
	EndExpired   = "expired"   // its time to live ran out
	EndDiscarded = "discarded" // by a shutdown
	EndReplaced  = "replaced"  // by a newer snapshot under its tag
	EndRetired   = "retired"   // the snapshot became a checkpoint
	EndLost      = "lost"      // a daemon was killed before it noted why
)

// HistoryEntry is a sandbox or a snapshot, present or past. GET /v1/history
// lists them, newest first.
type HistoryEntry struct {
	Kind string `json:"kind"`
	// ID is a sandbox's id. A snapshot has one of the same form, for history alone.
	ID string `json:"id"`
	// Name is a sandbox's name or a snapshot's tag.
	Name   string            `json:"name"`
	Named  bool              `json:"named,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`

	Image       string `json:"image,omitempty"`
	Workload    string `json:"workload,omitempty"`
	MemoryBytes int64  `json:"memory_bytes"`
	CPUs        int    `json:"cpus"`

	// Origin and Pool are a sandbox's.
	Origin string `json:"origin,omitempty"`
	Pool   string `json:"pool,omitempty"`
	// BranchedFrom is the sandbox that it was branched or captured from.
	BranchedFrom string `json:"branched_from,omitempty"`
	// SnapshotTag is the tag that a sandbox, or a snapshot's source, started from.
	SnapshotTag string `json:"snapshot_tag,omitempty"`
	// Parent is the ID of the nearest snapshot among its ancestors.
	Parent string `json:"parent,omitempty"`

	CreatedAtUnix int64 `json:"created_at_unix"`
	// EndedAtUnix is zero, and EndReason empty, while it lasts.
	EndedAtUnix int64  `json:"ended_at_unix,omitempty"`
	EndReason   string `json:"end_reason,omitempty"`
	EndDetail   string `json:"end_detail,omitempty"`
	// FinalTag holds a sandbox that was suspended.
	FinalTag string `json:"final_tag,omitempty"`
}
