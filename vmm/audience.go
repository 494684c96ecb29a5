package vmm

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/dirtylog/trace"
)

const (
	maxWatchers = 8
	// So many snapshots wait for a watcher that is slow, with so many runs of pages.
	// A guest that scatters its writes can make millions in each.
	snapshotBacklog = 64
	runBacklog      = 1 << 22
)

// An audience is the watchers of a machine. The zero value has none.
type audience struct {
	// pause is taken before the vCPUs are stopped, so that a watcher's harvest
	// may put off a pause but is never part of one.
	pause  sync.Mutex
	closed bool // guarded by pause

	mu    sync.Mutex
	seats []*seat // guarded by mu
}

// A seat is where one watcher hears of snapshots.
type seat struct {
	snapshots chan *account
	runs      atomic.Int64 // in snapshots
	missed    atomic.Int64
}

// offer needs the machine's turn, so the seat has one sender at a time.
func (s *seat) offer(a *account) {
	if len(s.snapshots) == snapshotBacklog || s.runs.Load()+a.runs() > runBacklog {
		s.missed.Add(1)
		return
	}
	s.runs.Add(a.runs())
	s.snapshots <- a
}

func (a *audience) admit() (*seat, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.seats) == maxWatchers {
		return nil, fmt.Errorf("the machine has %d watchers, which is the limit; end one first", maxWatchers)
	}
	s := &seat{snapshots: make(chan *account, snapshotBacklog)}
	a.seats = append(a.seats, s)
	return s, nil
}

func (a *audience) dismiss(s *seat) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.seats = slices.DeleteFunc(a.seats, func(other *seat) bool { return other == s })
}

// betweenPauses calls look, unless the machine is being torn down.
func (a *audience) betweenPauses(look func()) bool {
	a.pause.Lock()
	defer a.pause.Unlock()
	if !a.closed {
		look()
	}
	return !a.closed
}

func (a *audience) close() { a.betweenPauses(func() { a.closed = true }) }

// An account tells the watchers of one snapshot. If there are none it is nil,
// and does nothing.
type account struct {
	seats       []*seat
	began, last time.Time
	snapshot    trace.Snapshot
}

// newAccount needs the machine's turn, which keeps new watchers out meanwhile.
func (a *audience) newAccount(mode Mode) *account {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.seats) == 0 {
		return nil
	}
	now := time.Now()
	return &account{seats: slices.Clone(a.seats), began: now, last: now, snapshot: trace.Snapshot{Mode: string(mode)}}
}

// round notes a round of pre-copy that has just ended.
func (a *account) round(copied *dirtylog.Set) {
	if a != nil {
		a.snapshot.Rounds = append(a.snapshot.Rounds, trace.Round{Micros: time.Since(a.last).Microseconds(), Copied: trace.PagesOf(copied)})
		a.last = time.Now()
	}
}

// render is given the pause's round afterwards, so that it costs the pause nothing.
func (a *account) render(copied *dirtylog.Set, stats Stats) {
	if a == nil {
		return
	}
	s := &a.snapshot
	s.PauseMicros, s.ThrottledMicros, s.TotalMicros = trace.Micros(stats.Pause), trace.Micros(stats.Throttled), trace.Micros(stats.Total)
	s.Rounds = append(s.Rounds, trace.Round{Micros: s.PauseMicros, Copied: trace.PagesOf(copied)})
	for _, seat := range a.seats {
		seat.offer(a)
	}
}

func (a *account) runs() (n int64) {
	for _, round := range a.snapshot.Rounds {
		n += int64(len(round.Copied))
	}
	return n
}
