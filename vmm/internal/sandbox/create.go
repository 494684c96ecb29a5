package sandbox

import (
	"context"
	"errors"
	"io"
	"maps"
	"time"

	"github.com/ramify-vmm/ramify/vmm/api"
)

// Create boots a VM or resumes a tag, and returns when each new VM has
// answered. kernel, unless nil, is booted in place of the default one; it is
// closed only to interrupt it.
func (m *Manager) Create(ctx context.Context, req api.CreateRequest, kernel io.ReadCloser, progress Progress) (_ []api.Sandbox, err error) {
	since := time.Now()
	ctx, leave, err := m.gate.enter(ctx)
	if err != nil {
		return nil, err
	}
	defer leave(&err)
	if kernel != nil {
		defer interrupt(ctx, kernel)()
	}

	n := valueOr(req.N, 1)
	bootOnly := req.Image != "" || req.Workload != "" || req.MemoryBytes != nil || req.DiskBytes != nil || req.CPUs != nil || req.Cold || kernel != nil
	switch {
	case req.MemoryLimitMiB != nil:
		return nil, refuse(ErrInvalid, "memory_limit_mib cannot be enforced; leave it out, and give the VM less memory instead")
	case n < 1 || n > maxCount:
		return nil, refuse(ErrInvalid, "n is %d, and must be from 1 to %d", n, maxCount)
	case req.SnapshotTag != "" && bootOnly:
		return nil, refuse(ErrInvalid, "a snapshot fixes its guest and its sizes; give snapshot_tag only with n and name")
	case req.SnapshotTag != "":
		return m.resume(ctx, since, req.SnapshotTag, n, req.Name)
	case n > 1:
		return nil, refuse(ErrInvalid, "n needs a snapshot_tag; boot one VM and branch it")
	case req.Workload != "":
		return m.bootWorkload(ctx, since, req, kernel)
	default:
		return m.bootLinux(ctx, since, req, kernel, progress)
	}
}

func valueOr[T any](p *T, fallback T) T {
	if p == nil {
		return fallback
	}
	return *p
}

func (m *Manager) checkLinux() error {
	if m.cfg.NoLinux != "" {
		return refuse(ErrInvalid, "%s", m.cfg.NoLinux)
	}
	return nil
}

func (m *Manager) resume(ctx context.Context, since time.Time, tag string, n int, name string) ([]api.Sandbox, error) {
	snap, note, err := m.load(ctx, tag)
	if err != nil {
		return nil, err
	}
	defer m.drop(snap)
	info := snap.Info()
	if info.Workload == "" {
		if err := m.checkLinux(); err != nil {
			return nil, err
		}
	}
	model := record{Sandbox: api.Sandbox{
		Image: note.Image, Workload: info.Workload, MemoryBytes: info.MemoryBytes, DiskBytes: info.DiskBytes, CPUs: info.CPUs,
		Origin: api.OriginResume, SnapshotTag: tag,
	}}

	// Only the VM that gets the suspended one's name is that VM, going on.
	var l *launch
	if note.Suspended && n == 1 && (name == "" || name == note.Name) {
		heir := model
		heir.Suspensions = map[string]string{}
		maps.Copy(heir.Suspensions, note.Suspensions)
		heir.Suspensions[tag] = info.ID
		if l, err = m.plan(since, heir, 1, note.Name); err != nil && !errors.Is(err, ErrConflict) {
			return nil, err
		}
	}
	if l == nil {
		if l, err = m.plan(since, model, n, name); err != nil {
			return nil, err
		}
	}
	defer l.close()
	if err := l.admit(footprint(info.MemoryBytes, false)); err != nil {
		return nil, err
	}
	if err := l.start(ctx, restoring(snap)); err != nil {
		return nil, err
	}
	return l.publish(ctx)
}
