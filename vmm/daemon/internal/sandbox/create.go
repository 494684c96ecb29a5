package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/catalog"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/events"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/launcher"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/phase"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
)

// CreateOptions are what a dialect adds to a request. The zero value adds nothing.
type CreateOptions struct {
	// Kernel is booted in place of the default one. It is closed only to interrupt it.
	Kernel   io.ReadCloser
	Progress events.Progress
	// Tag is resumed in place of what the request names. It may be a hidden one.
	Tag *snapshot.Tag
	// Owner makes each VM a new one that belongs to this object of a dialect.
	Owner     string
	Ephemeral bool
	// Dialect, unless zero, makes each VM a new one that has it.
	Dialect spec.Dialect
	// BeforeListing is the last step that can fail. No other caller has seen the VMs run by then.
	BeforeListing func(context.Context) error
}

// Create boots a VM or resumes a tag, or claims the same from a pool, and returns when each new VM has
// responded. If the tag holds a suspended VM and no other name is asked for, it is that VM which goes on.
func (s *Service) Create(ctx context.Context, req api.CreateRequest, o CreateOptions) (_ []api.Sandbox, err error) {
	timer := phase.NewTimer()
	var src launcher.Source
	if o.Tag != nil {
		src, err = s.cfg.Launcher.ResolveTag(*o.Tag)
	} else {
		src, err = s.cfg.Launcher.Resolve(req, o.Kernel)
	}
	if err != nil {
		return nil, err
	}
	ctx, leave, err := s.cfg.Drain.Enter(ctx)
	if err != nil {
		return nil, err
	}
	defer leave(&err)

	meta := catalog.MetaOf(src.Tag)
	// Only the VM that gets the suspended one's name is that VM, going on.
	goesOn := meta.Suspended && o.Owner == "" && o.Dialect == (spec.Dialect{}) && !o.Ephemeral && !req.Volatile && !req.Cold && spec.ValueOr(req.N, 1) == 1 && (req.Name == "" || req.Name == meta.Name)
	if v := s.suspendedTo(src.Tag); v != nil && goesOn {
		if made, err := v.goOn(ctx, src, req, o); made != nil || err != nil {
			return made, err
		}
	}
	if req.SnapshotTag != "" && o.Progress != nil {
		s.tellOfNewerState(src.Tag, req, o.Progress)
	}
	p, err := s.planCreate(timer, src, req, o, goesOn)
	if err != nil {
		return nil, err
	}
	defer p.close()
	p.Partial, p.Progress = req.Partial, o.Progress
	made, err := p.startFrom(ctx, src, len(req.Publish), o.BeforeListing)
	p.tellOfDisplaced(err)
	return made, err
}

// goOn returns nothing if the VM is no longer suspended to the tag when its turn comes, or cannot have the name.
func (v *vm) goOn(ctx context.Context, src launcher.Source, req api.CreateRequest, o CreateOptions) (made []api.Sandbox, err error) {
	err = v.operate(ctx, func(ctx context.Context, _ *run) error {
		if !isSuspendedTo(v.Read(), src.Tag) {
			return nil
		}
		if v.takeNameBack(catalog.MetaOf(src.Tag).Name); req.Name != "" && req.Name != v.name() {
			return nil
		}
		started, err := v.resume(ctx, startPlan{
			src: src, progress: o.Progress, beforeListing: o.BeforeListing, asked: len(req.Publish),
			edit: func(r *record.Record) (err error) {
				r.Tracker = src.Spec.Tracker
				r.Spec, err = r.Apply(spec.OverridesOf(req))
				return err
			},
		})
		if err == nil {
			made = []api.Sandbox{started}
		}
		return err
	})
	return made, err
}

// tellOfNewerState keeps a caller from taking a tag for the latest state of its VM.
func (s *Service) tellOfNewerState(tag snapshot.Tag, req api.CreateRequest, progress events.Progress) {
	if req.Cold && !tag.Info.DiskOnly {
		progress.Say("booting the snapshot's disk; what its guest had not synced is absent")
	}
	if newer := s.cfg.Catalog.NewerSuspension(tag); newer != "" {
		progress.Say(fmt.Sprintf("VM %s was suspended after this snapshot was taken; `ramify resume %s` brings that state back", tag.Name, newer))
	}
	key := catalog.KeyOf(tag)
	if v, ok := s.Find(func(r record.Record) bool { return r.Stopped() && r.Suspensions[tag.Name] == key }); ok {
		progress.Say(fmt.Sprintf("VM %s went on from this snapshot, and is stopped; `ramify start %s` boots its newer disk", v.Name, v.ID))
	}
}

func (p *pendingVMs) tellOfDisplaced(failure error) {
	for v, name := range p.displaced {
		if failure == nil {
			p.Progress.Say(fmt.Sprintf("the earlier VM named %s, which is not running, is now %s", name, v.name()))
		}
	}
}

func (s *Service) planCreate(timer *phase.Timer, src launcher.Source, req api.CreateRequest, o CreateOptions, goesOn bool) (*pendingVMs, error) {
	plan := func(inherited spec.Spec, name string, suspensions map[string]string) (*pendingVMs, error) {
		model := record.Record{Origin: api.OriginCold, SnapshotTag: src.TagName, Ephemeral: o.Ephemeral, Volatile: req.Volatile, Suspensions: suspensions}
		if src.TagName != "" {
			model.Origin = api.OriginResume
		}
		inherited.Named, inherited.Owner = inherited.Named || req.Name != "", o.Owner
		var err error
		if model.Spec, err = inherited.Apply(spec.OverridesOf(req)); err != nil {
			return nil, err
		}
		return s.plan(timer, model, spec.ValueOr(req.N, 1), name)
	}
	if meta := catalog.MetaOf(src.Tag); goesOn {
		meta.Machine, meta.Lineage = src.Spec.Machine, src.Spec.Lineage
		suspensions := s.cfg.Catalog.ByKey(meta.Suspensions)
		suspensions[src.TagName] = catalog.KeyOf(src.Tag)
		if p, err := plan(meta.Spec, meta.Name, suspensions); !errors.Is(err, errs.ErrNameTaken) {
			return p, err
		}
	}
	src.Spec.Dialect = o.Dialect
	return plan(src.Spec, req.Name, nil)
}
