// Package launcher turns a spec into a worker whose guest has responded. It admits VMs, keeps
// spare workers and templates, prefetches working sets, and bounds the snapshot layers in RAM.
package launcher

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/branchpoints"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/catalog"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/disks"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/events"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/foreground"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/images"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/lazy"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/store"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/trust"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/workerclient"
	"github.com/ramify-vmm/ramify/vmm/internal/cgroup"
	"github.com/ramify-vmm/ramify/vmm/internal/hostio"
	"github.com/ramify-vmm/ramify/vmm/internal/hostmem"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

const mib = 1 << 20

// Config is what a launcher needs.
type Config struct {
	// SocketDir holds the workers' sockets.
	SocketDir string
	// WorkerProgram is the path of ramify-worker.
	WorkerProgram string
	// Unconfined leaves new workers all of their user's rights.
	Unconfined bool
	// NoLinux, if set, is why this host cannot run Linux guests, with the remedy.
	NoLinux string
	// GuestTimeout is how long a guest or a worker may take to respond.
	GuestTimeout time.Duration
	// UnstoredBudget is the size of the layers in RAM past which a branch waits for the disk.
	// The default is an eighth of the memory that the daemon may use.
	UnstoredBudget int64
	// Cgroups is nil if the daemon has none, and NoCgroups then says why.
	Cgroups   *cgroup.Tree
	NoCgroups error

	Host         hostio.Host
	Store        *store.Store
	Disks        *disks.Service
	Pulls        *lazy.Service
	BranchPoints *branchpoints.Service
	Catalog      *catalog.Catalog
	Images       *images.Service
	Authority    *trust.Authority
	Events       *events.Bus
	Foreground   *foreground.Counter
	Log          *slog.Logger
}

func (c Config) stores() workerclient.Stores {
	return workerclient.Stores{Store: c.Store.Store, Disks: c.Disks, Pulls: c.Pulls}
}

// A Launcher is safe for concurrent use.
type Launcher struct {
	cfg       Config
	tasks     *syncutil.Tasks
	admission admission
	spares    *spares
	templates *templates
	profiles  profiles
	spilling  syncutil.Mutex
	releases  syncutil.Limiter

	mu        sync.Mutex
	instances map[*Instance]bool // that have not been killed; guarded by mu
}

// Concurrency is how many VMs are worked on at once. It is more than the CPUs, since
// each waits a good deal, and bounded so that none times out for want of a CPU.
func Concurrency() int { return max(4, 2*runtime.NumCPU()) }

// New starts no worker until [Launcher.Start].
func New(cfg Config) (*Launcher, error) {
	if cfg.UnstoredBudget == 0 {
		memory, err := hostmem.Read()
		if err != nil {
			return nil, err
		}
		cfg.UnstoredBudget = memory.Total / 8
	}
	sockets, err := os.Open(cfg.SocketDir)
	if err != nil {
		return nil, err
	}
	l := &Launcher{
		cfg:       cfg,
		tasks:     syncutil.NewTasks(),
		admission: admission{readMemory: hostmem.Read, countFiles: countOpenFiles},
		spares:    &spares{cfg: cfg, sockets: sockets, wake: syncutil.NewSignal()},
		templates: newTemplates(cfg.Store, cfg.Log),
		spilling:  syncutil.NewMutex(),
		releases:  syncutil.NewLimiter(Concurrency(), time.Second),
		instances: map[*Instance]bool{},
	}
	cfg.Events.Subscribe(l.storeBranchPoint)
	cfg.Events.Subscribe(func(_ context.Context, e events.Event) {
		if e.Kind == events.ImageAdded || e.Kind == events.ImageRemoved {
			l.templates.prune()
		}
	})
	return l, nil
}

// Start comes after [Launcher.Adopt], which would take a new worker for a stray one.
func (l *Launcher) Start() {
	l.templates.prune()
	l.tasks.Go(func() { l.spares.refill(l.tasks) })
}

// Stop ends the background work. Every call must have returned.
func (l *Launcher) Stop() { l.tasks.Stop() }

// Close follows [Launcher.Stop]. It ends the spare workers and lets go of the others, which run on.
func (l *Launcher) Close() error {
	for _, i := range l.all() {
		i.Detach()
	}
	return errors.Join(l.spares.trim(0), l.spares.sockets.Close())
}

func (l *Launcher) all() []*Instance {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Keys(l.instances))
}

// GuestTimeout is how long a guest or a worker may take to respond.
func (l *Launcher) GuestTimeout() time.Duration { return l.cfg.GuestTimeout }

// WithGuestTimeout bounds a short call to a guest.
func (l *Launcher) WithGuestTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, l.cfg.GuestTimeout,
		errs.New(errs.ErrTimeout, "the guest did not respond within %s (RAMIFY_BOOT_TIMEOUT sets that when the daemon starts)", l.cfg.GuestTimeout))
}

// CheckRoom refuses n more VMs that the host has no room for now, and reserves nothing.
func (l *Launcher) CheckRoom(n int, m spec.Machine) error {
	release, err := l.admission.admit(n, footprint(m.MemoryBytes, false))
	if err == nil {
		release()
	}
	return err
}

// Usage returns the launcher's part of the daemon's figures.
func (l *Launcher) Usage() (api.Usage, error) {
	memory, memoryErr := l.admission.readMemory()
	files, filesErr := l.admission.countFiles()
	sockets, _ := os.ReadDir(l.cfg.SocketDir) // then no worker can be reached either
	return api.Usage{
		SpareWorkers: l.spares.count(), Workers: len(sockets), Descriptors: files.open,
		UnstoredBytes: l.cfg.Store.Unstored(), UnstoredBudgetBytes: l.cfg.UnstoredBudget,
		MemoryAvailableBytes: memory.Available, MemoryReserveBytes: memoryReserve,
	}, errors.Join(memoryErr, filesErr)
}
