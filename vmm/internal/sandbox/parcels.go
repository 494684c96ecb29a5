package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/guest/workload"
	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/internal/parcel"
)

// maxImageLabel bounds the name that a foreign snapshot gives its image.
const maxImageLabel = 512

// travelling picks what leaves with a snapshot. Whatever a note gains stays at
// home unless it is added here and in arriving.
func (n note) travelling() api.Traits {
	return api.Traits{Image: n.Image, Labels: n.Labels, Env: n.Env}
}

// arriving makes the note of a snapshot from elsewhere, with the checks that a
// request would meet. It has no ancestors here, and is nobody's suspension.
func arriving(t api.Traits) (n note, err error) {
	n = note{Key: newID(), Taken: time.Now(), Source: "import", Image: t.Image}
	if len(t.Image) > maxImageLabel || wire.Printable(t.Image) != t.Image {
		return n, refuse(ErrInvalid, "the name of the snapshot's image must be text of at most %d bytes", maxImageLabel)
	}
	if n.Labels, err = mergeLabels(nil, t.Labels); err != nil {
		return n, err
	}
	n.Env, err = mergeEnv(nil, t.Env)
	return n, err
}

// exporting calls use with a tag's snapshot in parts.
func (m *Manager) exporting(ctx context.Context, name string, progress Progress, use func(context.Context, *snapshot.Export, note) error) (err error) {
	ctx, leave, err := m.gate.enter(ctx)
	if err != nil {
		return err
	}
	defer leave(&err)
	snap, n, err := m.load(ctx, name)
	if err != nil {
		return err
	}
	defer m.drop(snap)
	export, err := m.store.Export(ctx, snap, func(done, total int64) {
		if progress != nil && total > 0 {
			progress(api.Progress{Text: "hashing " + name, Done: done, Total: total})
		}
	})
	if err != nil {
		return fmt.Errorf("export snapshot %s: %w", name, err)
	}
	return use(ctx, export, n)
}

// Parcel describes a snapshot for another daemon.
func (m *Manager) Parcel(ctx context.Context, name string, progress Progress) (p api.Parcel, err error) {
	err = m.exporting(ctx, name, progress, func(_ context.Context, export *snapshot.Export, n note) error {
		p = api.Parcel{Version: api.ParcelVersion, Tag: name, Traits: n.travelling()}
		for _, part := range export.Parts {
			p.Parts = append(p.Parts, api.Part(part))
		}
		return nil
	})
	return p, err
}

// WritePart writes one part of a snapshot's parcel.
func (m *Manager) WritePart(ctx context.Context, name, digest string, w io.Writer) error {
	return m.exporting(ctx, name, nil, func(ctx context.Context, export *snapshot.Export, _ note) error {
		err := export.Write(ctx, w, digest)
		if errors.Is(err, snapshot.ErrNotFound) {
			return refuse(ErrNotFound, "snapshot %q has no part %.80q; if it was replaced or compacted meanwhile, start again", name, digest)
		}
		return err
	})
}

// An intake is a parcel that is expected, under a tag that has been claimed for it.
type intake struct {
	*snapshot.Delivery
	tag     snapshot.Tag
	replace bool
}

// expecting calls use unless the parcel's description is enough to refuse it.
func (m *Manager) expecting(ctx context.Context, name string, p api.Parcel, terms api.Acceptance, use func(context.Context, intake) error) (err error) {
	ctx, leave, err := m.gate.enter(ctx)
	if err != nil {
		return err
	}
	defer leave(&err)
	if err := parcel.CheckVersion(p.Version); err != nil {
		return refuse(ErrInvalid, "%v", err)
	}
	n, err := arriving(p.Traits)
	if err != nil {
		return err
	}
	limit := cmp.Or(terms.MaxBytes, api.DefaultParcelLimit)
	parts, room := make([]snapshot.Part, len(p.Parts)), limit
	for i, part := range p.Parts {
		if parts[i], room = snapshot.Part(part), room-max(part.Bytes, 0); room < 0 {
			return refuse(ErrInvalid, "the snapshot unpacks to more than the limit of %s; if you expect that, raise --max-size", size.Format(limit))
		}
	}
	in := intake{tag: n.tag(name)}
	if in.replace, err = m.claimTag(name, func(snapshot.Tag) bool { return terms.Replace }); err != nil {
		return err
	}
	defer m.tags.free(name)
	defer m.garbage.raise()
	if in.Delivery, err = m.store.Expect(ctx, parts); err == nil {
		defer in.Close()
		err = use(ctx, in)
	}
	if errors.Is(err, snapshot.ErrUnsound) || errors.Is(err, parcel.ErrCut) {
		return refuse(ErrInvalid, "%v", err)
	}
	return err
}

// MissingParts returns the digests of the parts that ImportParcel would need.
func (m *Manager) MissingParts(ctx context.Context, name string, p api.Parcel, terms api.Acceptance) (digests []string, err error) {
	err = m.expecting(ctx, name, p, terms, func(_ context.Context, in intake) error {
		for _, part := range in.Missing() {
			digests = append(digests, part.Digest)
		}
		return nil
	})
	return digests, err
}

// ImportParcel tags the snapshot in src, once all of it has been verified. src
// is closed only to interrupt it.
func (m *Manager) ImportParcel(ctx context.Context, name string, terms api.Acceptance, src io.ReadCloser) (api.Snapshot, error) {
	p, err := parcel.ReadHead(src)
	if err != nil {
		return api.Snapshot{}, refuse(ErrInvalid, "%v", err)
	}
	err = m.expecting(ctx, name, p, terms, func(ctx context.Context, in intake) error {
		snap, err := in.receive(ctx, src)
		if err != nil {
			return err
		}
		defer m.drop(snap)
		if err := checkForeign(snap); err != nil {
			return refuse(ErrInvalid, "the snapshot cannot be used: %v", err)
		}
		return m.commit(ctx, snap, in.tag, in.replace)
	})
	if err != nil {
		return api.Snapshot{}, err
	}
	d, err := m.Snapshot(name)
	return d.Snapshot, err
}

func (in intake) receive(ctx context.Context, src io.ReadCloser) (*snapshot.Snapshot, error) {
	defer interrupt(ctx, src)()
	for {
		digest, err := parcel.ReadLabel(src)
		if errors.Is(err, io.EOF) {
			return in.Snapshot()
		}
		if err == nil {
			err = in.Add(ctx, digest, src)
		}
		if err != nil {
			return nil, err
		}
	}
}

// checkForeign refuses a machine that no boot could have made.
func checkForeign(snap *snapshot.Snapshot) error {
	info := snap.Info()
	if _, err := modelOf(api.CreateRequest{MemoryBytes: &info.MemoryBytes, CPUs: &info.CPUs}); err != nil {
		return err
	}
	if info.Workload != "" {
		if _, err := workload.Parse(info.Workload); err != nil {
			return err
		}
	}
	return vmm.Validate(snap)
}
