package sandbox

import (
	"cmp"
	"context"
	"io"
	"time"

	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/guest/workload"
	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/internal/outside"
	"github.com/ramify-vmm/ramify/vmm/internal/worker"
)

const (
	mib = 1 << 20
	gib = 1 << 30

	defaultMemory        = 512 * mib
	defaultDisk, maxDisk = 4 * gib, 1024 * gib
	// diskRoom is the least that a default disk has beyond its image.
	diskRoom = 1 * gib

	defaultImage = "busybox"
)

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

// modelOf checks the sizes that a boot asks for, and fills in the defaults.
func modelOf(req api.CreateRequest) (record, error) {
	memory, cpus, disk := valueOr(req.MemoryBytes, defaultMemory), valueOr(req.CPUs, 1), valueOr(req.DiskBytes, defaultDisk)
	switch {
	case memory < vmm.MinMemory || memory > vmm.MaxMemory:
		return record{}, refuse(ErrInvalid, "memory is %s, and must be from %s to %s", size.Format(memory), size.Format(vmm.MinMemory), size.Format(vmm.MaxMemory))
	case cpus < 1 || cpus > vmm.MaxCPUs:
		return record{}, refuse(ErrInvalid, "cpus is %d, and must be from 1 to %d", cpus, vmm.MaxCPUs)
	case disk <= 0 || disk > maxDisk:
		return record{}, refuse(ErrInvalid, "the disk is %s, and must be more than 0 and at most %s", size.Format(disk), size.Format(maxDisk))
	}
	return record{Sandbox: api.Sandbox{MemoryBytes: roundUp(memory, mib), CPUs: cpus, Origin: api.OriginCold}}, nil
}

// diskSize is the size of a disk that starts as image.
func diskSize(asked *int64, image snapshot.Image) (int64, error) {
	if asked == nil {
		return max(defaultDisk, min(roundUp(image.Bytes+diskRoom, gib), maxDisk)), nil
	}
	if *asked < image.Bytes {
		return 0, refuse(ErrInvalid, "a disk of %s is smaller than image %s; ask for %s or more",
			size.Format(*asked), image.Name, size.Format(roundUp(image.Bytes, mib)))
	}
	return roundUp(*asked, mib), nil
}

func (m *Manager) bootWorkload(ctx context.Context, since time.Time, req api.CreateRequest, kernel io.Reader) ([]api.Sandbox, error) {
	if req.Image != "" || req.DiskBytes != nil || kernel != nil {
		return nil, refuse(ErrInvalid, "the workload guest takes no image, disk or kernel")
	}
	model, err := modelOf(req)
	if err != nil {
		return nil, err
	}
	spec, err := workload.Parse(req.Workload)
	if err == nil {
		err = spec.Check(model.MemoryBytes)
	}
	if err != nil {
		return nil, refuse(ErrInvalid, "%v", err)
	}
	model.Workload = spec.String()

	l, err := m.plan(since, model, 1, req.Name)
	if err != nil {
		return nil, err
	}
	defer l.close()
	if err := l.admit(footprint(model.MemoryBytes, false) + spec.Size); err != nil {
		return nil, err
	}
	if err := l.start(ctx, booting(worker.Guest{Workload: model.Workload})); err != nil {
		return nil, err
	}
	return l.publish(ctx)
}

func booting(g worker.Guest) loader {
	return func(ctx context.Context, w *worker.Worker) error { return w.Boot(ctx, g) }
}

// A recipe is all that decides what a Linux guest is when it first answers.
type recipe struct {
	image             snapshot.Image
	kernel, initramfs asset
	shape             shape
	disk              int64
}

func (m *Manager) bootLinux(ctx context.Context, since time.Time, req api.CreateRequest, kernel io.Reader, progress Progress) ([]api.Sandbox, error) {
	model, err := modelOf(req)
	if err != nil {
		return nil, err
	}
	model.Image = cmp.Or(req.Image, defaultImage)
	if err := cmp.Or(m.checkImage(model.Image), m.checkLinux()); err != nil {
		return nil, err
	}
	l, err := m.plan(since, model, 1, req.Name)
	if err != nil {
		return nil, err
	}
	defer l.close()

	r := recipe{shape: model.shape()}
	if kernel != nil {
		file, err := m.store.TempFile()
		if err != nil {
			return nil, err
		}
		defer file.Close()
		if r.kernel, err = receiveKernel(file, kernel); err != nil {
			return nil, err
		}
	} else if r.kernel, err = m.assets.prepare(ctx, outside.Kernel, progress); err != nil {
		return nil, err
	}
	if r.initramfs, err = m.assets.prepare(ctx, outside.Initramfs, progress); err != nil {
		return nil, err
	}
	if r.image, err = m.prepareImage(ctx, model.Image, progress); err != nil {
		return nil, err
	}
	if r.disk, err = diskSize(req.DiskBytes, r.image); err != nil {
		return nil, err
	}
	l.records[0].DiskBytes = r.disk

	if !req.Cold {
		if resumed, err := m.startFromTemplate(ctx, l, r, progress); err != nil {
			return nil, err
		} else if resumed {
			return l.publish(ctx)
		}
	}
	if err := m.startCold(ctx, l, r, progress); err != nil {
		return nil, err
	}
	if !req.Cold {
		m.makeTemplate(ctx, l.vms[0], r)
	}
	return l.publish(ctx)
}

func (m *Manager) startCold(ctx context.Context, l *launch, r recipe, progress Progress) (err error) {
	if err := l.admit(footprint(r.shape.memory, true)); err != nil {
		return err
	}
	g := worker.Guest{DiskSize: r.disk}
	if g.Kernel, err = r.kernel.open(ctx); err != nil {
		return err
	}
	defer g.Kernel.Close()
	if g.Initramfs, err = r.initramfs.open(ctx); err != nil {
		return err
	}
	defer g.Initramfs.Close()
	if g.Image, err = m.store.OpenImage(ctx, r.image.Name); err != nil {
		return imageError(r.image.Name, err)
	}
	defer g.Image.Close()

	progress.say("booting Linux")
	l.records[0].Origin = api.OriginCold
	return l.start(ctx, booting(g))
}
