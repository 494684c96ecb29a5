package workerclient

import (
	"context"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/disks"
	"github.com/ramify-vmm/ramify/vmm/internal/workerrpc"
)

// Snapshots takes the snapshots of a worker's VM. It holds the latest, which keeps the VM's layers in the store.
type Snapshots struct {
	w *Worker

	mu      sync.Mutex
	latest  *snapshot.Snapshot // guarded by mu
	inRAM   int64              // guarded by mu: how much of latest the worker holds in RAM
	overlay string             // guarded by mu: the one for which latest is a base
	closed  bool               // guarded by mu
}

func (ss *Snapshots) close() {
	ss.mu.Lock()
	ss.closed = true
	ss.mu.Unlock()
	ss.setLatest(nil, 0, "")
}

// rebase hands s to the worker, and returns how much of it went as layers in RAM.
func (ss *Snapshots) rebase(ctx context.Context, s *snapshot.Snapshot) (inRAM int64, err error) {
	inRAM = s.Unstored()
	a, err := workerrpc.Attach(s)
	if err != nil {
		return 0, err
	}
	defer a.Close()
	return inRAM, do(ctx, ss.w, workerrpc.Rebase, workerrpc.Empty{}, a)
}

// setLatest takes over s.
func (ss *Snapshots) setLatest(s *snapshot.Snapshot, inRAM int64, overlay string) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	old := ss.latest
	if ss.closed && s != nil {
		old, s = s, ss.latest
	}
	ss.latest, ss.inRAM, ss.overlay = s, inRAM, overlay
	if old != nil {
		_ = old.Close() // it cannot fail
	}
}

// holdLatest returns a hold on the VM's latest snapshot, or nil.
func (ss *Snapshots) holdLatest() (s *snapshot.Snapshot, inRAM int64) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if ss.latest == nil {
		return nil, 0
	}
	return ss.latest.Clone(), ss.inRAM
}

// CaptureOptions says how to take a snapshot.
type CaptureOptions = workerrpc.CaptureRequest

// Capture takes a snapshot, which the caller closes. If it fails, the guest runs on.
func (ss *Snapshots) Capture(ctx context.Context, o CaptureOptions) (*snapshot.Snapshot, vmm.Stats, error) {
	// A layer in RAM would count against the limit for as long as any child maps it,
	// and could get the source killed. A file's pages can be reclaimed.
	if ss.w.process.group.Load().LimitsMemory() {
		o.RAMLimit = 1
	}
	s, response, err := ss.capture(ctx, o, o.Mode == vmm.Diff || o.Mode == vmm.Full)
	if response.NeedsFiles {
		s, response, err = ss.capture(ctx, o, true)
	}
	return s, response.Stats, err
}

func (ss *Snapshots) capture(ctx context.Context, o CaptureOptions, withFiles bool) (_ *snapshot.Snapshot, response workerrpc.SnapshotResponse, _ error) {
	x, err := ss.beginCapture(ctx, o, withFiles)
	if err != nil {
		return nil, response, err
	}
	defer x.close()
	s, response, err := ss.receive(ctx, x)
	if err == nil && o.Verify {
		defer s.Close() // the first of the two
		if err := ss.sendFromStore(ctx, x.conn, s); err != nil {
			return nil, workerrpc.SnapshotResponse{}, err
		}
		s, response, err = ss.receive(ctx, x)
	}
	if err != nil {
		return nil, response, err
	}
	ss.setLatest(s.Clone(), response.Unstored, response.Overlay)
	if err = workerrpc.Send(x.conn, workerrpc.Empty{}, noFiles); err != nil {
		_ = s.Close() // it cannot fail
		return nil, response, ss.w.process.explain(ctx, err)
	}
	_ = ss.Release(ctx) // only saves memory, and the next capture tries again
	return s, response, nil
}

// beginCapture has closed its files by the time that the snapshot comes, since the store
// trusts no file that is still open for writing.
func (ss *Snapshots) beginCapture(ctx context.Context, o CaptureOptions, withFiles bool) (*exchange[workerrpc.SnapshotResponse], error) {
	var a workerrpc.Attachment
	defer func() { a.Close() }()
	for withFiles && len(a.Files) < 2 {
		f, err := ss.w.store.TempFile()
		if err != nil {
			return nil, err
		}
		a.Files = append(a.Files, f)
	}
	// The worker gives up the right to write a layer by changing to these.
	for _, f := range a.Files {
		readOnly, err := os.Open(fmt.Sprintf("/proc/self/fd/%d", f.Fd()))
		if err != nil {
			return nil, err
		}
		a.Files = append(a.Files, readOnly)
	}
	return begin(ctx, ss.w, workerrpc.Capture, o, a)
}

// sendFromStore writes s to the store and sends it back from there.
func (ss *Snapshots) sendFromStore(ctx context.Context, conn *net.UnixConn, s *snapshot.Snapshot) error {
	if err := ss.w.store.Spill(ctx, s); err != nil {
		return err
	}
	a, err := workerrpc.Attach(s)
	if err != nil {
		return err
	}
	defer a.Close()
	if err := workerrpc.Send(conn, workerrpc.Empty{}, a); err != nil {
		return ss.w.process.explain(ctx, err)
	}
	return nil
}

func (ss *Snapshots) receive(ctx context.Context, x *exchange[workerrpc.SnapshotResponse]) (*snapshot.Snapshot, workerrpc.SnapshotResponse, error) {
	response, a, err := x.receive(ctx, workerrpc.WithManifest)
	defer a.Close()
	if err := checkFigures(response); err != nil {
		return nil, workerrpc.SnapshotResponse{}, err
	}
	if err != nil {
		return nil, response, err
	}
	if response.Overlay != "" && disks.WorkerOf(response.Overlay) != ss.w.ID() {
		response.Overlay = "" // it may name only its own
	}
	s, err := ss.w.unmarshal(a)
	return s, response, err
}

// Stall pauses a running guest for a moment, so that its next snapshot has fewer pages.
func (ss *Snapshots) Stall(ctx context.Context, d time.Duration) error {
	return do(ctx, ss.w, workerrpc.Stall, workerrpc.StallRequest{Duration: d}, noFiles)
}

// Release lets the worker drop the layers in RAM that have reached the store.
func (ss *Snapshots) Release(ctx context.Context) error {
	s, inRAM := ss.holdLatest()
	if s == nil {
		return nil
	}
	defer s.Close()
	if s.Unstored() >= inRAM {
		return nil
	}
	inRAM, err := ss.rebase(ctx, s)
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if err == nil && ss.latest != nil && ss.latest.Info().ID == s.Info().ID {
		ss.inRAM = inRAM
	}
	return err
}

// Spill moves the VM's latest snapshot from RAM to the store. It does not call the worker,
// which keeps its layers until [Snapshots.Release].
func (ss *Snapshots) Spill(ctx context.Context) error {
	s, _ := ss.holdLatest()
	if s == nil {
		return nil
	}
	defer s.Close()
	if s.Unstored() == 0 {
		return nil
	}
	return ss.w.store.Spill(ctx, s)
}
