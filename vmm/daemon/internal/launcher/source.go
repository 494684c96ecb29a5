package launcher

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/guest/workload"
	"github.com/ramify-vmm/ramify/kvm"
	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/catalog"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/workerclient"
	"github.com/ramify-vmm/ramify/vmm/internal/guestkind"
)

// MaxCount is the most VMs that one request may make.
const MaxCount = 1000

// A Key is all that a request says of its guest, so equal keys get equal guests. Pools store it.
type Key struct {
	Tag      string `json:"tag,omitempty"`
	Image    string `json:"image,omitempty"`
	Workload string `json:"workload,omitempty"`
	Memory   int64  `json:"memory,omitempty"`
	CPUs     int    `json:"cpus,omitempty"`
	CPU      string `json:"cpu,omitempty"`
	Disk     int64  `json:"disk,omitempty"` // zero for the image's default
}

// Request returns a request that has this key.
func (k Key) Request() api.CreateRequest {
	req := api.CreateRequest{SnapshotTag: k.Tag, Image: k.Image, Workload: k.Workload, CPU: k.CPU}
	if k.Tag == "" {
		req.MemoryBytes, req.CPUs = &k.Memory, &k.CPUs
	}
	if k.Disk != 0 {
		req.DiskBytes = &k.Disk
	}
	return req
}

// A Source is where the guests of a request come from. It has been checked, at little cost.
type Source struct {
	// Key is zero if no pool may serve the request.
	Key Key
	// Version names the present content of the key's tag or image.
	Version string
	// Spec is that of a new VM, before the request's overrides.
	Spec spec.Spec
	// Tag is the one that is resumed, if any, and TagName what callers know it as.
	Tag     snapshot.Tag
	TagName string
	// Boots says that the guest's disk has only just been booted, so that its entry point is yet to start.
	Boots bool

	start func(context.Context, *Batch) error
}

// Resolve checks the guest that a request asks for. kernel, unless nil, is booted in place of
// the default one; it is closed only to interrupt it.
func (l *Launcher) Resolve(req api.CreateRequest, kernel io.ReadCloser) (src Source, err error) {
	n := spec.ValueOr(req.N, 1)
	bootOnly := req.Image != "" || req.Workload != "" || kernel != nil
	coldOnly := req.MemoryBytes != nil || req.DiskBytes != nil || req.CPUs != nil || req.CPU != "" || len(req.Command) > 0
	switch {
	case n < 1 || n > MaxCount:
		err = errs.Invalid("n is %d, and must be from 1 to %d", n, MaxCount)
	case req.SnapshotTag != "" && req.DeferEntrypoint:
		err = errs.Invalid("defer_entrypoint is for a boot of an image, and excludes snapshot_tag")
	case req.SnapshotTag != "" && (bootOnly || coldOnly && !req.Cold):
		err = errs.Invalid("a snapshot fixes its guest and its sizes; give none of those with snapshot_tag, or boot its disk with cold to change the sizes")
	case req.SnapshotTag != "":
		var tag snapshot.Tag
		if tag, err = l.cfg.Catalog.Tag(req.SnapshotTag); err == nil {
			src, err = l.resolveTag(tag, req)
		}
	case n > 1:
		err = errs.Invalid("n needs a snapshot_tag; boot one VM and branch it")
	case req.Workload != "" && (req.Image != "" || req.DiskBytes != nil || kernel != nil || len(req.Command) > 0):
		err = errs.Invalid("the workload guest takes no image, disk, kernel or command")
	case req.Workload != "":
		src, err = resolveWorkload(req)
	default:
		src, err = l.resolveLinux(req, kernel)
	}
	if err == nil {
		err = src.setTracker(req.Tracker)
	}
	return src, err
}

// setTracker takes the tracker that was asked for, if any, and refuses one that this host lacks.
func (s *Source) setTracker(asked string) error {
	method, err := dirtylog.MethodNamed(cmp.Or(asked, s.Spec.Tracker))
	if err != nil {
		return errs.Invalid("%v", err)
	}
	if method.Name != s.Spec.TrackerName() {
		s.Key = Key{} // a pool's VMs have the source's own tracker
	}
	if s.Spec.Tracker = method.Name; method.Name == dirtylog.Bitmap().Name {
		return nil
	}
	system, err := kvm.Open()
	if err != nil {
		return err
	}
	defer system.Close()
	if err := method.Probe(system); err != nil {
		return errs.Invalid("%v; ask for one that `ramify doctor` lists, such as bitmap", err)
	}
	return nil
}

// CheckGuest refuses a guest or a tracker that this host cannot run.
func (l *Launcher) CheckGuest(s spec.Spec) error {
	src := Source{Spec: s}
	return cmp.Or(l.checkKind(s.Kind()), src.setTracker(""))
}

func (l *Launcher) checkKind(kind guestkind.Kind) error {
	if kind == guestkind.Linux && l.cfg.NoLinux != "" {
		return errs.Invalid("%s", l.cfg.NoLinux)
	}
	return nil
}

// ResolveTag is [Launcher.Resolve] for a tag of the store, which may be a hidden one.
func (l *Launcher) ResolveTag(tag snapshot.Tag) (Source, error) {
	return l.resolveTag(tag, api.CreateRequest{})
}

func (l *Launcher) resolveTag(tag snapshot.Tag, req api.CreateRequest) (_ Source, err error) {
	meta := catalog.MetaOf(tag)
	name := cmp.Or(meta.Alias, tag.Name)
	if tag.Err != nil {
		return Source{}, fmt.Errorf("open snapshot %s: %w", name, tag.Err)
	}
	src := Source{Key: Key{Tag: tag.Name}, Version: tag.Info.ID, Spec: meta.ForResume(), Tag: tag, TagName: name}
	src.Spec.Lineage, src.Boots = l.cfg.Catalog.Descend(meta), tag.Info.DiskOnly || req.Cold
	if req.Cold {
		if meta.Kind() != guestkind.Linux {
			return src, errs.Invalid("snapshot %s is of the workload guest, which has no disk to boot", name)
		}
		if src.Spec.Machine, err = src.Spec.Resized(api.StartRequest{MemoryBytes: req.MemoryBytes, DiskBytes: req.DiskBytes, CPUs: req.CPUs}); err != nil {
			return src, err
		}
		// The snapshot's baseline may be more than this processor has.
		if src.Spec.CPU, err = vmm.ParseCPU(req.CPU); err != nil {
			return src, errs.Invalid("%v", err)
		}
		if src.Key = (Key{}); req.NoEntrypoint || len(req.Command) > 0 {
			src.Spec.NoEntrypoint, src.Spec.Command = req.NoEntrypoint, req.Command
		}
	}
	src.start = func(ctx context.Context, b *Batch) error {
		snap, loaded, err := l.cfg.Store.LoadTag(ctx, tag.Name)
		if err != nil {
			return catalog.TagError(name, fmt.Errorf("open snapshot %s: %w", name, err))
		}
		defer l.cfg.Store.Release(snap)
		if b.Version = snap.Info().ID; catalog.KeyOf(loaded) != catalog.KeyOf(tag) {
			return errs.Conflict("snapshot %q was replaced meanwhile; try again", name)
		}
		return b.resume(ctx, snap, name, req.Cold)
	}
	return src, l.checkKind(meta.Kind())
}

func parseWorkload(text string, memory int64) (workload.Spec, error) {
	program, err := workload.Parse(text)
	if err == nil {
		err = program.Check(memory)
	}
	if err != nil {
		return program, errs.Invalid("%v", err)
	}
	return program, nil
}

func resolveWorkload(req api.CreateRequest) (src Source, _ error) {
	m, err := spec.NewMachine(req)
	if err != nil {
		return src, err
	}
	program, err := parseWorkload(req.Workload, m.MemoryBytes)
	if err != nil {
		return src, err
	}
	m.Workload = program.String()
	if src.Spec.Machine = m; !req.Cold {
		src.Key = Key{Workload: m.Workload, Memory: m.MemoryBytes, CPUs: m.CPUs, CPU: m.CPU}
	}
	src.start = func(ctx context.Context, b *Batch) error { return b.bootWorkload(ctx) }
	return src, nil
}

func (b *Batch) bootWorkload(ctx context.Context) error {
	m := b.Slots[0].Spec.Machine
	program, err := parseWorkload(m.Workload, m.MemoryBytes)
	if err != nil {
		return err
	}
	if err := b.admit(footprint(m.MemoryBytes, false) + program.Size); err != nil {
		return err
	}
	return b.boot(ctx, workerclient.Guest{Workload: m.Workload, CPU: m.CPU}, loader{})
}

func (l *Launcher) resolveLinux(req api.CreateRequest, kernel io.ReadCloser) (src Source, _ error) {
	m, err := spec.NewMachine(req)
	if err != nil {
		return src, err
	}
	var image snapshot.Image
	m.Image, image, err = l.cfg.Images.Find(cmp.Or(req.Image, l.cfg.Images.Default()))
	if err := cmp.Or(err, l.checkKind(guestkind.Linux)); err != nil {
		return src, err
	}
	if m.DiskBytes, err = spec.DiskSize(req.DiskBytes, m.Image, image.Bytes); err != nil {
		return src, err
	}
	src.Spec.Machine, src.Spec.Boot, src.Version = m, spec.Boot{Command: req.Command, NoEntrypoint: req.NoEntrypoint}, image.Digest
	src.Boots = MayHaveEntrypoint(src.Spec) && !req.DeferEntrypoint
	if !req.Cold && kernel == nil {
		src.Key = Key{Image: m.Image, Memory: m.MemoryBytes, CPUs: m.CPUs, CPU: m.CPU}
		if usual, _ := spec.DiskSize(nil, m.Image, image.Bytes); m.DiskBytes != usual {
			src.Key.Disk = m.DiskBytes
		}
	}
	src.start = func(ctx context.Context, b *Batch) error { return b.startLinux(ctx, req, kernel) }
	return src, nil
}
