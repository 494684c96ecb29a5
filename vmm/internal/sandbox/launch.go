package sandbox

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/internal/worker"
)

// maxCount is the most VMs that one request may make.
const maxCount = 1000

// sideBySide is how many VMs are worked on at once. More than the CPUs, since
// each waits a good deal; not all, so that none times out in the crowd.
func sideBySide() int { return max(4, 2*runtime.NumCPU()) }

// A loader puts a guest into a worker's empty machine and sets it running.
type loader func(context.Context, *worker.Worker) error

func restoring(snap *snapshot.Snapshot) loader {
	return func(ctx context.Context, w *worker.Worker) error { return w.Restore(ctx, snap) }
}

// A launch makes the VMs of one request, all of them or none: plan, start,
// publish, with a deferred close that undoes whatever was not published.
type launch struct {
	m       *Manager
	since   time.Time
	records []record
	vms     []*vm // that have answered, at their records' places
	undo    []func()
	done    bool
}

// plan claims the names of n VMs like model, before any work is done.
func (m *Manager) plan(since time.Time, model record, n int, name string) (*launch, error) {
	l := &launch{m: m, since: since, records: slices.Repeat([]record{model}, n), vms: make([]*vm, n)}
	for i := range l.records {
		l.records[i].Created = since.Add(time.Duration(i)) // lists them in their order
	}
	if err := m.claimNames(l.records, name); err != nil {
		return nil, err
	}
	return l, nil
}

// admit finds room for the VMs, each of which will hold that much memory.
func (l *launch) admit(each int64) error {
	started, err := l.m.admission.admit(len(l.records), each)
	if err != nil {
		return err
	}
	l.undo = append(l.undo, started, l.m.spares.giveWay())
	return nil
}

// start returns when every VM has answered, or one has failed.
func (l *launch) start(ctx context.Context, load loader) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(sideBySide())
	for i, r := range l.records {
		group.Go(func() (err error) {
			l.vms[i], err = l.startOne(ctx, r, load)
			if err != nil && len(l.records) > 1 {
				return fmt.Errorf("VM %d of %d: %w", i+1, len(l.records), err)
			}
			return err
		})
	}
	return group.Wait()
}

func (l *launch) startOne(ctx context.Context, r record, load loader) (*vm, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	p, err := l.m.spares.load(ctx, r.shape(), load)
	if err != nil {
		return nil, err
	}
	if err := l.m.greet(ctx, p.Worker, r.Name); err != nil {
		return nil, errors.Join(fmt.Errorf("the VM did not come up: %w", err), p.Kill())
	}
	r.ReadyMicros = api.Micros(time.Since(l.since))
	r.State, r.CreatedAtUnix, r.PID, r.Socket = api.StateRunning, r.Created.Unix(), p.PID(), p.socket
	return newVM(r, p.Worker), nil
}

// publish makes the VMs exist, unless their caller has gone.
func (l *launch) publish(ctx context.Context) ([]api.Sandbox, error) {
	for _, v := range l.vms {
		if err := l.m.save(v); err != nil {
			return nil, err
		}
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	l.done = true
	made := describe(l.vms)
	for i, v := range l.vms {
		l.m.list(v)
		l.m.cfg.Log.Info("a VM has answered", "vm", v.name, "id", v.id, "origin", made[i].Origin, "ready_us", made[i].ReadyMicros)
	}
	if len(made) > 0 {
		l.m.spares.expect(l.records[0].shape(), len(made))
	}
	return made, nil
}

func (l *launch) close() {
	for _, undo := range l.undo {
		undo()
	}
	if l.done {
		return
	}
	var group errgroup.Group
	group.SetLimit(sideBySide())
	for i, v := range l.vms {
		if v == nil {
			l.m.names.free(namesOf(l.records[i])...)
			continue
		}
		group.Go(func() error { return l.m.destroy(v, context.Canceled) })
	}
	if err := group.Wait(); err != nil {
		l.m.cfg.Log.Error("could not remove a half-made VM", "error", err)
	}
}
