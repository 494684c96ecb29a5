package daemon

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"time"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/snapshot/repair"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/branchpoints"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/catalog"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/disks"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/events"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/foreground"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/history"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi/sandkiln"
	v1 "github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi/v1"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/images"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/launcher"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/lazy"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/network"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/peer"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/pool"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/recovery"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/sandbox"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/secrets"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/store"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/transfer"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/trust"
	"github.com/ramify-vmm/ramify/vmm/internal/cgroup"
	"github.com/ramify-vmm/ramify/vmm/internal/hostio"
	"github.com/ramify-vmm/ramify/vmm/internal/osutil"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

// The directories and files of the services, in the directory that holds the home's state.
const (
	socketsName    = "workers"
	historyName    = "history.db"
	assetsName     = "assets"
	kernelsName    = "kernels"
	poolsName      = "pools"
	workspacesName = "workspaces"
	arrivalsName   = "arrivals"
	secretsName    = "secrets"
	authorityName  = "secrets.key"
)

// What a zero in a [settings.Config] stands for.
const (
	defaultMaxSandboxes = 4096
	defaultQueueTimeout = 30 * time.Second
	defaultHistoryLimit = 10000
)

// serviceConfig is what the services need beside the settings.
type serviceConfig struct {
	startup
	dir, storeDir, workerProgram string
	host                         hostio.Host
	network                      hostio.Network
	outerFree                    func(context.Context) (int64, error)
	cgroups                      *cgroup.Tree
	noCgroups                    error
	log                          *slog.Logger
	subscribers                  []func(context.Context, events.Event)
}

// services are the parts of a daemon. Each uses only those above it.
type services struct {
	cfg        serviceConfig
	repairs    *repair.Report
	tasks      *syncutil.Tasks
	events     events.Bus
	feed       events.Feed
	drain      syncutil.Drain
	foreground foreground.Counter

	store        *store.Store
	history      *history.Log
	records      *record.Dir
	disks        *disks.Service
	pulls        *lazy.Service
	branchPoints *branchpoints.Service
	catalog      *catalog.Catalog
	transfers    *transfer.Service
	peers        *peer.Service
	images       *images.Service
	secrets      *secrets.Service
	launcher     *launcher.Launcher
	pools        *pool.Service
	network      *network.Service
	vms          *sandbox.Service
	workspaces   *v1.Workspaces
	sandkiln     *sandkiln.Service
}

// openServices adopts the VMs that an earlier daemon left running. The caller must keep other daemons out.
func openServices(ctx context.Context, cfg serviceConfig) (_ *services, err error) {
	in := func(name string) string { return filepath.Join(cfg.dir, name) }
	log := cfg.log
	s := &services{cfg: cfg, repairs: &repair.Report{Root: cfg.dir}, tasks: syncutil.NewTasks(), records: record.NewDir(cfg.dir, log)}
	for _, subscriber := range append(cfg.subscribers, s.feed.Observe) {
		s.events.Subscribe(subscriber)
	}
	lost := s.prepareDirs()
	if s.store, err = store.Open(cfg.storeDir, log); err != nil {
		s.records.Close()
		return nil, err
	}
	if s.history, err = history.Open(in(historyName), cmp.Or(cfg.HistoryLimit, defaultHistoryLimit), log); err != nil {
		s.records.Close()
		return nil, errors.Join(err, s.store.Close())
	}
	s.disks = disks.Open(s.store, s.repairs)
	authority := &trust.Authority{KeyFile: in(authorityName), Host: cfg.host}
	s.pulls = lazy.New(lazy.Config{Store: s.store, Network: cfg.network, Roots: authority.HostRoots, Foreground: &s.foreground, Log: log})
	s.branchPoints = branchpoints.New(s.store, log)
	s.catalog = catalog.New(catalog.Config{
		StoreLabel: cfg.Status.SnapshotRoot, Store: s.store, Pulls: s.pulls, History: s.history, Events: &s.events, Drain: &s.drain, Log: log,
	})
	s.transfers = &transfer.Service{Store: s.store, Catalog: s.catalog, Drain: &s.drain}
	s.peers = peer.New(in(arrivalsName), s.store, cfg.network)
	s.images = images.New(images.Config{
		CacheDir: in(assetsName), KernelDir: in(kernelsName), Default: cfg.DefaultImage, Host: cfg.host, Store: s.store, Events: &s.events, Drain: &s.drain, Log: log,
	})
	s.repairs.File(in(authorityName))
	s.secrets = secrets.Open(secrets.Config{Dir: in(secretsName), Authority: authority, Grants: s.grants, Settle: s.settle, Events: &s.events, Log: log}, s.repairs)
	if s.launcher, err = launcher.New(launcher.Config{
		SocketDir: in(socketsName), WorkerProgram: cfg.workerProgram, Unconfined: cfg.Unconfined, NoLinux: cfg.NoLinux,
		GuestTimeout: cfg.BootTimeout, UnstoredBudget: cfg.UnstoredBudget, Cgroups: cfg.cgroups, NoCgroups: cfg.noCgroups,
		Host: cfg.host, Store: s.store, Disks: s.disks, Pulls: s.pulls, BranchPoints: s.branchPoints, Catalog: s.catalog, Images: s.images,
		Authority: authority, Events: &s.events, Foreground: &s.foreground, Log: log,
	}); err != nil {
		s.records.Close()
		return nil, errors.Join(err, s.history.Close(), s.store.Close())
	}
	s.pools = pool.Open(pool.Config{
		Dir: in(poolsName), QueueTimeout: cmp.Or(cfg.QueueTimeout, defaultQueueTimeout),
		Launcher: s.launcher, Catalog: s.catalog, Events: &s.events, Drain: &s.drain, Foreground: &s.foreground, Log: log,
	}, s.repairs)
	s.network = network.New(cfg.network, s.secrets, cfg.Ports, log)
	s.vms = sandbox.New(sandbox.Config{
		MaxSandboxes: s.maxSandboxes(), OwnerTag: v1.WorkspaceTag,
		Records: s.records, Store: s.store, Disks: s.disks, Pulls: s.pulls, Catalog: s.catalog, Launcher: s.launcher, Pools: s.pools, Network: s.network, Peers: s.peers,
		History: s.history, Events: &s.events, Drain: &s.drain, Foreground: &s.foreground, Log: log,
	})
	s.workspaces = v1.OpenWorkspaces(in(workspacesName), s.vms, s.catalog, &s.events, s.repairs)
	s.sandkiln = &sandkiln.Service{VMs: s.vms, Catalog: s.catalog, Store: s.store, Events: &s.events, Log: log}

	if err := s.images.RemoveTemporary(); err != nil {
		s.repairs.Warnf("a root file system stays in the store until the next start: %v", err)
	}
	found, err := recovery.Home{Records: s.records, Disks: s.disks, Catalog: s.catalog, Launcher: s.launcher, History: s.history, Log: log}.Find(ctx, lost, s.repairs)
	if err == nil {
		err = s.vms.Adopt(ctx, found)
	}
	if err != nil {
		s.stop()
		return nil, errors.Join(err, s.release())
	}
	if err := s.images.RemoveKernels(s.usesKernel); err != nil {
		s.repairs.Warnf("a kernel that nothing uses stays until the next start: %v", err)
	}
	if err := s.branchPoints.Sweep(s.hasVM); err != nil {
		s.repairs.Warnf("a snapshot that no VM needs stays until the next start: %v", err)
	}
	// Only now is every layer that a running VM needs held open, and no new worker can be taken for a stray one.
	s.launcher.Start()
	s.store.Start()
	s.pools.Start()
	s.pulls.Start()
	s.tasks.Go(func() { s.secrets.Run(s.tasks) })
	s.tasks.Go(func() { s.history.Run(s.tasks, s.foreground.Yield) })
	return s, nil
}

func (s *services) hasVM(id string) bool {
	_, err := s.vms.Status(id)
	return err == nil
}

func (s *services) usesKernel(key string) bool {
	_, used := s.vms.Find(func(r record.Record) bool { return r.Kernel == key })
	return used || slices.ContainsFunc(s.store.Notes(), func(tag snapshot.Tag) bool { return catalog.MetaOf(tag).Kernel == key })
}

func (s *services) grants() (ofVMs, ofTags []spec.Grant) {
	for _, r := range s.vms.Records() {
		ofVMs = append(ofVMs, r.Secrets...)
	}
	for _, tag := range s.store.Notes() {
		ofTags = append(ofTags, catalog.MetaOf(tag).Secrets...)
	}
	return ofVMs, ofTags
}

// settle waits for the VMs and the tags that are being made now.
func (s *services) settle(ctx context.Context) bool {
	return s.drain.Settle(ctx) && s.catalog.AwaitPending(ctx) == nil
}

// close ends the warm VMs and lets go of the others, which run on. Every call must have returned.
func (s *services) close() error {
	s.stop()
	_, err := s.store.Collect()
	return errors.Join(err, s.release())
}

// stop ends the services' goroutines, from the top down.
func (s *services) stop() {
	s.vms.Close()
	s.peers.Shared.Close()
	s.network.Stop()
	s.pools.Stop()
	s.launcher.Stop()
	s.pulls.Stop()
	s.records.Close()
	s.store.Stop()
	s.branchPoints.Close()
	s.tasks.Stop()
}

func (s *services) release() error {
	return errors.Join(s.launcher.Close(), s.history.Close(), s.store.Close())
}

// prepareDirs makes the services' directories usable. lost says that records or sockets may have
// gone with theirs. A full disk may have no room for a directory, and must not keep the daemon from freeing some.
func (s *services) prepareDirs() (lost bool) {
	in := func(name string) string { return filepath.Join(s.cfg.dir, name) }
	sockets, files, backups := in(socketsName), s.records.Files.Path, s.records.Backups.Path
	used := repair.Exists(in(historyName)) || repair.Exists(backups)
	if !s.repairs.Output(in(historyName)) && used {
		s.repairs.Warnf("%s was missing or damaged, and the history begins anew", in(historyName))
	}
	for _, dir := range []string{sockets, files, in(assetsName), in(poolsName), in(workspacesName), backups} {
		created, err := s.repairs.Dir(dir, used && dir != backups)
		if err != nil {
			s.repairs.Warnf("%v", err)
		}
		lost = lost || created && (dir == sockets || dir == files)
	}
	if err := osutil.SyncDir(s.cfg.dir); err != nil {
		s.repairs.Warnf("%v", err)
	}
	return lost
}
