package launcher

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/workerclient"
	"github.com/ramify-vmm/ramify/vmm/internal/cgroup"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
	"github.com/ramify-vmm/ramify/vmm/internal/workerrpc"
)

// bestEffortTimeout bounds a call that the daemon can do without, to a worker that may never respond.
const bestEffortTimeout = 5 * time.Second

// An Instance is a worker that has a guest. It is safe for concurrent use.
type Instance struct {
	*workerclient.Worker
	epochs
	// Socket is the name of the worker's socket.
	Socket string

	l        *Launcher
	life     context.Context // ends when it is killed, or the launcher stops
	kill     func() error
	toRecord atomic.Pointer[prefetchPlan]
	releases atomic.Int32 // requests to release layers that have yet to be served

	newEntrypoint syncutil.Broadcast
	trust         installedTrust

	watchExit sync.Once
	exited    chan struct{}
	exit      *workerclient.End // set before exited is closed; nil if the launcher stopped first
}

func (l *Launcher) newInstance(p process) *Instance {
	life, end := context.WithCancel(l.tasks)
	i := &Instance{Worker: p.Worker, Socket: p.socket, l: l, life: life, exited: make(chan struct{}), trust: installedTrust{mu: syncutil.NewMutex()}}
	i.kill = sync.OnceValue(func() error {
		end()
		l.mu.Lock()
		delete(l.instances, i)
		l.mu.Unlock()
		defer l.cfg.Store.CollectLater()
		return p.Kill()
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	l.instances[i] = true
	return i
}

// Kill ends the worker and waits for that, also if another call came first.
func (i *Instance) Kill() error { return i.kill() }

// SetLimits holds the worker to limits that have been checked. Those that are nil stay as they are.
func (i *Instance) SetLimits(ctx context.Context, limits spec.Limits) error {
	return i.l.setLimits(ctx, i.Worker, limits)
}

// ReplaceRateLimit takes nil for no limit. No caller can interrupt it, since nobody would then know which one holds.
func (i *Instance) ReplaceRateLimit(old, limit *api.RateLimit) error {
	next := spec.ValueOr(limit, api.RateLimit{})
	if next == spec.ValueOr(old, api.RateLimit{}) {
		return nil
	}
	return i.SetLimits(i.life, spec.Limits{RateLimit: &next})
}

// liftRateLimit keeps the guest's limit, which may be nil, from holding up work that the daemon asks of it.
func (i *Instance) liftRateLimit(limit *api.RateLimit) (restore func()) {
	replace := func(old, limit *api.RateLimit) {
		if err := i.ReplaceRateLimit(old, limit); err != nil && i.life.Err() == nil {
			i.l.cfg.Log.Error("could not change a VM's rate limit", "pid", i.PID(), "error", err)
		}
	}
	replace(limit, nil)
	return func() { replace(nil, limit) }
}

func (l *Launcher) setLimits(ctx context.Context, w *workerclient.Worker, limits spec.Limits) error {
	if limits.RateLimit != nil {
		ctx, cancel := l.WithGuestTimeout(ctx)
		defer cancel()
		if err := w.SetRateLimit(ctx, workerrpc.RateLimitRequest(*limits.RateLimit)); err != nil {
			return fmt.Errorf("setting the VM's rate limit: %w", syncutil.Cause(ctx, err))
		}
	}
	if limits.Cgroup() == (cgroup.Limits{}) {
		return nil
	}
	return w.Limit(l.cfg.Cgroups, limits.Cgroup())
}

// Handshake waits until the guest has responded and has its own identity and clock.
// If it does not, the error shows its console.
func (i *Instance) Handshake(ctx context.Context, hostname string) error {
	return i.AwaitHandshake(ctx, func(ctx context.Context) error { return i.Worker.Handshake(ctx, hostname) })
}

// AwaitHandshake is [Instance.Handshake] for the one that a restore has begun.
func (i *Instance) AwaitHandshake(ctx context.Context, wait func(context.Context) error) error {
	waiting, cancel := i.l.WithGuestTimeout(ctx)
	defer cancel()
	err := syncutil.Cause(waiting, wait(waiting))
	if err == nil || ctx.Err() != nil {
		return err
	}
	ctx, cancel = context.WithTimeout(ctx, bestEffortTimeout)
	defer cancel()
	var console bytes.Buffer
	if i.Console(ctx, &console, false) != nil {
		return err
	}
	return WithConsole(err, console.Bytes())
}

// Capture takes a snapshot, which the caller releases. It fails if the worker stops responding.
func (i *Instance) Capture(ctx context.Context, options workerclient.CaptureOptions) (*snapshot.Snapshot, vmm.Stats, error) {
	// These read blocks that the guest has not written.
	if options.Verify || options.Mode == vmm.Full {
		if err := i.l.cfg.Pulls.Await(ctx, i.Snapshots.Pull(), nil); err != nil {
			return nil, vmm.Stats{}, err
		}
	}
	options.RAMLimit = i.l.cfg.UnstoredBudget
	ctx, stop := i.WhileResponsive(ctx, i.l.cfg.GuestTimeout)
	defer stop()
	snap, stats, err := i.Snapshots.Capture(ctx, options)
	return snap, stats, syncutil.Cause(ctx, err)
}

// RunNoOp has a Linux guest do what only its first command has to: make a
// cgroup, start the agent's threads, and read the directories of PATH from the disk.
func (i *Instance) RunNoOp(ctx context.Context) error {
	// An image that lacks the program makes this an exit code, not an error.
	_, err := i.Exec(ctx, wire.Command{Args: []string{"true"}, Stdout: io.Discard, Stderr: io.Discard})
	return err
}

// WaitExit returns when the guest or the worker has ended. It reports false if ctx or the launcher ended first.
func (i *Instance) WaitExit(ctx context.Context) (workerclient.End, bool) {
	i.watchExit.Do(func() { i.l.tasks.Go(i.watch) })
	select {
	case <-i.exited:
		if i.exit != nil && ctx.Err() == nil {
			return *i.exit, true
		}
	case <-ctx.Done():
	}
	return workerclient.End{}, false
}

func (i *Instance) watch() {
	defer close(i.exited)
	ctx := i.l.tasks
	// A worker that dies takes its console with it, but for this copy.
	console := &ConsoleTail{W: newThrottledDiscard(ctx)}
	_ = i.Console(ctx, console, true) // however that ends, Wait gives the result
	end, err := i.Wait(ctx)
	if len(end.Console) == 0 {
		end.Console = console.tail
	}
	if err == nil && ctx.Err() == nil {
		i.exit = &end
	}
}
