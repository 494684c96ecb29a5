package sandbox

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/events"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/launcher"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

// Shutdown ends the requests in progress and refuses new ones, then suspends every running VM or
// discards them. The other VMs stay as they are. After an error the daemon works again, with the VMs that could not be stored.
func (s *Service) Shutdown(ctx context.Context, req api.ShutdownRequest, progress events.Progress) (api.Shutdown, error) {
	done := api.Shutdown{Suspended: []api.Suspension{}, Discarded: []string{}}
	drained, err := s.cfg.Drain.Close(errs.ErrShuttingDown)
	if err != nil {
		return done, err
	}
	var (
		mu       sync.Mutex // guards done and failures
		failures []error
		group    sync.WaitGroup
		begun    = map[*run]bool{}
		limiter  = syncutil.NewLimiter(launcher.Concurrency(), s.cfg.Launcher.GuestTimeout())
	)
	end := func(v *vm) {
		r, err := v.current(ctx)
		if r == nil && err == nil || v.exists.Err() != nil {
			return
		}
		var tag string
		if err == nil {
			tag, err = r.shutDown(ctx, req.Discard, limiter, progress)
		}
		mu.Lock()
		defer mu.Unlock()
		switch {
		case err != nil:
			failures = append(failures, err)
		case req.Discard:
			done.Discarded = append(done.Discarded, v.id)
		case tag != "":
			done.Suspended = append(done.Suspended, api.Suspension{ID: v.id, Name: v.name(), Tag: tag})
		}
	}
	beginAll := func() {
		for _, v := range s.all() {
			if r := v.run.Load(); r != nil && !begun[r] {
				begun[r] = true
				group.Go(func() { end(v) })
			}
		}
	}
	// A request may be slow to leave because of its own VM, which the others need not wait for.
	// It may also list a VM as it leaves.
	beginAll()
	select {
	case <-drained:
		beginAll()
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	group.Wait()
	if err = errors.Join(append(failures, err)...); err != nil {
		s.cfg.Drain.Reopen()
		return done, fmt.Errorf("%w\nany other VMs are suspended, and the daemon goes on; `ramify shutdown --discard` gives up what is left", err)
	}
	return done, nil
}

// shutDown returns no tag for a VM that it has not suspended.
func (r *run) shutDown(ctx context.Context, discard bool, limiter syncutil.Limiter, progress events.Progress) (tag string, err error) {
	if discard {
		return "", limiter.Do(ctx, func() error { return r.destroy(ctx, api.EndDiscarded, "", errs.ErrShuttingDown) })
	}
	// A stopped worker waits here, where it takes no other VM's place.
	err = while(ctx, r.life, func(ctx context.Context) error {
		progress.Say("suspending " + r.name())
		return r.instance.Probe(ctx, r.s.cfg.Launcher.GuestTimeout())
	})
	if err != nil {
		err = fmt.Errorf("suspend VM %s: %w", r.name(), err)
	} else {
		err = limiter.Do(ctx, func() (err error) {
			tag, err = r.autoSuspend(ctx, record.ReasonShutdown, progress)
			return err
		})
	}
	if err != nil && r.life.Err() != nil {
		return "", nil
	}
	return tag, err
}
