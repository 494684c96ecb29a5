package lazy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/internal/registry"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

const (
	// backgroundChunks is how many are fetched at once that nobody waits for.
	backgroundChunks = 4
	// headStart is how long a new pull leaves the link and the processors to its guests' first reads.
	headStart = 2 * time.Second
	// These bound the wait after a failure. No event says that a registry is back.
	firstRetry, maxRetry = 100 * time.Millisecond, 5 * time.Second
	// A pull is stalled after so many failures in a row.
	stallAfter = 3
)

// A fetcher completes one pull.
type fetcher struct {
	s       *Service
	pull    *snapshot.Pull
	life    context.Context // ends once the pull is complete, or the service stops
	end     context.CancelFunc
	unasked context.Context // ends once somebody waits for all of it
	hurry   context.CancelFunc
	changed syncutil.Broadcast
	renewed syncutil.Broadcast
	busy    syncutil.NameSet // the places of the chunks that are on their way

	mu       sync.Mutex
	access   api.PullRequest        // guarded by mu
	from     *source                // guarded by mu; nil until the registry has been reached
	refused  bool                   // guarded by mu: the login is not tried again, since that could lock the account
	failures int                    // guarded by mu: in a row
	failure  error                  // guarded by mu: the last
	next     int                    // guarded by mu: the place from which the background goes on
	missing  []snapshot.PulledChunk // guarded by mu: by place; kept here because the pull copies its own list for each reader
	left     int64                  // guarded by mu: their bytes
}

func newFetcher(s *Service, p *snapshot.Pull) *fetcher {
	f := &fetcher{s: s, pull: p, access: api.PullRequest{Reference: p.Source()}, missing: p.Missing()}
	slices.SortFunc(f.missing, func(a, b snapshot.PulledChunk) int { return cmp.Compare(a.Place, b.Place) })
	for _, c := range f.missing {
		f.left += c.Bytes
	}
	f.life, f.end = context.WithCancel(s.tasks)
	f.unasked, f.hurry = context.WithCancel(f.life)
	return f
}

func (f *fetcher) renew(access api.PullRequest, from *source) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.from.close()
	f.access, f.from, f.refused, f.failures = access, from, false, 0
	f.renewed.Notify()
}

// find needs mu. It returns the index of the first missing chunk from a place on, and whether that is at the place.
func (f *fetcher) find(place int) (int, bool) {
	return slices.BinarySearchFunc(f.missing, place, func(c snapshot.PulledChunk, place int) int { return cmp.Compare(c.Place, place) })
}

func (f *fetcher) missingBytes() int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.left
}

func (f *fetcher) whyStalled() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.refused || f.failures >= stallAfter {
		return fmt.Sprintf("%.500s; `ramify snapshot pull --lazy %s` renews the daemon's access", wire.Printable(f.failure.Error()), f.pull.Source())
	}
	return ""
}

func (f *fetcher) run() {
	defer f.end()
	defer f.renew(api.PullRequest{}, nil)
	syncutil.Sleep(f.unasked, headStart)
	for f.life.Err() == nil {
		var lanes sync.WaitGroup
		for range backgroundChunks {
			lanes.Go(f.fetchInBackground)
		}
		lanes.Wait()
		for _, c := range f.pull.Missing() { // a guest's own may still be on its way
			if f.pull.IsNeeded() {
				f.demand(f.life, c)
			}
		}
		if f.life.Err() == nil && (f.missingBytes() == 0 || !f.pull.IsNeeded()) {
			err := f.pull.Finish(f.life)
			if err == nil {
				return
			}
			f.noteOutcome(nil, err)
			f.backOff(f.life)
		}
	}
}

func (f *fetcher) fetchInBackground() {
	for f.life.Err() == nil && f.pull.IsNeeded() {
		f.s.cfg.Foreground.Yield(f.unasked)
		c, ok := f.reserveNext()
		if !ok {
			return
		}
		f.fetch(f.life, c)
	}
}

// reserveNext goes on behind the chunk that a guest has last waited for, since that is what it is likely to read next.
func (f *fetcher) reserveNext() (snapshot.PulledChunk, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	start, _ := f.find(f.next)
	for i := range f.missing {
		c := f.missing[(start+i)%len(f.missing)]
		if _, free := f.busy.Reserve(strconv.Itoa(c.Place)); free {
			return c, true
		}
	}
	return snapshot.PulledChunk{}, false
}

func (f *fetcher) demand(ctx context.Context, c snapshot.PulledChunk) {
	ctx, cancel := syncutil.Merge(ctx, f.life)
	defer cancel()
	f.mu.Lock()
	f.next = c.Place
	f.mu.Unlock()
	if f.busy.Await(ctx, strconv.Itoa(c.Place)) == nil {
		f.fetch(ctx, c)
	}
}

// fetch makes one attempt at a chunk that has been reserved, and waits before it returns if that fails.
func (f *fetcher) fetch(ctx context.Context, c snapshot.PulledChunk) {
	var from *source
	var err error
	f.mu.Lock()
	_, missing := f.find(c.Place)
	f.mu.Unlock()
	if missing {
		if from, err = f.connect(ctx); err == nil {
			err = f.download(ctx, from, c)
		}
		if ctx.Err() == nil && !errors.Is(err, errRefused) {
			f.noteOutcome(from, err)
		}
	}
	if f.busy.Release(strconv.Itoa(c.Place)); err != nil {
		f.backOff(ctx)
	}
}

var errRefused = errors.New("the login has been refused")

func (f *fetcher) connect(ctx context.Context) (*source, error) {
	f.mu.Lock()
	from, access, refused := f.from, f.access, f.refused
	f.mu.Unlock()
	if refused {
		return nil, errRefused
	} else if from != nil {
		return from, nil
	}
	from, err := f.s.open(ctx, access)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.from != nil {
		return f.from, nil
	} else if err == nil {
		f.from = from
	}
	return from, err
}

func (f *fetcher) download(ctx context.Context, from *source, c snapshot.PulledChunk) error {
	room := min(c.Bytes, maxBuffered)
	if err := f.s.memory.Acquire(ctx, room); err != nil {
		return err
	}
	defer f.s.memory.Release(room)
	if err := from.download(ctx, c, func(data []byte) error { return f.pull.Add(c, data) }); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	i, _ := f.find(c.Place) // it is reserved, so nobody else has removed it
	f.left -= f.missing[i].Bytes
	f.missing = slices.Delete(f.missing, i, i+1)
	return nil
}

// noteOutcome takes the source that was used, if any.
func (f *fetcher) noteOutcome(from *source, err error) {
	defer f.changed.Notify()
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case err == nil:
		f.failures = 0
		return
	case from != nil && f.from != nil && from != f.from: // it has been renewed since
		return
	case from != nil:
		f.refused, err = f.refused || registry.IsUnauthorized(err), from.Explain(err)
	}
	if f.failures, f.failure = f.failures+1, err; f.failures == stallAfter {
		f.s.cfg.Log.Warn("a pull is stalled", "reference", f.pull.Source(), "error", err)
	}
}

func (f *fetcher) backOff(ctx context.Context) {
	f.mu.Lock()
	renewed, wait := f.renewed.Next(), min(firstRetry<<min(f.failures, 10), maxRetry)
	if f.refused {
		wait = maxRetry // to see whether the pull is still needed
	}
	f.mu.Unlock()
	select {
	case <-renewed:
	case <-time.After(wait):
	case <-ctx.Done():
	}
}
