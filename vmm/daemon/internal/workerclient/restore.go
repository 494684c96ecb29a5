package workerclient

import (
	"context"
	"fmt"
	"net"
	"os"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/internal/workerrpc"
)

// RestoreOptions says what follows a restore.
type RestoreOptions struct {
	// Prefetch, unless nil, has the pages to map.
	Prefetch *vmm.WorkingSet
	Hostname string
	// HoldFlushes has the guest's flushes wait for [Worker.DiskCommitted]. Else they are ignored until then.
	HoldFlushes bool
}

// Restore resumes s in an empty machine, or rolls a running one back to it. The worker
// goes on to do what [Worker.Handshake] does, with no second call.
func (w *Worker) Restore(ctx context.Context, s *snapshot.Snapshot, o RestoreOptions) (*PendingHandshake, error) {
	if err := w.absent.admit(ctx, s); err != nil {
		return nil, err
	}
	inRAM := s.Unstored()
	a, err := workerrpc.Attach(s)
	if err != nil {
		return nil, err
	}
	defer func() { a.Close() }()
	request := workerrpc.RestoreRequest{Prefetch: o.Prefetch, Hostname: o.Hostname, HoldFlushes: o.HoldFlushes}
	if request.Overlay, err = w.attachOverlay(ctx, s, &a); err != nil {
		return nil, err
	}
	conn, err := stream(ctx, w, workerrpc.Restore, request, a)
	if err != nil {
		return nil, err
	}
	w.setGuest(s.Info().Workload, s.Info().DiskBytes)
	w.Snapshots.setLatest(s.Clone(), inRAM, request.Overlay)
	w.releaseOverlays(request.Overlay)
	return &PendingHandshake{w, conn}, nil
}

// A PendingHandshake is the second half of a restore. The caller waits for it or closes it.
type PendingHandshake struct {
	w    *Worker
	conn *net.UnixConn
}

// Wait returns when the guest has responded, and closes h.
func (h *PendingHandshake) Wait(ctx context.Context) error {
	defer h.Close()
	_, err := awaitResponse[workerrpc.Status](ctx, h.w, h.conn)
	return err
}

// Close gives up on the result. The worker completes the handshake all the same. h may be nil.
func (h *PendingHandshake) Close() {
	if h != nil {
		_ = h.conn.Close() // it may be closed already
	}
}

// WorkingSet returns the pages that the guest has touched, or was given ahead.
func (w *Worker) WorkingSet(ctx context.Context) (vmm.WorkingSet, error) {
	pagemap, err := os.Open(fmt.Sprintf("/proc/%d/pagemap", w.PID()))
	if err != nil {
		return vmm.WorkingSet{}, err
	}
	defer pagemap.Close()
	response, err := call(ctx, w, workerrpc.WorkingSet, workerrpc.Empty{}, workerrpc.Attachment{Files: []*os.File{pagemap}})
	return response.WorkingSet, err
}
