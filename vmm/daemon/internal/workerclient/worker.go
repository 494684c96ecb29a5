// Package workerclient is the daemon's handle on a worker process, which holds one VM.
//
// A guest may have compromised its worker, so nothing that a worker sends is trusted.
package workerclient

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/disks"
	"github.com/ramify-vmm/ramify/vmm/internal/cgroup"
	"github.com/ramify-vmm/ramify/vmm/internal/guestkind"
	"github.com/ramify-vmm/ramify/vmm/internal/osutil"
	"github.com/ramify-vmm/ramify/vmm/internal/workerrpc"
)

// A Worker is safe for concurrent use. End its use with Kill or Detach.
type Worker struct {
	Snapshots *Snapshots

	socket  string
	store   *snapshot.Store
	disks   *disks.Service
	absent  absentBlocks
	process *process
	control *net.UnixConn // nil if adopted; a worker with no guest exits when this closes
	version atomic.Int64  // of its protocol; zero until it is known

	mu       sync.Mutex
	kind     guestkind.Kind // guarded by mu
	size     Size           // guarded by mu
	overlays []string       // that it has been given; guarded by mu
}

func newWorker(socket string, stores Stores) *Worker {
	w := &Worker{socket: socket, store: stores.Store, disks: stores.Disks}
	w.Snapshots, w.absent.w, w.absent.pulls = &Snapshots{w: w}, w, stores.Pulls
	w.absent.life, w.absent.end = context.WithCancel(context.Background())
	return w
}

// Limit holds the worker to limits from now on.
func (w *Worker) Limit(tree *cgroup.Tree, limits cgroup.Limits) error {
	group, err := tree.Hold(w.ID(), w.PID(), limits)
	if err != nil {
		return fmt.Errorf("setting the VM's limits: %w", err)
	}
	w.process.group.Store(group)
	return nil
}

// SetRateLimit replaces the limit on the guest's disk and network.
func (w *Worker) SetRateLimit(ctx context.Context, limit workerrpc.RateLimitRequest) error {
	return do(ctx, w, workerrpc.SetRateLimit, limit, noFiles)
}

// PID returns the process's id.
func (w *Worker) PID() int { return w.process.pid }

// End says how a VM ended.
type End struct {
	State   string // a [vmm.State]
	Reason  string
	Console []byte
	Reboot  bool
}

// Wait returns when the guest or the worker has ended.
func (w *Worker) Wait(ctx context.Context) (End, error) {
	response, err := call(ctx, w, workerrpc.Wait, workerrpc.Empty{}, noFiles)
	if err == nil {
		return endOf(response), nil
	} else if errors.Is(err, errInvalidResponse) {
		return End{State: string(vmm.Dead), Reason: err.Error()}, nil
	}
	// A call can also fail for lack of a file descriptor, or because a newer worker rejects it.
	// Only the process's exit proves the VM's end.
	select {
	case <-w.process.gone:
		return End{State: string(vmm.Dead), Reason: w.process.exitError().Error()}, nil
	case <-ctx.Done():
		return End{}, ctx.Err()
	}
}

// Kill ends the process, waits for that, and removes its socket and the overlays that no disk has.
func (w *Worker) Kill() error {
	if w.process != nil {
		if err := w.process.kill(); err != nil {
			return err
		}
		w.process.group.Load().Remove()
	}
	w.Detach()
	w.releaseOverlays("")
	return osutil.RemoveFile(w.socket)
}

// Detach lets go of the worker. If it has a guest, that runs on.
func (w *Worker) Detach() {
	if w.process != nil {
		w.process.release()
	}
	if w.control != nil {
		_ = w.control.Close() // fails only if it is closed already
	}
	w.absent.end()
	w.Snapshots.close()
}
