package workerrpc

import (
	"time"

	"github.com/ramify-vmm/ramify/dirtylog/trace"
	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm"
)

// The methods.
var (
	// Describe responds with the worker's stderr as a file.
	Describe = Method[Empty, DescribeResponse]{"describe", First}
	// Boot comes with the files that its request names, and for Linux then with a snapshot of the disk and an overlay.
	Boot = Method[BootRequest, Status]{"boot", First}
	// Restore comes with a snapshot, and then an overlay if it names one. With a hostname it goes on to the handshake, which so
	// needs no round trip, and a second response gives the result of that.
	Restore = Method[RestoreRequest, Status]{"restore", First}
	// Rebase comes with the machine's latest snapshot, in other files.
	Rebase = Method[Empty, Status]{"rebase", First}
	// WorkingSet comes with the worker's own pagemap.
	WorkingSet = Method[Empty, WorkingSetResponse]{"touched", First}
	// Latest responds with a snapshot, if the machine has one.
	Latest = Method[Empty, SnapshotResponse]{"latest", First}
	// Capture comes with two files unless it is live, and then with a read-only copy of each
	// file descriptor. It responds with a snapshot. With Verify, the caller sends back the store's
	// copy in an [Empty] message, and gets the snapshot again. A last Empty message
	// acknowledges it; without that the guest does not stay paused.
	Capture = Method[CaptureRequest, SnapshotResponse]{"capture", First}
	// Handshake responds once the guest has. A Linux guest has then been given the wall clock.
	Handshake = Method[HandshakeRequest, Status]{"greet", First}
	// Ping responds once the guest has, and changes nothing.
	Ping = Method[Empty, Status]{"ping", First}
	// Resume lets a paused guest go on, and sets a Linux guest's wall clock.
	Resume = Method[Empty, Status]{"resume", First}
	// Stall pauses a running guest for a moment, and responds once it runs again.
	Stall = Method[StallRequest, Status]{"stall", withStall}
	// Park pauses a guest, ready for a quick Wake.
	Park = Method[Empty, Status]{"park", First}
	// Wake is Resume and Handshake in one round trip.
	Wake = Method[HandshakeRequest, Status]{"wake", First}
	// Exec runs a command of the workload guest.
	Exec = Method[ExecRequest, ExecResponse]{"exec", First}
	// Agent turns the connection into one to the guest's agent, after the response.
	Agent = Method[Empty, Status]{"agent", First}
	// Broker turns the connection into that of package broker, after the response.
	Broker = Method[Empty, Status]{"broker", First}
	// Connect comes with a socket, and responds once the guest's port has accepted it. The
	// worker hangs up when that connection ends, which does not need the caller.
	Connect = Method[ConnectRequest, Status]{"connect", First}
	// Console sends the console's bytes after the response.
	Console = Method[ConsoleRequest, Status]{"console", First}
	// Watch comes with a file if it estimates, and sends a trace after the response.
	Watch = Method[WatchRequest, Status]{"watch", First}
	// Wait responds when the guest has ended.
	Wait = Method[Empty, WaitResponse]{"wait", First}
	// DeviceFault responds with the next broken device that no caller has been told of.
	DeviceFault = Method[Empty, DeviceFaultResponse]{"device-fault", withDeviceFaults}
	// AwaitFlush responds once a flush of the guest needs DiskCommitted, or has needed it.
	AwaitFlush = Method[Empty, Status]{"await-flush", withOverlays}
	// DiskCommitted says that the overlay and its base are durably part of a VM, and responds once
	// the overlay is synced. Until then flushes are held if the caller has asked for that, and ignored if not.
	DiskCommitted = Method[DiskCommittedRequest, Status]{"disk-committed", withOverlays}
	// AbsentBlock has the guest's disks repeat the reads that wait for a pull, and responds with the next block that one lacks.
	AbsentBlock = Method[AbsentBlockRequest, AbsentBlockResponse]{"absent-block", withPulls}
	// SetRateLimit replaces the machine's limit, whether or not it has a guest yet.
	SetRateLimit = Method[RateLimitRequest, Status]{"rate-limit", withRateLimit}
	// SetFolderServer comes with a socket of package folderrpc, whether or not the machine has a guest yet.
	SetFolderServer = Method[Empty, Status]{"folder-server", withFolders}
)

// An AbsentBlockRequest is Whole if no block is absent any more, and then gets its response at once.
type AbsentBlockRequest struct{ Whole bool }

// An AbsentBlockResponse names what a guest waits for.
type AbsentBlockResponse struct {
	Status
	Block snapshot.AbsentError
}

// A StallRequest says for how long.
type StallRequest struct{ Duration time.Duration }

// A DescribeResponse states the worker's version, unless that is the [First].
type DescribeResponse struct {
	Status
	Version Version `json:",omitempty"`
}

// The roles of the files of a [Boot].
const (
	KernelFile    = "kernel"
	InitramfsFile = "initramfs"
	ModulesFile   = "modules"
)

// A BootRequest is a [vmm.Guest] with the roles of the attached files, in their order.
type BootRequest struct {
	Files    []string `json:",omitempty"`
	DiskSize int64    `json:",omitempty"`
	Overlay  string   `json:",omitempty"`
	Cmdline  string   `json:",omitempty"`
	Workload string   `json:",omitempty"`
	CPU      string   `json:",omitempty"`
}

// A RestoreRequest says what follows the restore at once.
type RestoreRequest struct {
	Prefetch    *vmm.WorkingSet `json:",omitempty"`
	Hostname    string          `json:",omitempty"`
	Overlay     string          `json:",omitempty"`
	HoldFlushes bool            `json:",omitempty"`
}

// A DiskCommittedRequest names an overlay.
type DiskCommittedRequest struct {
	Overlay string `json:",omitempty"`
}

// A WorkingSetResponse has the pages that the guest has touched.
type WorkingSetResponse struct {
	Status
	WorkingSet vmm.WorkingSet `json:",omitzero"`
}

// A CaptureRequest says how to take a snapshot.
type CaptureRequest struct {
	Mode vmm.Mode `json:",omitempty"`
	// Verify compares the paused VM with what the store gives back.
	Verify bool `json:",omitempty"`
	// RAMLimit is the size past which a live snapshot goes to files.
	RAMLimit   int64 `json:",omitempty"`
	StayPaused bool  `json:",omitempty"`
}

// A SnapshotResponse comes with a snapshot.
type SnapshotResponse struct {
	Status
	// NeedsFiles says that a live capture has failed because it is past its RAMLimit.
	NeedsFiles bool      `json:",omitempty"`
	Stats      vmm.Stats `json:",omitzero"`
	// Unstored is how many bytes of the snapshot the worker holds in RAM.
	Unstored int64 `json:",omitempty"`
	// Overlay names the one for which the snapshot is a base.
	Overlay string `json:",omitempty"`
}

// A HandshakeRequest gives a Linux guest a new identity, unless Hostname is empty.
type HandshakeRequest struct {
	Hostname string `json:",omitempty"`
	// HoldFlushes takes effect in a Wake.
	HoldFlushes bool `json:",omitempty"`
}

// An ExecRequest is a command of the workload guest.
type ExecRequest struct {
	Args    []string      `json:",omitempty"`
	Timeout time.Duration `json:",omitempty"`
}

// An ExecResponse has all of a command's output.
type ExecResponse struct {
	Status
	Result         wire.Result `json:",omitzero"`
	Stdout, Stderr []byte      `json:",omitempty"`
}

// A ConnectRequest names a TCP port of the guest.
type ConnectRequest struct {
	Port uint16 `json:",omitempty"`
}

// A RateLimitRequest has the meaning of a devices.RateLimit.
type RateLimitRequest struct {
	BytesPerSec, OpsPerSec int64 `json:",omitempty"`
}

// A ConsoleRequest with Follow lasts until the guest ends.
type ConsoleRequest struct {
	Follow bool `json:",omitempty"`
}

// A WatchRequest says what to trace.
type WatchRequest struct {
	Watch trace.Options `json:",omitzero"`
}

// A WaitResponse says how the guest ended, and what it printed last.
type WaitResponse struct {
	Status
	End     vmm.End `json:",omitzero"`
	Console []byte  `json:",omitempty"`
}

// A DeviceFaultResponse says what the guest's driver did wrong.
type DeviceFaultResponse struct {
	Status
	DeviceFault string `json:",omitempty"`
}
