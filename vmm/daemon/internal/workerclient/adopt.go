package workerclient

import (
	"context"
	"fmt"

	"github.com/ramify-vmm/ramify/vmm/internal/cgroup"
	"github.com/ramify-vmm/ramify/vmm/internal/guestkind"
	"github.com/ramify-vmm/ramify/vmm/internal/osutil"
	"github.com/ramify-vmm/ramify/vmm/internal/workerrpc"
)

// Adopt connects to the worker behind socket. It does not wait for the worker, which may be stopped.
func Adopt(ctx context.Context, socket string, stores Stores) (*Worker, error) {
	conn, err := dial(ctx, socket)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	pid, err := osutil.PeerPID(conn)
	if err != nil {
		return nil, err
	}
	return AdoptProcess(pid, socket, stores)
}

// AdoptProcess adopts a worker that [Find] has found and that cannot be reached. It can be
// watched and killed, and calls work once its socket is back.
func AdoptProcess(pid int, socket string, stores Stores) (*Worker, error) {
	p, err := watchProcess(pid)
	if err != nil {
		return nil, fmt.Errorf("finding the worker behind %s: %w", socket, err)
	}
	w := newWorker(socket, stores)
	w.process = p
	p.group.Store(cgroup.Of(pid))
	return w, nil
}

// Expect says what an adopted worker's machine is. With no size, its first snapshot is trusted.
func (w *Worker) Expect(size Size, workload string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.size, w.kind = size, guestkind.Of(workload)
}

// Describe asks for what only the worker has. The daemon can do without either: a commit
// writes again any layer that was collected meanwhile.
func (w *Worker) Describe(ctx context.Context) {
	x, err := begin(ctx, w, workerrpc.Describe, workerrpc.Empty{}, noFiles)
	if err != nil {
		return
	}
	defer x.close()
	response, a, err := x.receive(ctx, workerrpc.Plain)
	if err != nil {
		return
	}
	w.setVersion(response)
	if len(a.Files) == 1 {
		w.process.stderr.Store(a.Files[0])
		a.Files = nil
	}
	a.Close()
	latest, err := begin(ctx, w, workerrpc.Latest, workerrpc.Empty{}, noFiles)
	if err != nil {
		return
	}
	defer latest.close()
	// The workload guest may have no snapshot yet.
	if s, response, err := w.Snapshots.receive(ctx, latest); err == nil {
		w.absent.adopt(ctx, s)
		w.Snapshots.setLatest(s, response.Unstored, response.Overlay)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.overlays = append(w.overlays, response.Overlay)
	}
}
