// Package pool keeps VMs warm ahead of need, and limits how many of a pool's are in use.
package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ramify-vmm/ramify/snapshot/repair"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/catalog"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/events"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/foreground"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/images"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/jsondir"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/launcher"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

const maxPools, maxWarm = 64, 256

// Config is what the service needs.
type Config struct {
	// Dir has a file for each pool.
	Dir string
	// QueueTimeout is how long a request waits for a pool that is at its limit.
	QueueTimeout time.Duration

	Launcher   *launcher.Launcher
	Catalog    *catalog.Catalog
	Events     *events.Bus
	Drain      *syncutil.Drain
	Foreground *foreground.Counter
	Log        *slog.Logger
}

// A definition is what the next daemon needs to know of a pool. It makes the VMs anew.
type definition struct {
	// ID tells a pool from an earlier one of its name.
	ID   string       `json:"id"`
	Key  launcher.Key `json:"spec"`
	Pool api.Pool     `json:"pool"`
}

func checkDefinition(name string, d definition) error {
	if d.Pool.Name != name || d.Pool.Warm < 0 || d.Pool.Warm > maxWarm || d.Pool.Max < 0 {
		return errors.New("it is not the definition of this pool")
	}
	return nil
}

// A Service holds the pools of one home. It is safe for concurrent use.
//
// Lock order: editing, then mu. editing is held while a pool's file is written.
type Service struct {
	cfg     Config
	files   jsondir.Dir[definition]
	tasks   *syncutil.Tasks
	editing syncutil.Mutex

	mu    sync.Mutex
	pools map[string]*warmPool // by name; guarded by mu
}

// Open reads the pools, which stay empty until [Service.Start].
func Open(cfg Config, repairs *repair.Report) *Service {
	s := &Service{
		cfg: cfg, files: jsondir.Dir[definition]{Path: cfg.Dir, Durable: true, Check: checkDefinition},
		tasks: syncutil.NewTasks(), editing: syncutil.NewMutex(), pools: map[string]*warmPool{},
	}
	stored, _ := s.files.Load(repairs)
	for name, d := range stored {
		s.pools[name] = s.newPool(d)
	}
	cfg.Events.Subscribe(s.flushOutdated)
	cfg.Catalog.AddReferrer(func(tag string) bool {
		return slices.ContainsFunc(s.all(), func(p *warmPool) bool { return p.Key.Tag == tag })
	})
	return s
}

// Start begins to fill the pools.
func (s *Service) Start() {
	for _, p := range s.all() {
		s.tasks.Go(p.run)
	}
}

// Stop ends the warm VMs. Every call must have returned.
func (s *Service) Stop() { s.tasks.Stop() }

// flushOutdated only frees and refills early: a claim checks the version for itself.
func (s *Service) flushOutdated(_ context.Context, e events.Event) {
	var changed launcher.Key
	switch {
	case e.Kind == events.SnapshotCreated, e.Kind == events.SnapshotRemoved, e.Kind == events.SnapshotCompacted:
		changed.Tag = e.Name
	case e.Kind == events.ImageRemoved, e.Kind == events.ImageAdded && !images.IsBuiltIn(e.Name):
		changed.Image = e.Name
	default:
		return
	}
	for _, p := range s.all() {
		if p.Key.Tag == changed.Tag && p.Key.Image == changed.Image {
			p.vms.Flush()
		}
	}
}

// Create returns at once, and the pool fills in the background.
func (s *Service) Create(ctx context.Context, req api.PoolRequest) (_ api.Pool, err error) {
	ctx, leave, err := s.cfg.Drain.Enter(ctx)
	if err != nil {
		return api.Pool{}, err
	}
	defer leave(&err)
	d, machine, err := s.define(req)
	if err != nil {
		return api.Pool{}, err
	}
	if err := s.editing.Lock(ctx); err != nil {
		return api.Pool{}, err
	}
	defer s.editing.Unlock()
	if _, err := s.find(req.Name); err == nil {
		return api.Pool{}, errs.Conflict("pool %q exists; choose another name, or free it with `ramify pool rm %s`", req.Name, req.Name)
	}
	if len(s.all()) >= maxPools {
		return api.Pool{}, errs.Unavailable("there are %d pools, which is the limit; remove one", maxPools)
	}
	if err := s.cfg.Launcher.CheckRoom(req.Warm, machine); err != nil {
		return api.Pool{}, err
	}
	if err := s.files.Save(req.Name, d); err != nil {
		return api.Pool{}, err
	}
	p := s.newPool(d)
	s.mu.Lock()
	s.pools[req.Name] = p
	s.mu.Unlock()
	s.cfg.Events.Publish(ctx, events.Event{Kind: events.PoolCreated, Name: req.Name})
	s.tasks.Go(p.run)
	return p.describe(), nil
}

func (s *Service) define(req api.PoolRequest) (d definition, m spec.Machine, _ error) {
	if err := spec.CheckName("name", req.Name); err != nil {
		return d, m, err
	}
	if req.Warm < 0 || req.Warm > maxWarm {
		return d, m, errs.Invalid("warm is %d, and must be from 0 to %d", req.Warm, maxWarm)
	}
	if spec.ValueOr(req.Max, 1) < 1 {
		return d, m, errs.Invalid("max is %d, and must be at least 1; leave it out for no limit", *req.Max)
	}
	src, err := s.cfg.Launcher.Resolve(api.CreateRequest{
		SnapshotTag: req.SnapshotTag, Image: req.Image, Workload: req.Workload,
		MemoryBytes: req.MemoryBytes, DiskBytes: req.DiskBytes, CPUs: req.CPUs,
	}, nil)
	m = src.Spec.Machine
	return definition{ID: spec.NewID(), Key: src.Key, Pool: api.Pool{
		Name: req.Name, Warm: req.Warm, Max: spec.ValueOr(req.Max, 0), CreatedAtUnix: time.Now().Unix(),
		SnapshotTag: src.Key.Tag, Image: src.Key.Image, Workload: src.Key.Workload, MemoryBytes: m.MemoryBytes, DiskBytes: m.DiskBytes, CPUs: m.CPUs,
	}}, m, err
}

// Delete ends a pool's warm VMs. Those that were claimed run on.
func (s *Service) Delete(ctx context.Context, name string) error {
	if err := s.editing.Lock(ctx); err != nil {
		return err
	}
	defer s.editing.Unlock()
	p, err := s.find(name)
	if err != nil {
		return err
	}
	if err := s.files.Remove(name); err != nil {
		return err
	}
	s.mu.Lock()
	delete(s.pools, name)
	s.mu.Unlock()
	p.stop()
	<-p.done
	s.cfg.Events.Publish(ctx, events.Event{Kind: events.PoolRemoved, Name: name})
	return nil
}

func (s *Service) find(name string) (*warmPool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p, ok := s.pools[name]; ok {
		return p, nil
	}
	return nil, errs.NotFound("no pool %.80q; `ramify pool ls` lists them", name)
}

// all is in order of name.
func (s *Service) all() []*warmPool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Values(s.pools), func(a, b *warmPool) int { return cmp.Compare(a.Pool.Name, b.Pool.Name) })
}

// List describes the pools, in order of name.
func (s *Service) List() []api.Pool {
	all := []api.Pool{}
	for _, p := range s.all() {
		all = append(all, p.describe())
	}
	return all
}

// Get describes one pool.
func (s *Service) Get(name string) (api.Pool, error) {
	p, err := s.find(name)
	if err != nil {
		return api.Pool{}, err
	}
	return p.describe(), nil
}

// Await returns when a pool is full, or an attempt to fill it has failed.
func (s *Service) Await(ctx context.Context, name string, progress events.Progress) (_ api.Pool, err error) {
	ctx, leave, err := s.cfg.Drain.Enter(ctx)
	if err != nil {
		return api.Pool{}, err
	}
	defer leave(&err)
	p, err := s.find(name)
	if err != nil {
		return api.Pool{}, err
	}
	err = p.vms.AwaitFull(ctx, func(ready int) { progress.Say(fmt.Sprintf("%d of %d VMs are warm", ready, p.Pool.Warm)) })
	if errors.Is(err, errClosed) {
		return api.Pool{}, errs.NotFound("pool %q was removed", name)
	} else if err != nil {
		return api.Pool{}, errs.Unavailable("pool %q is not full, and goes on trying: %v", name, err)
	}
	return p.describe(), nil
}
