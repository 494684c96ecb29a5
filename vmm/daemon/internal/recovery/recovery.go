// Package recovery finds the VMs that an earlier daemon has left, by their records, their workers and their disks.
package recovery

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/ramify-vmm/ramify/snapshot/repair"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/catalog"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/disks"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/history"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/launcher"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
)

// Home is where VMs are looked for.
type Home struct {
	Records  *record.Dir
	Disks    *disks.Service
	Catalog  *catalog.Catalog
	Launcher *launcher.Launcher
	History  *history.Log
	Log      *slog.Logger
}

// A VM has been found. Its Instance is nil if it has no worker.
type VM struct {
	Record   record.Record
	Instance *launcher.Instance
}

// Find returns the VMs that have a record or a disk. Any other worker is a spare, a warm VM, or one that was
// never acknowledged or was being removed, and is ended. But if records have been lost, it may be one of
// theirs, and is returned too.
func (h Home) Find(ctx context.Context, lost bool, repairs *repair.Report) (vms []VM, _ error) {
	all, unreadable := h.Records.Load(repairs)
	all = slices.DeleteFunc(all, func(r record.Record) bool { return h.dropUnarrived(r, repairs) })
	orphans := h.Disks.All()
	lost = lost || unreadable
	workers := map[string]*launcher.Expected{} // by the VM's id
	for _, r := range all {
		if delete(orphans, r.ID); r.Running() {
			workers[r.ID] = &launcher.Expected{Name: r.Name, Socket: r.Socket, PID: r.PID}
		}
	}
	others, err := h.Launcher.Adopt(ctx, slices.Collect(maps.Values(workers)), lost, repairs)
	if err != nil {
		return nil, err
	}
	for _, instance := range others {
		r := record.Record{ID: spec.NewID(), State: api.StateRunning, PID: instance.PID()}
		for id, d := range orphans {
			if disks.WorkerOf(d.Overlay) == instance.ID() {
				r.ID, r.Spec = id, d.Spec
			}
		}
		if _, hasDisk := orphans[r.ID]; !lost && !hasDisk {
			h.Log.Info("ending a worker that has no VM", "pid", instance.PID(), "error", instance.Kill())
			continue
		}
		delete(orphans, r.ID)
		r = recovered(r)
		repairs.Warnf("the record of worker %d is lost, so its VM is listed as %s, with no network and no variables", r.PID, r.Name)
		all, workers[r.ID] = append(all, r), &launcher.Expected{Instance: instance}
	}
	for id, d := range orphans {
		r := recovered(record.Record{ID: id, Spec: d.Spec, State: api.StateRunning})
		repairs.Warnf("the record of VM %s is lost, so its disk is listed as VM %s, with no network and no variables", d.Spec.Name, r.Name)
		all = append(all, r)
	}
	if h.Records.PredatesSuspensions() {
		found := h.listSuspensions(all)
		h.Records.Upgrade(found)
		all = append(all, found...)
	}
	h.Disks.Sweep()
	h.reconcileHistory(all)

	for _, r := range all {
		vms = append(vms, VM{r, cmp.Or(workers[r.ID], &launcher.Expected{}).Instance})
	}
	return vms, nil
}

// dropUnarrived removes the record and the disk of a VM that is still its source's. Its worker is then one with no VM.
func (h Home) dropUnarrived(r record.Record, repairs *repair.Report) bool {
	if !r.Arriving {
		return false
	}
	err := h.Disks.Remove(r.ID)
	if err == nil {
		_, _, err = h.Records.NewFile(r).Remove()
	}
	if err != nil {
		repairs.Warnf("VM %s did not arrive from another daemon, and its copy could not be removed: %v", r.Name, err)
	}
	return true
}

// recovered grants nothing, since the VM may have had restrictions. Its worker or its disk tells the sizes.
func recovered(r record.Record) record.Record {
	r.Spec = spec.Spec{Name: "recovered-" + r.ID, Machine: r.Machine, Boot: r.Boot}
	r.Created, r.Origin, r.Egress.Net = time.Now(), api.OriginCold, api.NetNone
	return r
}

// reconcileHistory only logs a failure, since nothing depends on the history.
func (h Home) reconcileHistory(records []record.Record) {
	present, err := h.Catalog.HistoryEntries()
	for _, r := range records {
		present = append(present, r.HistoryEntry())
	}
	if err == nil {
		err = h.History.Reconcile(present)
	}
	if err != nil {
		h.Log.Warn("could not bring the history up to date", "error", err)
	}
}

// listSuspensions makes records for the suspended VMs of a home whose daemon kept none. A VM
// counts if no later one has gone on from its tag.
func (h Home) listSuspensions(known []record.Record) (found []record.Record) {
	past, _ := h.History.List(history.Filter{Kind: api.KindSandbox}) // without it, a few too many are listed
	tags, _ := h.Catalog.Tags()
	for _, tag := range tags {
		meta := catalog.MetaOf(tag)
		if !meta.Suspended || meta.Owner != "" || !spec.IsID(meta.Source) || h.Catalog.NewestSuspension(meta.Name) != tag.Name ||
			slices.ContainsFunc(slices.Concat(known, found), func(r record.Record) bool { return r.ID == meta.Source || r.Name == meta.Name }) ||
			slices.ContainsFunc(past, func(e history.Entry) bool { return e.Name == meta.Name && e.Parent == meta.Key }) {
			continue
		}
		r := record.Record{ID: meta.Source, Spec: meta.Spec, Created: meta.Taken, SnapshotTag: meta.SourceTag, Suspensions: h.Catalog.ByKey(meta.Suspensions)}
		r.SetEnded(api.StateSuspended, "", nil)
		r.SetSuspension(tag.Name, catalog.KeyOf(tag))
		r.Ended, r.Origin, r.Interrupted = meta.Taken, api.OriginCold, true
		if i := slices.IndexFunc(past, func(e history.Entry) bool { return e.ID == r.ID }); i >= 0 {
			e := past[i]
			r.Created, r.Origin, r.BranchedFrom, r.Parent, r.Pool = e.Created, e.Origin, e.BranchedFrom, e.Parent, e.Pool
			if e.EndReason == api.EndIdle {
				r.Reason, r.Interrupted = record.ReasonIdle, false
			}
		}
		found = append(found, r)
	}
	return found
}
