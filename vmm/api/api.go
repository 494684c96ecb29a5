// Package api holds the JSON types of the daemon's HTTP API, which lives
// under /v1. Package client is its Go client.
//
// Sizes are in bytes. A time's name ends in its unit, and is rounded up.
package api

import (
	"time"

	"github.com/ramify-vmm/ramify/dirtylog/trace"
)

// Version is the version of the API, and the first element of its paths.
const Version = "v1"

// EventStream is the media type of a response that is a series of [Event]
// values, one a line. The daemon sends it only if the request accepts the
// type, and only if there is something to tell before the result.
const EventStream = "application/x-ndjson"

// Event is one line of an [EventStream]. The last one has a Status, and the
// Body that a plain response would have had.
type Event struct {
	Progress *Progress `json:"progress,omitempty"`
	Status   int       `json:"status,omitempty"`
	Body     any       `json:"body,omitempty"`
}

// Progress tells what a long request is doing. Total is zero unless the work
// can be measured, in bytes.
type Progress struct {
	Text  string `json:"text"`
	Done  int64  `json:"done,omitempty"`
	Total int64  `json:"total,omitempty"`
}

// Health is the response to GET /healthz.
type Health struct {
	OK bool `json:"ok"`
}

// Build is the response to GET /version.
type Build struct {
	Version string `json:"version"`
	API     string `json:"api"`
}

// The kinds of host that VMs run on.
const (
	HostKVM      = "kvm"
	HostEmulated = "emulated"
)

// Status is the response to GET /v1/status.
type Status struct {
	Running      bool   `json:"running"`
	Version      string `json:"version"`
	PID          int    `json:"pid"`
	Home         string `json:"home"`
	SnapshotRoot string `json:"snapshot_root"`
	Host         string `json:"host"`
	HostReason   string `json:"host_reason"`
	// RunsLinux is false on a KVM that runs only the workload guest.
	RunsLinux  bool  `json:"runs_linux"`
	UptimeSecs int64 `json:"uptime_secs"`
	// CPUVendor is as in CPUID, such as GenuineIntel.
	CPUVendor string `json:"cpu_vendor,omitempty"`
	// CPUFeatures is equal for hosts that show the same features to a guest with no baseline.
	CPUFeatures string `json:"cpu_features,omitempty"`
	// CPUBaselines are those that a guest can have here.
	CPUBaselines []string `json:"cpu_baselines,omitempty"`
	// Listen is the TCP address, if there is one.
	Listen string `json:"listen,omitempty"`
	// E2B is the URL of E2B's API, if that is served.
	E2B string `json:"e2b,omitempty"`
	// Protections are those that new VMs get.
	Protections []Protection `json:"protections"`
	// Warnings describe what is missing, stray or damaged in the home and the store.
	Warnings []string `json:"warnings,omitempty"`
	Usage
}

// A Protection is one of the ways in which a host is kept safe from its VMs.
type Protection struct {
	// Name is seccomp, landlock, privileges, rlimits or cgroup.
	Name    string `json:"name"`
	InForce bool   `json:"in_force"`
	// Detail says what it does, or why it is not in force.
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

// Usage counts what the daemon holds.
type Usage struct {
	Sandboxes        int `json:"sandboxes"`
	RunningSandboxes int `json:"running_sandboxes"`
	SpareWorkers     int `json:"spare_workers"`
	Snapshots        int `json:"snapshots"`
	Images           int `json:"images"`
	MaxSandboxes     int `json:"max_sandboxes"`
	Pools            int `json:"pools"`
	WarmSandboxes    int `json:"warm_sandboxes"`
	// Goroutines and Descriptors are those of the process that holds the VMs.
	// Workers counts processes of any purpose, and Files the records, the workers'
	// sockets and the store's files.
	Goroutines  int `json:"goroutines"`
	Descriptors int `json:"descriptors"`
	Workers     int `json:"workers"`
	Files       int `json:"files"`
	// UnstoredBytes is the size of the layers that are only in RAM.
	UnstoredBytes        int64 `json:"unstored_bytes"`
	UnstoredBudgetBytes  int64 `json:"unstored_budget_bytes"`
	MemoryAvailableBytes int64 `json:"memory_available_bytes"`
	MemoryReserveBytes   int64 `json:"memory_reserve_bytes"`
}

// ShutdownRequest is the body of POST /v1/shutdown.
type ShutdownRequest struct {
	// Discard removes every VM instead of suspending those that run.
	Discard bool `json:"discard,omitempty"`
}

// Shutdown is the response to POST /v1/shutdown.
type Shutdown struct {
	Suspended []Suspension `json:"suspended"`
	Discarded []string     `json:"discarded"`
}

// Suspension names the tag that holds a VM which was suspended.
type Suspension struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	Tag  string `json:"tag"`
}

// Micros is d in whole microseconds, rounded up.
func Micros(d time.Duration) int64 { return trace.Micros(d) }

// Millis is d in whole milliseconds, rounded up.
func Millis(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }
