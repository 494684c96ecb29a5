package sandbox

import (
	"context"
	"sync"
)

var errShuttingDown = refuse(ErrUnavailable, "the daemon is shutting down")

// A gate admits the requests that make VMs or tags, so that a shutdown can end
// them and see a world that stands still. The zero value is open.
type gate struct {
	inside sync.WaitGroup

	mu      sync.Mutex
	shut    bool                                        // guarded by mu
	cancels map[context.Context]context.CancelCauseFunc // guarded by mu
}

// enter admits a request. The caller defers leave with its result.
func (g *gate) enter(ctx context.Context) (_ context.Context, leave func(*error), _ error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.shut {
		return nil, nil, errShuttingDown
	}
	ctx, cancel := context.WithCancelCause(ctx)
	if g.cancels == nil {
		g.cancels = map[context.Context]context.CancelCauseFunc{}
	}
	g.cancels[ctx] = cancel
	g.inside.Add(1)
	return ctx, func(err *error) {
		*err = blame(ctx, *err)
		cancel(nil)
		g.mu.Lock()
		delete(g.cancels, ctx)
		g.mu.Unlock()
		g.inside.Done()
	}, nil
}

// close cancels the requests inside and waits for them.
func (g *gate) close() error {
	g.mu.Lock()
	wasShut := g.shut
	g.shut = true
	for _, cancel := range g.cancels {
		cancel(errShuttingDown)
	}
	g.mu.Unlock()
	if wasShut {
		return errShuttingDown
	}
	g.inside.Wait()
	return nil
}

func (g *gate) reopen() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.shut = false
}
