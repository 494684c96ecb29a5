package launcher

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/catalog"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/fsck"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/workerclient"
	"github.com/ramify-vmm/ramify/vmm/internal/hostio"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

const (
	// repairMemory is the least that a repair guest gets.
	repairMemory = 256 << 20
	// repairTimeout ends a repair that a hostile disk keeps going. After a reboot, no caller could.
	repairTimeout = time.Hour

	unrepairedPrefix = "unrepaired-"
)

func diskMode(mode string) string { return wire.DiskVariable + "=" + mode }

// bootChecked boots a disk. If the guest finds that it needs a repair, or if it has to shrink, a
// repaired copy is booted instead. keepOriginal is for a disk that has no other name.
func (b *Batch) bootChecked(ctx context.Context, in bootInputs, disk *snapshot.Snapshot, how loader, keepOriginal bool) error {
	if err := b.admit(footprint(in.machine.MemoryBytes, true)); err != nil {
		return err
	}
	if in.machine.DiskBytes >= disk.Info().DiskBytes {
		if b.Slots[0].Spec.NoRepair {
			return b.bootFrom(ctx, in, disk, how, "")
		}
		// Only the console can tell. A guest that lies there costs itself one check.
		if err := b.bootFrom(ctx, in, disk, how, diskMode(wire.DiskCheck)); err == nil || !strings.Contains(err.Error(), wire.DiskNeedsRepair) {
			return err
		}
		b.Progress.Say("the file system has errors, or was cut off and has no journal")
	}
	repaired, report, err := b.repair(ctx, disk, in.machine.DiskBytes)
	if err != nil {
		return err
	}
	defer b.l.cfg.Store.Release(repaired)
	lines := report.Lines()
	if report.Losses > 0 && keepOriginal {
		tag, err := b.keepUnrepaired(ctx, disk)
		if err != nil {
			return fmt.Errorf("keep the disk as it was before its repair: %w", err)
		}
		lines = append(lines, fmt.Sprintf("snapshot %s has the disk as it was; `ramify resume %[1]s` boots that without a repair", tag))
	}
	for _, line := range lines {
		b.Progress.Say(line)
	}
	b.l.cfg.Log.Warn("checked a disk", "vm", b.Slots[0].Spec.Name, "result", strings.Join(lines, "\n"))
	return b.bootFrom(ctx, in, repaired, how, "")
}

// repair returns a copy of a disk whose file system is consistent, and takes at most so many
// bytes. The guest that makes it runs in the room that was admitted for the batch's VMs.
func (b *Batch) repair(ctx context.Context, disk *snapshot.Snapshot, bytes int64) (_ *snapshot.Snapshot, report fsck.Report, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, repairTimeout, fmt.Errorf("the repair of the disk took over %s", repairTimeout))
	defer cancel()
	defer func() { err = syncutil.Cause(ctx, err) }()
	i, err := b.startRepairGuest(ctx, disk)
	if err != nil {
		return nil, report, fmt.Errorf("start the guest that checks the disk: %w", err)
	}
	defer func() { _ = i.Kill() }() // it fails only for a process that is not ours
	d := fsck.Disk{Exec: i.Exec, Path: wire.DiskDevice, Progress: b.Progress.Say}
	if report, err = d.Repair(ctx); err == nil && bytes < disk.Info().DiskBytes {
		b.Progress.Say("shrinking the disk to " + size.Format(bytes))
		err = d.Shrink(ctx, bytes)
	}
	if err != nil {
		return nil, report, err
	}
	whole, _, err := i.Capture(ctx, workerclient.CaptureOptions{Mode: vmm.Live, StayPaused: true})
	if err != nil {
		return nil, report, err
	}
	defer b.l.cfg.Store.Release(whole)
	repaired, err := whole.DiskOnly(whole.Info())
	return repaired, report, err
}

func (b *Batch) startRepairGuest(ctx context.Context, disk *snapshot.Snapshot) (_ *Instance, err error) {
	in := bootInputs{machine: spec.Machine{MemoryBytes: max(b.Slots[0].Spec.MemoryBytes, repairMemory), DiskBytes: disk.Info().DiskBytes, CPUs: 1}}
	if in.kernel, err = b.l.cfg.Images.Asset(ctx, hostio.Kernel, b.Progress); err != nil {
		return nil, err
	}
	if in.initramfs, err = b.l.cfg.Images.Asset(ctx, hostio.Repair, b.Progress); err != nil {
		return nil, err
	}
	guest, err := b.l.NewBatch(b.Timer.Fork(), spec.Spec{Machine: in.machine}, 1)
	if err != nil {
		return nil, err
	}
	b.Progress.Say("checking a copy of the disk")
	err = guest.bootFrom(ctx, in, disk, loader{}, diskMode(wire.DiskRepair))
	return guest.Slots[0].Instance, err
}

// keepUnrepaired names the tag after the disk, so that a second try at starting it adds none.
func (b *Batch) keepUnrepaired(ctx context.Context, disk *snapshot.Snapshot) (tag string, _ error) {
	tag = fmt.Sprintf("%s%.12s", unrepairedPrefix, disk.Info().ID)
	claim, err := b.l.cfg.Catalog.Claim(tag, func(old snapshot.Tag) bool { return old.Info.ID == disk.Info().ID })
	if err != nil {
		return "", err
	}
	defer claim.Release()
	s := b.Slots[0].Spec
	s.Machine, s.NoRepair, s.NoEntrypoint = s.WithInfo(disk.Info()), true, true
	return tag, claim.Commit(ctx, disk, catalog.NewMeta(b.Slots[0].ID, s))
}

// SyncDisk comes before a snapshot of the disk alone, which would lack what the guest has only in its memory.
func (i *Instance) SyncDisk(ctx context.Context, limit *api.RateLimit) error {
	if err := i.writeDisk(ctx, limit, true); err != nil && !errors.Is(err, wire.ErrUnsupported) {
		return fmt.Errorf("have the guest write its files to its disk: %w", err)
	}
	return nil
}

// writeDisk lifts the guest's rate limit meanwhile, so the caller must keep it from changing.
func (i *Instance) writeDisk(ctx context.Context, limit *api.RateLimit, sync bool) error {
	defer i.liftRateLimit(limit)()
	ctx, cancel := i.l.WithGuestTimeout(ctx)
	defer cancel()
	return syncutil.Cause(ctx, i.Agent().CheckpointDisk(ctx, sync))
}

// CheckpointDisk comes before a snapshot that can leave the host. The guest's journal would bring
// deleted files into it. A guest that does not respond is captured as it is.
func (i *Instance) CheckpointDisk(ctx context.Context, limit *api.RateLimit) {
	if !i.HasOverlay() {
		return
	}
	// The ping tells a guest that hangs from one that has much to write.
	pinging, cancel := context.WithTimeout(ctx, bestEffortTimeout)
	defer cancel()
	info, err := i.Agent().Ping(pinging)
	if pull := i.l.cfg.Pulls.Describe(i.Snapshots.Pull()); pull != nil && pull.Stalled != "" {
		err = errors.New("its disk may be waiting for a registry")
	} else if err == nil && slices.Contains(info.Capabilities, wire.CanCheckpoint) {
		err = i.writeDisk(ctx, limit, false)
	}
	if err != nil && ctx.Err() == nil {
		i.l.cfg.Log.Warn("a snapshot may hold files that its guest has just deleted", "pid", i.PID(), "error", err)
	}
}
