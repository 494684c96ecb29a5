package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/internal/worker"
)

// Suspend stores a VM under a tag, by default its name, and ends it. If it
// cannot be stored, it runs on.
func (m *Manager) Suspend(ctx context.Context, ref string, req api.SuspendRequest) (_ api.Branch, err error) {
	ctx, leave, err := m.gate.enter(ctx)
	if err != nil {
		return api.Branch{}, err
	}
	defer leave(&err)
	v, err := m.find(ref)
	if err != nil {
		return api.Branch{}, err
	}
	return m.suspend(ctx, v, cmp.Or(req.Tag, v.name))
}

// owns says whether a tag is an earlier suspension of this very VM, so that
// replacing it loses no state but what the VM has gone on from.
func (r record) owns(tag snapshot.Tag) bool {
	n := noteOf(tag)
	id, cameThrough := r.Suspensions[tag.Name]
	// The source is the VM itself if a daemon died between the commit and the VM's end.
	return n.Suspended && (n.Source == r.ID || cameThrough && id == tag.Info.ID)
}

func (m *Manager) suspend(ctx context.Context, v *vm, name string) (b api.Branch, err error) {
	since := time.Now()
	r := v.read()
	replace, err := m.claimTag(name, r.owns)
	if err != nil {
		return b, err
	}
	defer m.tags.free(name)

	n := noteFor(r)
	n.Suspended, n.Suspensions = true, maps.Clone(r.Suspensions)
	maps.DeleteFunc(n.Suspensions, func(earlier, _ string) bool {
		tag, err := m.store.Tag(earlier)
		return earlier == name || err != nil || !r.owns(tag)
	})
	tag := n.tag(name)
	options := worker.CaptureOptions{Mode: vmm.Live, StayPaused: true}

	err = v.operate(ctx, func(ctx context.Context) error {
		snap, stats, err := capture(ctx, v, options)
		if err != nil {
			m.unpause(v)
			return err
		}
		defer m.drop(snap)
		if err := m.store.Commit(ctx, snap, tag, replace); err != nil {
			m.unpause(v)
			return fmt.Errorf("store VM %s, which runs on: %w", v.name, err)
		}
		if err := m.destroy(v, refuse(ErrNotFound, "VM %s was suspended; `ramify resume %s` brings it back", v.name, name)); err != nil {
			m.cfg.Log.Error("could not clear away a suspended VM", "vm", v.name, "error", err)
		}
		b = m.report(since, tag, snap, options, stats, nil)
		return nil
	})
	return b, err
}

// unpause sets a VM running again, whether or not anyone is waiting for that.
func (m *Manager) unpause(v *vm) {
	ctx, cancel := m.withAnswerTimeout(m.life)
	defer cancel()
	err := v.use(ctx, func(ctx context.Context) error { return v.worker.Resume(ctx) })
	if err != nil && v.life.Err() == nil && m.life.Err() == nil {
		m.cfg.Log.Error("could not resume a VM", "vm", v.name, "error", err)
	}
}

// Shutdown ends the requests in hand and refuses new ones, then suspends every
// running VM or discards them all. After an error the manager works again,
// with the VMs that could not be stored.
func (m *Manager) Shutdown(ctx context.Context, req api.ShutdownRequest, progress Progress) (api.Shutdown, error) {
	done := api.Shutdown{Suspended: []api.Suspension{}, Discarded: []string{}}
	if err := m.gate.close(); err != nil {
		return done, err
	}
	var (
		mu       sync.Mutex // guards done and failures
		failures []error
		group    errgroup.Group
	)
	group.SetLimit(sideBySide())
	for _, v := range m.all() {
		group.Go(func() (err error) {
			var tag string
			if req.Discard {
				err = m.destroy(v, errShuttingDown)
			} else {
				tag, err = m.putAway(ctx, v, progress)
			}
			mu.Lock()
			defer mu.Unlock()
			switch {
			case err != nil:
				failures = append(failures, err)
			case req.Discard:
				done.Discarded = append(done.Discarded, v.id)
			case tag != "":
				done.Suspended = append(done.Suspended, api.Suspension{ID: v.id, Name: v.name, Tag: tag})
			}
			return err
		})
	}
	if group.Wait() != nil {
		m.gate.reopen()
		return done, fmt.Errorf("%w\nany other VMs are suspended, and the daemon goes on; `ramify shutdown --discard` gives up what is left",
			errors.Join(failures...))
	}
	return done, nil
}

// putAway suspends a VM under its name, or under NAME-ID if that tag is
// another's. It returns no tag for a VM that has ended.
func (m *Manager) putAway(ctx context.Context, v *vm, progress Progress) (tag string, err error) {
	if v.life.Err() != nil {
		return "", nil
	}
	progress.say("suspending " + v.name)
	longest := v.name[:min(len(v.name), maxName-len(v.id)-1)]
	for _, tag = range []string{v.name, longest + "-" + v.id} {
		if _, err = m.suspend(ctx, v, tag); !errors.Is(err, ErrConflict) {
			break
		}
	}
	if err != nil && v.life.Err() != nil {
		return "", nil
	}
	return tag, err
}
