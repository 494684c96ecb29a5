package peer

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/store"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

const (
	maxShared      = 16
	sharedLifetime = 24 * time.Hour
	// sharedInRAM keeps the writing of a base from slowing the end of its transfer, and spares one that is soon replaced.
	sharedInRAM = 10 * time.Second
)

// Shared holds the last snapshot of recent transfers, as the other daemon does, so that the next
// between the two sends only what has changed. It is safe for concurrent use.
type Shared struct {
	store *store.Store
	tasks sync.WaitGroup

	mu      sync.Mutex
	entries []*sharedSnapshot // newest first; guarded by mu
}

type sharedSnapshot struct {
	key      string // the id of its transfer, which only the two daemons and their caller know
	snap     *snapshot.Snapshot
	vms      []string // the ids of the VMs that descend from it
	cancel   context.CancelFunc
	released chan struct{}
}

// keep holds snap in the place of the one that it was built on, if any.
func (s *Shared) keep(key, from string, snap *snapshot.Snapshot, vms ...string) {
	ctx, cancel := context.WithTimeout(context.Background(), sharedLifetime)
	entry := &sharedSnapshot{key, snap.Clone(), slices.Clone(vms), cancel, make(chan struct{})}
	s.drop(func(e *sharedSnapshot) bool { return e.key == from })
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.entries = slices.Insert(s.entries, 0, entry); len(s.entries) > maxShared {
		s.entries[maxShared].cancel()
		s.entries = s.entries[:maxShared]
	}
	s.tasks.Go(func() {
		if syncutil.Sleep(ctx, sharedInRAM) && s.store.Spill(ctx, entry.snap) == nil {
			<-ctx.Done()
		}
		s.drop(func(e *sharedSnapshot) bool { return e == entry })
		s.store.Release(entry.snap)
		close(entry.released)
	})
}

func (s *Shared) drop(matches func(*sharedSnapshot) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.entries = slices.DeleteFunc(s.entries, func(e *sharedSnapshot) bool {
		goes := matches(e)
		if goes {
			e.cancel()
		}
		return goes
	})
}

func (s *Shared) keysOf(vm string) (keys []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.entries {
		if slices.Contains(e.vms, vm) {
			keys = append(keys, e.key)
		}
	}
	return keys
}

// open returns a hold on a snapshot, or nil.
func (s *Shared) open(key string) *snapshot.Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.IndexFunc(s.entries, func(e *sharedSnapshot) bool { return e.key == key }); i >= 0 {
		return s.entries[i].snap.Clone()
	}
	return nil
}

// Forget lets go of the snapshots that only a removed VM had use for.
func (s *Shared) Forget(vm string) {
	s.drop(func(e *sharedSnapshot) bool {
		e.vms = slices.DeleteFunc(e.vms, func(id string) bool { return id == vm })
		return len(e.vms) == 0
	})
}

// Held returns how many snapshots are held, and the layers of those from which no listed VM descends.
func (s *Shared) Held(listed func(vm string) bool) (count int, layers []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.entries {
		if !slices.ContainsFunc(e.vms, listed) {
			layers = append(layers, e.snap.LayerIDs()...)
		}
	}
	return len(s.entries), layers
}

// Clear lets go of all, and waits for that.
func (s *Shared) Clear() {
	var going []*sharedSnapshot
	s.drop(func(e *sharedSnapshot) bool {
		going = append(going, e)
		return true
	})
	for _, e := range going {
		<-e.released
	}
}

// Close also waits for those that were dropped earlier. No transfer may be under way.
func (s *Shared) Close() {
	s.Clear()
	s.tasks.Wait()
}
