// Package sandbox is the daemon's manager: it gives VMs their names and their
// lives, from a request to a worker process, and keeps the store's tags.
//
// A VM exists once its record is written, which is the last step of the request
// that makes it. Whatever else a killed daemon leaves, the next one removes.
//
// Lock order: a VM's turn, then Manager.mu, then vm.mu. No mutex is held while
// a worker or the store is at work, so nothing waits behind a slow VM but the
// next operation on that VM.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/internal/outside"
)

// Config is what a manager needs. Only NoLinux and UnstoredBudget may be zero.
type Config struct {
	// Dir holds the records and the workers' sockets. The caller must keep other managers out.
	Dir string
	// StoreDir is the store, and StoreLabel the path by which users know it.
	StoreDir, StoreLabel string
	// WorkerProgram is the path of ramify-worker.
	WorkerProgram string
	Host          outside.Host
	// NoLinux is why this host cannot run Linux guests, with the remedy.
	NoLinux string
	// AnswerTimeout is how long a guest may take to answer.
	AnswerTimeout time.Duration
	// UnstoredBudget is the size of the layers in RAM past which a branch
	// waits for the disk. The default is an eighth of the host's memory.
	UnstoredBudget int64
	Log            *slog.Logger
}

// A Manager runs the VMs of one home. It is safe for concurrent use.
type Manager struct {
	cfg       Config
	store     *snapshot.Store
	records   records
	spares    *spares
	assets    *assets
	templates *templates
	admission admission
	gate      gate

	life       context.Context // of the background work
	stop       context.CancelFunc
	background sync.WaitGroup
	garbage    signal
	spilling   turn

	mu     sync.Mutex
	vms    map[string]*vm // by id; guarded by mu
	names  claims         // of VMs that exist or are being made
	tags   claims         // that are being written or removed
	images claims         // that are being imported
}

// Progress is told what a long request is doing. It must be safe for
// concurrent use, and may be nil.
type Progress func(api.Progress)

func (p Progress) say(text string) {
	if p != nil {
		p(api.Progress{Text: text})
	}
}

// Open takes up the VMs that an earlier manager left running.
func Open(ctx context.Context, cfg Config) (_ *Manager, err error) {
	if cfg.UnstoredBudget == 0 {
		memory, err := readHostMemory()
		if err != nil {
			return nil, err
		}
		cfg.UnstoredBudget = memory.total / 8
	}
	m := &Manager{
		cfg:       cfg,
		records:   recordsIn(cfg.Dir),
		assets:    newAssets(filepath.Join(cfg.Dir, "assets"), cfg.Host),
		admission: admission{read: readHostMemory},
		garbage:   newSignal(),
		spilling:  newTurn(),
		vms:       map[string]*vm{},
	}
	sockets := filepath.Join(cfg.Dir, "workers")
	for _, dir := range []string{m.records.dir, m.assets.dir, sockets} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, err
		}
	}
	if m.store, err = snapshot.Open(cfg.StoreDir); err != nil {
		return nil, fmt.Errorf("open the store: %w", err)
	}
	if m.spares, err = newSpares(sockets, cfg, m.store); err != nil {
		return nil, errors.Join(err, m.store.Close())
	}
	m.templates = newTemplates(m.store, cfg.Log)
	m.life, m.stop = context.WithCancel(context.WithoutCancel(ctx))

	if err := m.adoptAll(ctx); err != nil {
		return nil, errors.Join(err, m.release())
	}
	// Only now is every layer that a running VM needs held open.
	m.garbage.raise()
	m.background.Go(m.collectGarbage)
	m.background.Go(func() { m.spares.replenish(m.life) })
	return m, nil
}

// Close lets go of the VMs, which run on. Every call must have returned.
func (m *Manager) Close() error {
	m.stop()
	m.background.Wait()
	_, err := m.store.Collect()
	return errors.Join(err, m.release())
}

func (m *Manager) release() error {
	m.stop()
	m.background.Wait()
	for _, v := range m.all() {
		if v.life.Err() == nil {
			v.worker.Detach()
		}
	}
	return errors.Join(m.spares.close(), m.store.Close())
}

// collectGarbage makes one collection serve all that was dropped since the last.
func (m *Manager) collectGarbage() {
	for m.garbage.wait(m.life) {
		if _, err := m.store.Collect(); err != nil {
			m.cfg.Log.Error("could not free unused layers", "error", err)
		}
	}
}

// drop gives up a hold on a snapshot.
func (m *Manager) drop(snap *snapshot.Snapshot) {
	if err := snap.Close(); err != nil {
		m.cfg.Log.Warn("could not close a snapshot", "error", err)
	}
	m.garbage.raise()
}

// Usage counts what the manager holds.
func (m *Manager) Usage() (api.Usage, error) {
	memory, memoryErr := m.admission.read()
	tags, tagsErr := m.userTags()
	images, imagesErr := m.store.Images()
	u := api.Usage{
		SpareWorkers:         m.spares.count(),
		Snapshots:            len(tags),
		Images:               len(images),
		UnstoredBytes:        m.store.Unstored(),
		UnstoredBudgetBytes:  m.cfg.UnstoredBudget,
		MemoryAvailableBytes: memory.available,
		MemoryReserveBytes:   memoryReserve,
	}
	for _, s := range m.Sandboxes() {
		u.Sandboxes++
		if s.State == api.StateRunning {
			u.RunningSandboxes++
		}
	}
	return u, errors.Join(memoryErr, tagsErr, imagesErr)
}
