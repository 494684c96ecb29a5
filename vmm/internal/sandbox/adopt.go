package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/internal/unixsock"
	"github.com/ramify-vmm/ramify/vmm/internal/worker"
)

// adoptTimeout is how long a frozen worker delays the start. It is taken up all the same.
const adoptTimeout = 15 * time.Second

// adoptAll takes up the VMs that have a record, and ends every other worker:
// spares, and VMs that were never acknowledged or were being removed.
func (m *Manager) adoptAll(ctx context.Context) error {
	all, debris, err := m.records.load()
	if err != nil {
		return err
	}
	for _, path := range debris {
		if err := removeFile(path); err != nil {
			return err
		}
	}
	m.reconcileHistory(all)
	sockets, err := m.spares.sockets.Readdirnames(0)
	if err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(sideBySide())
	for _, r := range all {
		group.Go(func() error { return m.adopt(ctx, r) })
	}
	for _, socket := range sockets {
		if !slices.ContainsFunc(all, func(r record) bool { return r.Socket == socket }) {
			group.Go(func() error {
				m.evict(ctx, socket)
				return nil
			})
		}
	}
	return group.Wait()
}

// reach returns nil if no worker is behind a socket, and then removes that.
func (m *Manager) reach(ctx context.Context, r record) (*worker.Worker, error) {
	path := m.spares.socketPath(r.Socket)
	asking, cancel := context.WithTimeout(ctx, adoptTimeout)
	defer cancel()
	w, err := worker.Adopt(asking, path, m.store, worker.Size{Memory: r.MemoryBytes, Disk: r.DiskBytes, CPUs: r.CPUs}, r.Workload)
	if err == nil {
		return w, nil
	}
	// Only the kernel's word makes a VM dead; any other failure may be our own.
	conn, dialErr := unixsock.Dial(ctx, path)
	if errors.Is(dialErr, syscall.ECONNREFUSED) || errors.Is(dialErr, fs.ErrNotExist) {
		return nil, removeFile(path)
	}
	if dialErr == nil {
		err = errors.Join(err, conn.Close())
	}
	return nil, err
}

func (m *Manager) evict(ctx context.Context, socket string) {
	w, err := m.reach(ctx, record{Socket: socket})
	if w != nil {
		err = w.Kill()
	}
	if err != nil {
		m.cfg.Log.Error("could not end a stray worker", "socket", socket, "error", err)
	}
}

func (m *Manager) adopt(ctx context.Context, r record) error {
	m.names.take(namesOf(r)...)
	m.admission.adjust(1)
	if r.State != api.StateRunning {
		m.list(newVM(r, nil))
		return nil
	}
	w, err := m.reach(ctx, r)
	if err != nil {
		return fmt.Errorf("take up VM %s, which still runs: %w; try again, or give it up with `kill %d`", r.Name, err, r.PID)
	}
	if w == nil {
		r.bury(worker.End{State: api.StateDead, Reason: "its worker ended while no daemon was running"})
		v := newVM(r, nil)
		m.saveOrLog(v)
		m.mourn(m.life, r, ending{reason: r.State})
		m.list(v)
		return nil
	}

	v := newVM(r, w)
	if err := v.turn.take(ctx); err != nil {
		w.Detach()
		return err
	}
	m.reseat(v)
	m.reopenDoors(ctx, v)
	m.list(v)
	m.spares.expect(r.shape(), 1)
	m.background.Go(func() {
		defer v.turn.pass()
		m.mend(v)
	})
	m.cfg.Log.Info("took up a running VM", "vm", v.name, "pid", r.PID)
	return nil
}

// mend finishes what the last daemon may have been doing to a VM when it died.
func (m *Manager) mend(v *vm) {
	m.unpause(v)
	if !v.read().RollingBack {
		return
	}
	err := v.use(m.life, func(ctx context.Context) error { return m.greet(ctx, v.worker, v.name) })
	if err != nil {
		m.cfg.Log.Error("could not finish a rollback", "vm", v.name, "error", err)
		return
	}
	v.change(func(r *record) { r.RollingBack = false })
	m.saveOrLog(v)
}
