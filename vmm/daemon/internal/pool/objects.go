package pool

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

const (
	firstBackoff, maxBackoff = 250 * time.Millisecond, time.Minute
	// concurrency is how many items are checked or discarded at once.
	concurrency = 8
)

// errClosed means that the pool's Run has returned.
var errClosed = errors.New("the pool is closed")

// poolOptions describes a pool. Its functions are called with no lock held.
type poolOptions[T any] struct {
	// Warm is how many items are kept ready.
	Warm int
	// Max is how many leases there are, or zero for no limit.
	Max int
	// QueueTimeout is the longest wait for a lease.
	QueueTimeout time.Duration

	// Yield returns when Make would be in nobody's way.
	Yield   func(context.Context)
	Make    func(context.Context) (T, error)
	Discard func(T)
}

// An objectPool keeps items that are slow to make ready ahead of need, hands out each at most
// once, and limits how many are in use. It is safe for concurrent use.
type objectPool[T comparable] struct {
	cfg     poolOptions[T]
	leases  *semaphore.Weighted // nil without a limit
	changed syncutil.Broadcast

	mu       sync.Mutex
	ready    []T   // oldest first; guarded by mu
	checking int   // items that Recheck may put back; guarded by mu
	epoch    int   // counts the flushes; guarded by mu
	failure  error // of the last Make; guarded by mu
	closed   bool  // guarded by mu
	leased   int   // guarded by mu
	queued   int   // guarded by mu
}

// newObjectPool returns an empty pool, which Run fills.
func newObjectPool[T comparable](cfg poolOptions[T]) *objectPool[T] {
	p := &objectPool[T]{cfg: cfg}
	if cfg.Max > 0 {
		p.leases = semaphore.NewWeighted(int64(cfg.Max))
	}
	return p
}

// A poolState is a pool at one instant.
type poolState[T any] struct {
	Ready          []T
	Leased, Queued int
	// Failure is that of the last Make.
	Failure error

	short, closed bool
	epoch         int
}

// State describes the pool.
func (p *objectPool[T]) State() poolState[T] {
	p.mu.Lock()
	defer p.mu.Unlock()
	return poolState[T]{
		Ready: slices.Clone(p.ready), Leased: p.leased, Queued: p.queued, Failure: p.failure,
		short: len(p.ready)+p.checking < p.cfg.Warm, closed: p.closed, epoch: p.epoch,
	}
}

// change edits the pool under the lock, and wakes whoever waits for that.
func (p *objectPool[T]) change(edit func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	edit()
	p.changed.Notify()
}

// await reports whether the pool came to meet a condition before ctx ended.
func (p *objectPool[T]) await(ctx context.Context, met func(poolState[T]) bool) bool {
	for ctx.Err() == nil {
		changed := p.changed.Next()
		if met(p.State()) {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return false
}

// Run keeps the pool full until ctx ends, and then discards what is ready.
func (p *objectPool[T]) Run(ctx context.Context) {
	backoff := firstBackoff
	for p.await(ctx, func(s poolState[T]) bool { return s.short }) {
		p.cfg.Yield(ctx)
		epoch := p.State().epoch
		item, err := p.cfg.Make(ctx)
		if err == nil {
			p.put(item, epoch)
			backoff = firstBackoff
			continue
		}
		p.change(func() {
			if epoch == p.epoch && ctx.Err() == nil {
				p.failure = err
			}
		})
		// A flush means that the cause may be gone.
		waiting, cancel := context.WithTimeout(ctx, backoff)
		p.await(waiting, func(s poolState[T]) bool { return s.epoch != epoch })
		cancel()
		backoff = min(2*backoff, maxBackoff)
	}
	p.change(func() { p.closed = true })
	p.Flush()
}

// put makes an item ready, unless there has been a flush since its epoch.
func (p *objectPool[T]) put(item T, epoch int) {
	fresh := false
	p.change(func() {
		if fresh = epoch == p.epoch; fresh {
			p.ready, p.failure = append(p.ready, item), nil
		}
	})
	if !fresh {
		p.cfg.Discard(item)
	}
}

// AwaitFull returns when the pool is full, or with the failure that keeps it
// from that. It tells progress how many items are ready.
func (p *objectPool[T]) AwaitFull(ctx context.Context, progress func(ready int)) (err error) {
	if !p.await(ctx, func(s poolState[T]) bool {
		if err = s.Failure; s.closed {
			err = errClosed
		}
		if err != nil || len(s.Ready) >= p.cfg.Warm {
			return true
		}
		progress(len(s.Ready))
		return false
	}) {
		return context.Cause(ctx)
	}
	return err
}

// Take hands over the oldest item. It never waits.
func (p *objectPool[T]) Take() (item T, ok bool) {
	p.change(func() {
		if ok = len(p.ready) > 0; ok {
			item = p.ready[0]
			p.ready = slices.Delete(p.ready, 0, 1)
		}
	})
	return item, ok
}

// Withdraw hands over a given item, if it is ready.
func (p *objectPool[T]) Withdraw(item T) (ok bool) {
	p.change(func() {
		i := slices.Index(p.ready, item)
		if ok = i >= 0; ok {
			p.ready = slices.Delete(p.ready, i, i+1)
		}
	})
	return ok
}

// Flush discards what is ready. What is being made or checked is discarded when
// that ends.
func (p *objectPool[T]) Flush() {
	var stale []T
	p.change(func() {
		stale, p.ready, p.failure = p.ready, nil, nil
		p.epoch++
	})
	each(stale, p.cfg.Discard)
}

// Recheck takes out all that is ready, and puts back each item that passes. One
// that does not belongs to check.
func (p *objectPool[T]) Recheck(check func(T) bool) {
	var unchecked []T
	var epoch int
	p.change(func() {
		unchecked, p.ready, epoch = p.ready, nil, p.epoch
		p.checking += len(unchecked)
	})
	each(unchecked, func(item T) {
		if check(item) {
			p.put(item, epoch)
		}
		p.change(func() { p.checking-- })
	})
}

func each[T any](items []T, do func(T)) {
	var group errgroup.Group
	group.SetLimit(concurrency)
	for _, item := range items {
		group.Go(func() error {
			do(item)
			return nil
		})
	}
	_ = group.Wait() // none fails
}
