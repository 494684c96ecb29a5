package sandbox

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/internal/worker"
)

// A vm is one sandbox, running or ended.
type vm struct {
	id, name string
	created  time.Time
	worker   *worker.Worker // nil if the VM ended under an earlier daemon
	turn     turn           // of the one operation that may capture or restore it

	// life ends, with a refusal that says why, before the worker is killed.
	life context.Context
	end  context.CancelCauseFunc
	kill func() error // waits, also if another call came first

	mu        sync.Mutex // is held while the record's file is written
	record    record     // guarded by mu
	forgotten bool       // guarded by mu
}

func newVM(r record, w *worker.Worker) *vm {
	v := &vm{id: r.ID, name: r.Name, created: r.Created, worker: w, turn: newTurn(), record: r}
	v.life, v.end = context.WithCancelCause(context.Background())
	v.kill = sync.OnceValue(func() error {
		if w == nil {
			return nil
		}
		return w.Kill()
	})
	if r.State != api.StateRunning {
		v.end(hasEnded(r))
	}
	return v
}

func hasEnded(r record) error {
	return refuse(ErrConflict, "VM %s has ended (%s: %s); see `ramify logs %[1]s`, and remove it with `ramify rm %[1]s`", r.Name, r.State, r.Reason)
}

func (v *vm) read() record {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.record
}

// change edits the record in memory and returns the result.
func (v *vm) change(edit func(*record)) record {
	v.mu.Lock()
	defer v.mu.Unlock()
	edit(&v.record)
	return v.record
}

// use calls do with a context that ends when the VM does.
func (v *vm) use(ctx context.Context, do func(context.Context) error) error {
	ctx, cancel := within(ctx, v.life)
	defer cancel()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return blame(ctx, do(ctx))
}

// operate is use, after the operations that came first.
func (v *vm) operate(ctx context.Context, do func(context.Context) error) error {
	return v.use(ctx, func(ctx context.Context) error {
		if err := v.turn.take(ctx); err != nil {
			return err
		}
		defer v.turn.pass()
		if v.life.Err() != nil {
			return context.Cause(v.life)
		}
		return do(ctx)
	})
}

// save writes a VM's record, unless the VM was removed meanwhile.
func (m *Manager) save(v *vm) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.forgotten {
		return nil
	}
	return m.records.save(v.record)
}

// saveOrLog is for a change that has happened whether or not it can be written.
func (m *Manager) saveOrLog(v *vm) {
	if err := m.save(v); err != nil {
		m.cfg.Log.Error("could not save a record", "vm", v.name, "error", err)
	}
}

// list makes a VM known, and watches it if it runs.
func (m *Manager) list(v *vm) {
	m.mu.Lock()
	m.vms[v.id] = v
	m.mu.Unlock()
	if v.worker != nil {
		m.background.Go(func() { m.watch(v) })
	}
}

// watch keeps the state, reason and console of a VM that ends by itself.
func (m *Manager) watch(v *vm) {
	ctx, cancel := within(m.life, v.life)
	defer cancel()
	// A worker that dies takes its console with it, but for this copy.
	console := &tailWriter{w: io.Discard}
	_ = v.worker.Console(ctx, console, true) // however that ends, Wait has the last word
	end, err := v.worker.Wait(ctx)
	if err != nil || ctx.Err() != nil || v.life.Err() != nil {
		return
	}
	if len(end.Console) == 0 {
		end.Console = console.tail
	}
	m.bury(v, end)
}

func (m *Manager) bury(v *vm, end worker.End) {
	// The record comes first: once the worker is gone, only it knows the reason.
	r := v.change(func(r *record) { r.bury(end) })
	m.saveOrLog(v)
	v.end(hasEnded(r))
	m.cfg.Log.Info("a VM has ended", "vm", v.name, "state", r.State, "reason", r.Reason, "kill_error", v.kill())
	m.garbage.raise()
}

func (r *record) bury(end worker.End) {
	r.State, r.Reason, r.Console = end.State, printable(end.Reason), end.Console
	r.PID, r.Socket = 0, ""
}

// destroy ends a VM and forgets it. why is what its other users are told.
func (m *Manager) destroy(v *vm, why error) error {
	// The record goes first: a worker without one is killed by the next daemon.
	v.mu.Lock()
	first := !v.forgotten
	v.forgotten = true
	err := m.records.remove(v.id)
	v.mu.Unlock()

	v.end(why)
	if first {
		m.mu.Lock()
		delete(m.vms, v.id)
		m.mu.Unlock()
		m.names.free(v.id, v.name)
	}
	defer m.garbage.raise()
	return errors.Join(err, v.kill())
}

// Remove ends a VM at once, whatever it is doing, and forgets it.
func (m *Manager) Remove(ref string) error {
	v, err := m.find(ref)
	if err != nil {
		return err
	}
	m.cfg.Log.Info("removing a VM", "vm", v.name)
	return m.destroy(v, refuse(ErrNotFound, "VM %s was removed", v.name))
}

// Sandbox describes one VM.
func (m *Manager) Sandbox(ref string) (api.Sandbox, error) {
	v, err := m.find(ref)
	if err != nil {
		return api.Sandbox{}, err
	}
	return v.read().Sandbox, nil
}

// Sandboxes describes the VMs, oldest first.
func (m *Manager) Sandboxes() []api.Sandbox { return describe(m.all()) }

func describe(vms []*vm) []api.Sandbox {
	all := make([]api.Sandbox, len(vms))
	for i, v := range vms {
		all[i] = v.read().Sandbox
	}
	return all
}
