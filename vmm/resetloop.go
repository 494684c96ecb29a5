package vmm

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/snapshot"
)

// protectEvery is how often a loop has the tracker protect every page again. In between, a page that one run has
// written may be copied back after each.
const protectEvery = 1024

// A ResetLoop runs a guest from one snapshot again and again, as a fuzzer does. Each rollback is done by the vCPU's own
// thread, so with one vCPU no thread is woken. It is fastest with [dirtylog.Adaptive], under which the pages that every
// run writes take no faults. The zero value is ready to use.
type ResetLoop struct {
	mu    sync.Mutex // taken before the gate's lock, except while reset is nil
	reset func()     // guarded by mu; nil from a Reset until its rollback begins
}

// Reset ends the current run, if there is one, and does not wait for the rollback. Call it from a [Device] when the
// guest reports its result, or from any goroutine, such as that of a timeout.
func (l *ResetLoop) Reset() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if reset := l.reset; reset != nil {
		l.reset = nil
		reset()
	}
}

func (l *ResetLoop) set(reset func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reset = reset
}

// Run does a [Machine.Restore] at once, and another after each [ResetLoop.Reset]. Each time, it calls next before the
// guest goes on. next may put an input into [Machine.Memory], but must not call the loop or the machine otherwise. When
// it returns false, Run returns and the guest runs on from s. Other calls that stop the guest wait until then.
func (l *ResetLoop) Run(ctx context.Context, m *Machine, s *snapshot.Snapshot, next func() bool) (err error) {
	ctx, done, err := m.begin(ctx)
	if err != nil {
		return err
	}
	defer done(&err)
	r, err := newRestorer(m, s)
	if err != nil {
		return err
	}
	defer r.close()
	runs := &loopRuns{loop: l, restorer: r, ended: make(chan error, 1), more: func() bool { return ctx.Err() == nil && next() }}
	l.mu.Lock()
	if err = r.run(runs.begin); err == nil {
		l.reset = runs.reset
	}
	l.mu.Unlock()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, l.Reset)()
	select {
	case err = <-runs.ended:
	case <-m.life.Done():
		m.gate.shut() // which waits for a rollback
	}
	l.set(nil)
	m.gate.awaitParked()
	if err != nil {
		m.end(Dead, err.Error())
	}
	return cmp.Or(context.Cause(m.life), ctx.Err())
}

// loopRuns is one call of Run. Its methods, but for reset, run with the vCPUs stopped.
type loopRuns struct {
	loop *ResetLoop
	*restorer
	more  func() bool
	count int
	over  bool
	ended chan error
}

func (r *loopRuns) reset() { r.machine.gate.post(r.rollBack) }

func (r *loopRuns) rollBack() (hold bool) {
	if r.over {
		return false
	}
	// A Reset from here on, such as that of a timer which next sets, ends the run that is about to begin.
	r.loop.set(r.reset)
	m := r.machine
	m.board.pause()
	var err error
	if m.watchers.betweenPauses(func() { err = r.begin() }); err != nil {
		r.ended <- fmt.Errorf("restoring the snapshot failed: %w", err)
		return true
	}
	m.board.resume()
	return false
}

func (r *loopRuns) begin() error {
	r.protect = dirtylog.ProtectNone
	if r.count++; r.count%protectEvery == 1 {
		r.protect = dirtylog.ProtectAll
	}
	if err := r.restore(); err != nil {
		return err
	}
	if r.over = !r.more(); r.over {
		r.ended <- nil
	}
	return nil
}
