// Package record keeps what the next daemon needs to know of each VM.
package record

import (
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
)

const version = 2

// A Record is a VM's spec and its state. Its JSON is a stored format.
type Record struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	spec.Spec

	State  string `json:"state"`
	Reason string `json:"reason,omitempty"`
	// PID and Socket are those of its worker. The socket's name has no directory.
	PID    int    `json:"pid"`
	Socket string `json:"socket,omitempty"`
	// Console is kept here once the worker is gone.
	Console    []byte     `json:"console,omitempty"`
	Entrypoint Entrypoint `json:"entrypoint,omitzero"`

	Created time.Time `json:"created"`
	Expires time.Time `json:"expires,omitzero"`
	Ended   time.Time `json:"ended,omitzero"`

	Origin       string `json:"origin"`
	SnapshotTag  string `json:"snapshot_tag"`
	BranchedFrom string `json:"branched_from,omitempty"`
	// Parent is the last key of the lineage that it began with.
	Parent      string `json:"parent,omitempty"`
	Pool        string `json:"pool,omitempty"`
	PoolID      string `json:"pool_id,omitempty"`
	ReadyMicros int64  `json:"ready_us"`
	BranchCount int    `json:"branch_count"`
	Start       Start  `json:"start,omitzero"`

	// Volatile says that its disk ends with its guest.
	Volatile bool `json:"volatile,omitempty"`
	// Interrupted says that a shutdown or a crash is why it is not running.
	Interrupted bool `json:"interrupted,omitempty"`
	// SuspendedTo is the one of its Suspensions that holds it, or that its present run began with.
	SuspendedTo string `json:"suspended_to,omitempty"`
	// Ephemeral says that the dialect which made the VM keeps no snapshot of it by default.
	Ephemeral bool `json:"fork,omitempty"`
	// Suspensions maps the tags of the suspensions that the VM came through to
	// their snapshots' keys. It may replace those, and no others.
	Suspensions map[string]string `json:"suspensions,omitempty"`
	// RollingBack says that the guest may still have a snapshot's identity and clock.
	RollingBack bool `json:"rolling_back,omitempty"`
	// Departure says that another daemon may have the VM, so that it must not run here.
	Departure *Departure `json:"departure,omitempty"`
	// Arrival is the id of the transfer that brought it, for as long as the source may ask about that.
	Arrival string `json:"arrival,omitempty"`
	// Arriving says that it is still its source's, since its disk is not yet durable here.
	Arriving bool `json:"arriving,omitempty"`
}

// A Departure is how to ask a target for the outcome of a move.
type Departure struct {
	URL   string `json:"url"`
	Grant string `json:"grant"`
	CA    string `json:"ca,omitempty"`
}

// TimeLeft is zero only for a VM with no deadline.
func (r Record) TimeLeft() time.Duration {
	if r.Expires.IsZero() {
		return 0
	}
	return max(1, time.Until(r.Expires))
}

// Held returns an error while another daemon may have the VM.
func (r Record) Held() error {
	if r.Departure == nil {
		return nil
	}
	return errs.Conflict("VM %s holds still until %s says whether it has arrived there. If that daemon cannot, look at its VMs: "+
		"`ramify rm %[1]s` gives this copy up, and `ramify migrate %[1]s --keep` lets it go on", r.Name, r.Departure.URL)
}

// Start is the state that a VM began with. At most one field is set.
type Start struct {
	// Snapshot is the key of a tagged snapshot, and Image an image's digest.
	Snapshot string `json:"snapshot,omitempty"`
	Image    string `json:"image,omitempty"`
	// Branch says that it was a snapshot with no tag, which package branchpoints keeps.
	Branch bool `json:"branch,omitempty"`
}

// Entrypoint is what the daemon has seen of a VM's entry point.
type Entrypoint struct {
	// Exit is nil while it runs.
	Exit *api.Exit `json:"exit,omitempty"`
	// Output is the end of what it has printed.
	Output []byte `json:"output,omitempty"`
}

func check(id string, r Record) error {
	switch {
	case r.Version > version:
		return errors.New("it was written by a newer ramify")
	case r.ID != id || snapshot.CheckName(r.Name) != nil:
		return errors.New("it is not the record of this VM")
	case !slices.Contains([]string{api.StateRunning, api.StateSuspended, api.StateStopped, api.StateExited, api.StatePanicked, api.StateDead}, r.State):
		return errors.New("its state is unknown")
	case r.Running() && (filepath.Base(r.Socket) != r.Socket || filepath.Ext(r.Socket) != ".sock"):
		return errors.New("it names no socket")
	}
	return nil
}

// Running reports whether the VM has a guest.
func (r Record) Running() bool { return r.State == api.StateRunning }

// Stopped reports whether the VM has neither a guest nor a suspension, for whatever reason.
func (r Record) Stopped() bool { return !r.Running() && r.State != api.StateSuspended }

// Idle reports whether the VM was suspended for being idle, so that its next use resumes it.
func (r Record) Idle() bool { return r.State == api.StateSuspended && r.Reason == ReasonIdle }

// Expired reports whether the VM has a deadline that has passed.
func (r Record) Expired() bool { return !r.Expires.IsZero() && time.Until(r.Expires) <= 0 }

// SetTTL starts a time to live from now. Zero is none.
func (r *Record) SetTTL(ttl time.Duration) {
	if r.TTL, r.Expires = ttl, (time.Time{}); ttl > 0 {
		r.Expires = time.Now().Add(ttl)
	}
}

// SetRunning records that the VM has a guest in a worker.
func (r *Record) SetRunning(pid int, socket string) {
	if r.State != api.StateSuspended {
		r.SuspendedTo = ""
	}
	r.State, r.PID, r.Socket = api.StateRunning, pid, socket
	r.Entrypoint = Entrypoint{}
	r.Reason, r.Console, r.Ended, r.Interrupted, r.RollingBack = "", nil, time.Time{}, false, false
}

// SetEnded records that the VM has no guest any more. It keeps its ports for its next start.
func (r *Record) SetEnded(state, reason string, console []byte) {
	r.State, r.Reason, r.Console, r.Ended = state, wire.Printable(reason), console, time.Now()
	r.PID, r.Socket, r.Interrupted = 0, "", state == api.StateDead || state == api.StatePanicked
}

// SetSuspension records the tag that holds the VM, and that tag's key.
func (r *Record) SetSuspension(tag, key string) {
	suspensions := map[string]string{}
	maps.Copy(suspensions, r.Suspensions)
	r.SuspendedTo, r.Suspensions, suspensions[tag] = tag, suspensions, key
}

// Describe returns what callers see of the VM.
func (r Record) Describe() api.Sandbox {
	s := api.Sandbox{
		ID: r.ID, Name: r.Name, Named: r.Named, State: r.State, Reason: r.Reason, PID: r.PID, CreatedAtUnix: r.Created.Unix(),
		Image: r.Image, Workload: r.Workload, MemoryBytes: r.MemoryBytes, DiskBytes: r.DiskBytes, CPUs: r.CPUs, Tracker: r.Tracker, CPU: r.CPU,
		Origin: r.Origin, SnapshotTag: r.SnapshotTag, BranchedFrom: r.BranchedFrom, Pool: r.Pool,
		ReadyMicros: r.ReadyMicros, HasBranched: r.BranchCount > 0, BranchCount: r.BranchCount,
		Labels: r.Labels, IdleSecs: r.IdleSecs, MemoryLimitMiB: r.MemoryLimitMiB, CPULimit: r.CPULimit, RateLimit: r.RateLimit,
		GuestAddr: wire.GuestAddr().String(), Egress: r.Egress, Secrets: r.DescribeSecrets(), Interrupted: r.Interrupted,
		Command: r.Command, EntrypointExit: r.Entrypoint.Exit, Folders: r.Folders.Describe(),
	}
	if r.Departure != nil {
		s.MovingTo = r.Departure.URL
	}
	if r.Running() || r.Idle() {
		s.Ports = r.Ports
	}
	if r.State == api.StateSuspended {
		s.SuspendedTo = r.SuspendedTo
	}
	if !r.Expires.IsZero() {
		s.ExpiresAtUnix = r.Expires.Add(time.Second - 1).Unix()
	}
	return s
}
