// Package sandbox keeps the list of VMs and runs their life cycle.
//
// A VM exists once its record is written, which is the last step of the request that makes it, and
// until it is removed. Meanwhile it is running, suspended to a tag, or stopped with its disk. Whatever else
// a killed daemon leaves, the next one removes.
//
// Lock order: a tag's claim, a VM's operation lock, its disk's or its publishing lock, the table's, then one of the VM's
// activity, its endpoint and its record. No mutex is held while a worker or the store is at work, so nothing
// waits behind a slow VM but the next operation on that VM.
package sandbox

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/catalog"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/disks"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/events"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/foreground"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/history"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/launcher"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/lazy"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/network"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/peer"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/pool"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/store"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/vmtable"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

// Config is what the service needs.
type Config struct {
	// MaxSandboxes counts all but the suspended ones.
	MaxSandboxes int
	// OwnerTag returns the tag that a VM with this [spec.Spec.Owner] is suspended to.
	OwnerTag func(owner string) string

	Records    *record.Dir
	Store      *store.Store
	Catalog    *catalog.Catalog
	Disks      *disks.Service
	Pulls      *lazy.Service
	Launcher   *launcher.Launcher
	Pools      *pool.Service
	Network    *network.Service
	Peers      *peer.Service
	History    *history.Log
	Events     *events.Bus
	Drain      *syncutil.Drain
	Foreground *foreground.Counter
	Log        *slog.Logger
}

// A Service holds the VMs of one home. It is safe for concurrent use.
type Service struct {
	cfg     Config
	tasks   *syncutil.Tasks
	commits syncutil.Limiter // of disks that no flush waits for
	// lastCalls ends soon after tasks does.
	lastCalls context.Context
	vms       *vmtable.Table[*vm]
}

// New returns a service that has no VMs until [Service.Adopt].
func New(cfg Config) *Service {
	s := &Service{cfg: cfg, tasks: syncutil.NewTasks(), commits: syncutil.NewLimiter(2, time.Second), vms: vmtable.New[*vm](cfg.MaxSandboxes)}
	lastCalls, end := context.WithCancel(context.Background())
	s.lastCalls = lastCalls
	context.AfterFunc(s.tasks, func() { time.AfterFunc(adoptTimeout, end) })
	cfg.Events.Subscribe(s.followTag)
	return s
}

// Close ends the background work, and leaves the VMs running. Every call must have returned.
func (s *Service) Close() { s.tasks.Stop() }

// Changed returns a channel that is closed when a VM is next listed or started, or a name is next freed.
func (s *Service) Changed() <-chan struct{} { return s.vms.Changed() }

// register lists a VM.
func (s *Service) register(v *vm) {
	s.vms.Add(v)
	s.goWhile(v.exists, v.keepDeadline)
	if v.Read().Departure != nil {
		s.goWhile(v.exists, departing{v}.awaitOutcome)
	}
}

// find returns the VM with a name, an id, or a unique prefix of an id.
func (s *Service) find(ref string) (*vm, error) {
	switch matches := s.vms.Match(ref); len(matches) {
	case 1:
		return matches[0], nil
	case 0:
		name := s.cfg.Catalog.NewestSuspension(ref)
		if tag, _ := s.cfg.Catalog.Tag(ref); name == "" && catalog.MetaOf(tag).Suspended { // a missing tag has no metadata
			name = ref
		}
		if name != "" {
			return nil, errs.NotFound("no VM %q; `ramify resume %s` starts one from its last suspension", ref, name)
		}
		return nil, errs.NotFound("no VM %q; `ramify ls` lists them", ref)
	default:
		return nil, errs.Invalid("%q begins the ids of %d VMs; give more of it", ref, len(matches))
	}
}

// all returns the VMs, oldest first.
func (s *Service) all() []*vm {
	return slices.SortedFunc(slices.Values(s.vms.All()), func(a, b *vm) int {
		return cmp.Or(a.created.Compare(b.created), cmp.Compare(a.id, b.id))
	})
}

// Get describes one VM.
func (s *Service) Get(ref string) (api.Sandbox, error) {
	v, err := s.find(ref)
	if err != nil {
		return api.Sandbox{}, err
	}
	return v.listing(v.Read()), nil
}

// List describes the VMs that have all of the labels, oldest first.
func (s *Service) List(labels map[string]string) []api.Sandbox {
	all := []api.Sandbox{}
	for _, v := range s.all() {
		if r := v.Read(); r.HasLabels(labels) {
			all = append(all, v.listing(r))
		}
	}
	return all
}

// A Status is all that is known of a VM, its variables included. It is for dialects, not for their callers.
type Status struct {
	record.Record
	LastUse time.Time
	// HasDisk says that it has a durable one.
	HasDisk bool
}

func (v *vm) status() Status {
	_, hasDisk := v.s.cfg.Disks.Find(v.id)
	return Status{v.Read(), v.activity.LastUse(), hasDisk}
}

// Status is [Service.Get] for the daemon's own use.
func (s *Service) Status(ref string) (Status, error) {
	v, err := s.find(ref)
	if err != nil {
		return Status{}, err
	}
	return v.status(), nil
}

// Records returns those of all VMs, oldest first.
func (s *Service) Records() (all []record.Record) {
	for _, v := range s.all() {
		all = append(all, v.Read())
	}
	return all
}

// Find returns the oldest VM that matches.
func (s *Service) Find(matches func(record.Record) bool) (Status, bool) {
	for _, v := range s.all() {
		if matches(v.Read()) {
			return v.status(), true
		}
	}
	return Status{}, false
}

// Remove ends a VM at once, whatever it is doing, and deletes its disk or its suspension.
func (s *Service) Remove(ctx context.Context, ref string) error {
	v, err := s.find(ref)
	if err != nil {
		return err
	}
	return v.remove(ctx, api.EndRemoved, errs.NotFound("VM %s was removed", v.name()))
}

// remove is [vm.destroy], and also deletes the VM's own tag.
func (v *vm) remove(ctx context.Context, reason string, cause error) error {
	tag := v.ownTag()
	if err := v.destroy(ctx, reason, "", cause); err != nil || tag == "" {
		return err
	}
	// A VM is listed as suspended a moment before its suspension lets go of the tag.
	claim, err := v.s.cfg.Catalog.Await(ctx, tag)
	if err != nil {
		return err
	}
	return claim.Delete(ctx)
}

// RemoveIfStill is [Service.Remove] for a VM that was chosen for its state, which may have changed since.
func (s *Service) RemoveIfStill(ctx context.Context, id, state string) error {
	v, err := s.find(id)
	if err != nil {
		return err
	}
	return v.operate(ctx, func(context.Context, *run) error {
		if now := v.Read().State; now != state {
			return errs.Conflict("its state has become %s", now)
		}
		return s.Remove(ctx, id)
	})
}

// OwnTag returns the tag that would be removed with a VM, or "".
func (s *Service) OwnTag(id string) string {
	if v, err := s.find(id); err == nil {
		return v.ownTag()
	}
	return ""
}

// withVM runs a request that changes a VM or makes others from it. A shutdown cancels it, and the VM is not idle meanwhile.
func withVM[T any](ctx context.Context, s *Service, ref string, do func(context.Context, *vm) (T, error)) (result T, err error) {
	ctx, leave, err := s.cfg.Drain.Enter(ctx)
	if err != nil {
		return result, err
	}
	defer leave(&err)
	v, err := s.find(ref)
	if err != nil {
		return result, err
	}
	defer v.markInUse()()
	return do(ctx, v)
}
