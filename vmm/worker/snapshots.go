package worker

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/internal/guestkind"
	"github.com/ramify-vmm/ramify/vmm/internal/machine/cow"
	"github.com/ramify-vmm/ramify/vmm/internal/workerrpc"
)

// resumeTimeout bounds a resume that no caller is left to cancel.
const resumeTimeout = time.Minute

func (s *server) restore(ctx context.Context, c *call, request workerrpc.RestoreRequest) error {
	err := s.overlays.load(c, request.Overlay, func(overlay *cow.Overlay) error {
		if overlay != nil && request.HoldFlushes {
			overlay.HoldFlushes()
		}
		return s.restoreOnto(ctx, c, overlay)
	})
	if err != nil {
		return err
	}
	s.paused.Store(false)
	s.absent.retry.Notify() // the disk may still be waiting for a block of the earlier snapshot
	if request.Prefetch != nil {
		err = s.machine.Prefetch(ctx, *request.Prefetch)
	}
	if request.Hostname == "" {
		return err
	}
	// The guest runs with the snapshot's identity now, whatever becomes of this call.
	handshake := s.handshakes.start(s.initGuest, request.Hostname)
	if err != nil {
		return err
	}
	if err := workerrpc.Send(c.conn, workerrpc.Status{}, workerrpc.Attachment{}); err != nil {
		return err
	}
	return handshake.wait(ctx)
}

func (s *server) restoreOnto(ctx context.Context, c *call, overlay *cow.Overlay) error {
	snap, err := snapshot.Unmarshal(c.attached.Manifest, c.attached.Files)
	if err != nil {
		return err
	}
	defer snap.Close()
	if err := s.limitFiles(snap.Info().DiskBytes); err != nil {
		return err
	}
	s.closeDialled()
	if err := s.machine.RestoreOnto(ctx, snap, overlay); err != nil {
		return err
	}
	s.setKind(guestkind.Of(snap.Info().Workload))
	return nil
}

func (s *server) workingSet(_ context.Context, c *call, _ workerrpc.Empty) (response workerrpc.WorkingSetResponse, err error) {
	if len(c.attached.Files) == 0 {
		return response, errNoFile
	}
	response.WorkingSet, err = s.machine.WorkingSet(c.attached.Files[0])
	return response, err
}

func (s *server) rebase(ctx context.Context, c *call, _ workerrpc.Empty) error {
	snap, err := snapshot.Unmarshal(c.attached.Manifest, c.attached.Files)
	if err != nil {
		return err
	}
	defer snap.Close()
	return s.machine.Rebase(ctx, snap)
}

func (s *server) latest(ctx context.Context, c *call, _ workerrpc.Empty) (none workerrpc.SnapshotResponse, _ error) {
	s.overlays.loading.Lock()
	snap, err := s.machine.Latest(ctx)
	overlay := s.overlays.name()
	s.overlays.loading.Unlock()
	if snap == nil {
		return none, err
	}
	defer snap.Close()
	return none, c.sendSnapshot(snap, vmm.Stats{}, overlay)
}

// sendSnapshot sends a snapshot. An error may still follow, so the call has not yet responded.
func (c *call) sendSnapshot(snap *snapshot.Snapshot, stats vmm.Stats, overlay string) error {
	a, err := workerrpc.Attach(snap)
	if err != nil {
		return err
	}
	defer a.Close()
	return workerrpc.Send(c.conn, workerrpc.SnapshotResponse{Stats: stats, Unstored: snap.Unstored(), Overlay: overlay}, a)
}

func (s *server) capture(ctx context.Context, c *call, request workerrpc.CaptureRequest) (none workerrpc.SnapshotResponse, _ error) {
	s.stalling.RLock()
	defer s.stalling.RUnlock()
	wasPaused, half := s.paused.Load(), len(c.attached.Files)/2
	writable, readOnly := c.attached.Files[:half], c.attached.Files[half:]
	order := slices.Clone(writable)
	snap, stats, err := s.machine.Snapshot(ctx, vmm.SnapshotOptions{
		Mode: request.Mode, StayPaused: request.StayPaused, RAMLimit: request.RAMLimit, Verify: request.Verify, Rebuild: c.throughStore,
		TempFile: takeFiles(writable),
		Reopen:   func(f *os.File) (*os.File, error) { return takeFiles(readOnly[slices.Index(order, f):][:1])() },
	})
	if errors.Is(err, errNoFile) && len(c.attached.Files) == 0 {
		return workerrpc.SnapshotResponse{Status: workerrpc.StatusOf(err), NeedsFiles: true}, nil
	} else if err != nil {
		return none, err
	}
	defer snap.Close()
	s.paused.Store(wasPaused || request.StayPaused)
	acknowledged := false
	if err = c.sendSnapshot(snap, stats, s.overlays.name()); err == nil {
		c.responded = true
		_, acknowledged = <-c.followUps
	}
	if !acknowledged && !wasPaused && request.StayPaused {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), resumeTimeout)
		defer cancel()
		return none, errors.Join(err, s.resume(ctx, c, workerrpc.Empty{}))
	}
	return none, err
}

// throughStore has the daemon write snap to the store and send it back from there.
func (c *call) throughStore(snap *snapshot.Snapshot) (*snapshot.Snapshot, error) {
	if err := c.sendSnapshot(snap, vmm.Stats{}, ""); err != nil {
		return nil, err
	}
	stored, ok := <-c.followUps
	if !ok {
		return nil, context.Canceled
	}
	defer stored.Close()
	return snapshot.Unmarshal(stored.Manifest, stored.Files)
}
