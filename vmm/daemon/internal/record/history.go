package record

import (
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/history"
)

// The reasons of a suspension that no caller asked for.
const (
	ReasonIdle     = "it was idle"
	ReasonExpired  = "its time to live ran out"
	ReasonShutdown = "the daemon was shut down"
)

// HistoryEntry describes the VM for the history.
func (r Record) HistoryEntry() history.Entry {
	e := history.Entry{Created: r.Created, HistoryEntry: api.HistoryEntry{
		Kind: api.KindSandbox, ID: r.ID, Name: r.Name, Named: r.Named, Labels: r.Labels,
		Image: r.Image, Workload: r.Workload, MemoryBytes: r.MemoryBytes, CPUs: r.CPUs,
		Origin: r.Origin, Pool: r.Pool, BranchedFrom: r.BranchedFrom, SnapshotTag: r.SnapshotTag, Parent: r.Parent,
	}}
	switch {
	case r.State == api.StateSuspended:
		e.EndedAtUnix, e.EndReason, e.FinalTag = r.Ended.Unix(), api.EndSuspended, r.SuspendedTo
		if r.Reason == ReasonIdle {
			e.EndReason = api.EndIdle
		}
	case !r.Running():
		e.EndedAtUnix, e.EndReason, e.EndDetail = r.Ended.Unix(), r.State, r.Reason
	}
	return e
}
