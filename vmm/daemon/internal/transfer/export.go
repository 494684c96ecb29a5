// Package transfer exports tags in parts, and imports them from other machines.
package transfer

import (
	"bufio"
	"context"
	"fmt"
	"io"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/catalog"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/events"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/store"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

// A Service is safe for concurrent use.
type Service struct {
	Store   *store.Store
	Catalog *catalog.Catalog
	Drain   *syncutil.Drain
}

// withExport calls use with a tag's snapshot in parts. It does not enter the drain: it
// makes nothing, and a shutdown must not wait for a reader that has stalled.
func (s *Service) withExport(ctx context.Context, name string, progress events.Progress, use func(*snapshot.Export, catalog.Meta) error) error {
	if err := s.Catalog.AwaitPull(ctx, name, progress); err != nil {
		return err
	}
	snap, meta, err := s.Catalog.Load(ctx, name)
	if err != nil {
		return err
	}
	defer s.Store.Release(snap)
	export, err := s.Store.Export(ctx, snap, progress.Bytes("hashing "+name))
	if err != nil {
		return fmt.Errorf("export snapshot %s: %w", name, err)
	}
	return use(export, meta)
}

// Describe lists a snapshot's parts for another daemon.
func (s *Service) Describe(ctx context.Context, name string, withEnv bool, progress events.Progress) (p api.Parcel, err error) {
	err = s.withExport(ctx, name, progress, func(export *snapshot.Export, meta catalog.Meta) error {
		p = api.Parcel{Version: api.ParcelVersion, Tag: name, Traits: meta.ForExport(withEnv)}
		for _, part := range export.Parts {
			p.Parts = append(p.Parts, api.Part(part))
		}
		return nil
	})
	return p, err
}

// WriteParts writes some parts of a snapshot, one after the other.
func (s *Service) WriteParts(ctx context.Context, name string, digests []string, w io.Writer) error {
	return s.withExport(ctx, name, nil, func(export *snapshot.Export, _ catalog.Meta) error {
		listed := map[string]bool{}
		for _, part := range export.Parts {
			listed[part.Digest] = true
		}
		for _, digest := range digests {
			if !listed[digest] {
				return errs.NotFound("snapshot %q has no part %.80q; if it was replaced or compacted meanwhile, start again", name, digest)
			}
		}
		out := bufio.NewWriterSize(w, 1<<20)
		for _, digest := range digests {
			if err := export.Write(ctx, out, digest); err != nil {
				return err
			}
		}
		return out.Flush()
	})
}
