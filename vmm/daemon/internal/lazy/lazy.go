// Package lazy fetches the disks of snapshots that were pulled lazily: in the background, and first what a guest waits for.
package lazy

import (
	"context"
	"crypto/x509"
	"log/slog"
	"sync"

	"github.com/google/go-containerregistry/pkg/name"
	"golang.org/x/sync/semaphore"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/events"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/foreground"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/store"
	"github.com/ramify-vmm/ramify/vmm/internal/hostio"
	"github.com/ramify-vmm/ramify/vmm/internal/registry"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

// maxBuffered bounds the chunks that wait in memory for their check. A larger one is alone there.
const maxBuffered = 128 << 20

// Config is what the service needs.
type Config struct {
	Store   *store.Store
	Network hostio.Network
	// Roots returns the authorities that the host trusts.
	Roots      func(context.Context) (*x509.CertPool, error)
	Foreground *foreground.Counter
	Log        *slog.Logger
}

// A Service is safe for concurrent use. Its methods take a nil pull for one that is complete.
type Service struct {
	cfg    Config
	tasks  *syncutil.Tasks
	memory *semaphore.Weighted

	mu       sync.Mutex
	fetchers map[*snapshot.Pull]*fetcher // guarded by mu
}

// New returns a service that fetches only what it is asked for, until [Service.Start].
func New(cfg Config) *Service {
	return &Service{cfg: cfg, tasks: syncutil.NewTasks(), memory: semaphore.NewWeighted(maxBuffered), fetchers: map[*snapshot.Pull]*fetcher{}}
}

// Start goes on with the pulls of an earlier daemon, as far as that needs no login.
func (s *Service) Start() {
	for _, p := range s.cfg.Store.Pulls.All() {
		s.fetcherOf(p)
	}
}

// Stop ends the downloads, and waits for that.
func (s *Service) Stop() {
	s.mu.Lock()
	s.tasks.Cancel()
	s.mu.Unlock()
	s.tasks.Stop()
}

func (s *Service) fetcherOf(p *snapshot.Pull) *fetcher {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.fetchers[p]
	if f != nil {
		return f
	}
	f = newFetcher(s, p)
	if s.fetchers[p] = f; s.tasks.Err() == nil {
		s.tasks.Go(func() {
			f.run()
			s.mu.Lock()
			defer s.mu.Unlock()
			delete(s.fetchers, p)
		})
	}
	return f
}

// ParseSource refuses a reference that could come to name another snapshot.
func ParseSource(reference string) (name.Digest, error) {
	ref, err := registry.Parse(reference)
	pinned, ok := ref.(name.Digest)
	if err != nil || !ok || pinned.String() != reference {
		return pinned, errs.Invalid("a lazy pull needs a reference by digest, as HOST/NAME@sha256:DIGEST")
	}
	return pinned, nil
}

// Renew gives the pulls of a snapshot another way to its registry, once that has been seen to work.
func (s *Service) Renew(ctx context.Context, req api.PullRequest) (api.Pull, error) {
	state := api.Pull{Reference: req.Reference}
	if _, err := ParseSource(req.Reference); err != nil {
		return state, err
	}
	for _, p := range s.cfg.Store.Pulls.All() {
		if p.Source() != req.Reference {
			continue
		}
		from, err := s.open(ctx, req)
		if registry.IsUnauthorized(err) {
			return state, errs.Invalid("%s has refused the daemon's login", from.Ref.RegistryStr())
		} else if err != nil {
			return state, syncutil.Cause(ctx, errs.Unavailable("the daemon fetches the rest itself, but: %v; `ramify snapshot pull` without --lazy needs only your own connection", from.Explain(err)))
		}
		f := s.fetcherOf(p)
		f.renew(req, from)
		state.MissingBytes += f.missingBytes()
	}
	return state, nil
}

// Describe returns what callers see of a pull.
func (s *Service) Describe(p *snapshot.Pull) *api.Pull {
	if p == nil {
		return nil
	}
	f := s.fetcherOf(p)
	return &api.Pull{Reference: p.Source(), MissingBytes: f.missingBytes(), Stalled: f.whyStalled()}
}

// Fetch brings a block ahead of all others. It returns when that has come, or after a failure when it is worth
// asking again, and reports whether the block was missing.
func (s *Service) Fetch(ctx context.Context, block snapshot.AbsentError) bool {
	p := s.cfg.Store.Pulls.OfLayer(block.Layer)
	if p == nil {
		return false
	}
	chunk, missing := p.ChunkWith(block)
	if missing {
		s.fetcherOf(p).demand(ctx, chunk)
	}
	return missing
}

// Await returns when a pull is complete, and fails as soon as it is stalled.
func (s *Service) Await(ctx context.Context, p *snapshot.Pull, progress events.Progress) error {
	if p == nil {
		return nil
	}
	f := s.fetcherOf(p)
	total, report := f.missingBytes(), progress.Bytes("pulling the rest of the disk")
	f.hurry()
	for {
		changed := f.changed.Next()
		if why := f.whyStalled(); why != "" {
			return errs.Unavailable("this needs the whole disk, some of which is still in its registry: %s", why)
		}
		report(total-f.missingBytes(), total)
		select {
		case <-changed:
		case <-f.life.Done():
			return s.tasks.Err()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
