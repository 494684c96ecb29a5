package transfer

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strings"

	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/guest/workload"
	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/catalog"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/lazy"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
	"github.com/ramify-vmm/ramify/vmm/internal/guestkind"
	"github.com/ramify-vmm/ramify/vmm/internal/snapstream"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

// An importer gathers the parts of one version of the format.
type importer interface {
	Missing() []snapshot.Part
	Add(ctx context.Context, digest string, r io.Reader) error
	Snapshot() (*snapshot.Snapshot, error)
	Close()
}

// newImporter takes all of version 1, which has no chunks to leave to a registry.
func (s *Service) newImporter(ctx context.Context, version int, parts []snapshot.Part, registry string) (importer, error) {
	if version == 1 {
		return s.Store.Expect(ctx, parts)
	}
	im, err := s.Store.Import(parts)
	if err == nil && registry != "" {
		im.Defer(registry)
	}
	return im, err
}

// An incoming snapshot has had all of a stream added to its importer.
type incoming struct {
	importer
	claim *catalog.Claim
	meta  catalog.Meta
}

// receive checks a description, claims the tag, reads the parts in src, and then calls use.
func (s *Service) receive(ctx context.Context, name string, p api.Parcel, terms api.Acceptance, src io.ReadCloser, use func(context.Context, incoming) error) (err error) {
	ctx, leave, err := s.Drain.Enter(ctx)
	if err != nil {
		return err
	}
	defer leave(&err)
	if err := snapstream.CheckVersion(p.Version); err != nil {
		return errs.Invalid("%v", err)
	}
	settings, err := spec.FromExport(p.Traits)
	if err != nil {
		return err
	}
	limit := cmp.Or(terms.MaxBytes, api.DefaultParcelLimit)
	parts, room := make([]snapshot.Part, len(p.Parts)), limit
	for i, part := range p.Parts {
		if parts[i], room = snapshot.Part(part), room-max(part.Bytes, 0); room < 0 {
			return errs.Invalid("the snapshot unpacks to more than the limit of %s; if you expect that, raise --max-size", size.Format(limit))
		}
	}
	in := incoming{meta: catalog.NewMeta("import", settings)}
	if in.meta.Reference = terms.LazyFrom; terms.LazyFrom != "" {
		if _, err := lazy.ParseSource(terms.LazyFrom); err != nil {
			return err
		}
	}
	if in.claim, err = s.Catalog.Claim(name, func(snapshot.Tag) bool { return terms.Replace }); err != nil {
		return err
	}
	defer in.claim.Release()
	defer s.Store.CollectLater()
	if in.importer, err = s.newImporter(ctx, p.Version, parts, terms.LazyFrom); err == nil {
		defer in.Close()
		if err = addParts(ctx, in, src); err == nil {
			err = use(ctx, in)
		}
	}
	if errors.Is(err, snapshot.ErrUnsound) || errors.Is(err, snapstream.ErrCut) {
		return errs.Invalid("%v", err)
	}
	return err
}

func addParts(ctx context.Context, to importer, src io.ReadCloser) error {
	defer syncutil.CloseWhenDone(ctx, src)()
	for {
		digest, err := snapstream.ReadLabel(src)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = to.Add(ctx, digest, src)
		}
		if err != nil {
			return err
		}
	}
}

// Missing returns the digests of the parts that [Service.Import] would need, as
// far as the description alone can tell.
func (s *Service) Missing(ctx context.Context, name string, p api.Parcel, terms api.Acceptance) ([]string, error) {
	return s.missing(ctx, name, p, terms, io.NopCloser(strings.NewReader("")))
}

// MissingAfter returns the digests of the parts that [Service.Import] would need after
// src, which is the start of its stream. Nothing of src is kept.
func (s *Service) MissingAfter(ctx context.Context, name string, terms api.Acceptance, src io.ReadCloser) ([]string, error) {
	p, err := snapstream.ReadHead(src)
	if err != nil {
		return nil, errs.Invalid("%v", err)
	}
	return s.missing(ctx, name, p, terms, src)
}

func (s *Service) missing(ctx context.Context, name string, p api.Parcel, terms api.Acceptance, src io.ReadCloser) ([]string, error) {
	digests := []string{}
	err := s.receive(ctx, name, p, terms, src, func(_ context.Context, in incoming) error {
		for _, part := range in.Missing() {
			digests = append(digests, part.Digest)
		}
		return nil
	})
	return digests, err
}

// Import tags the snapshot in src, once all of it has been verified. src is closed only to interrupt it.
func (s *Service) Import(ctx context.Context, name string, terms api.Acceptance, src io.ReadCloser) (api.Snapshot, error) {
	p, err := snapstream.ReadHead(src)
	if err != nil {
		return api.Snapshot{}, errs.Invalid("%v", err)
	}
	err = s.receive(ctx, name, p, terms, src, func(ctx context.Context, in incoming) error {
		snap, err := in.Snapshot()
		if err != nil {
			return err
		}
		defer s.Store.Release(snap)
		if err := CheckForeign(snap); err != nil {
			return errs.Invalid("the snapshot cannot be used: %v", err)
		}
		return in.claim.Commit(ctx, snap, in.meta)
	})
	if err != nil {
		return api.Snapshot{}, err
	}
	d, err := s.Catalog.Get(name)
	return d.Snapshot, err
}

// CheckForeign refuses a machine that no boot could have made.
func CheckForeign(snap *snapshot.Snapshot) error {
	m := spec.Machine{}.WithInfo(snap.Info())
	if _, err := spec.NewMachine(api.CreateRequest{MemoryBytes: &m.MemoryBytes, CPUs: &m.CPUs}); err != nil {
		return err
	}
	if m.Kind() == guestkind.Workload {
		if _, err := workload.Parse(m.Workload); err != nil {
			return err
		}
	}
	return vmm.Validate(snap)
}
