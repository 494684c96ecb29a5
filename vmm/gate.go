package vmm

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// A gate brings the vCPUs to a stop and lets them go again. It has one caller
// at a time, who holds the machine's lock.
//
// The work of a pause is done by the last vCPU to stop, on its own thread. With
// one vCPU no thread has to be woken between leaving the guest and entering it.
type gate struct {
	count  int
	kick   func()      // gets every vCPU out of KVM_RUN
	wanted atomic.Bool // written under mu

	// running ends when the vCPUs are wanted back. It changes only while all
	// are parked.
	running context.Context
	recall  context.CancelFunc

	mu      sync.Mutex
	vcpus   sync.Cond // parked vCPUs wait here
	caller  sync.Cond
	parked  int         // guarded by mu
	job     func() bool // guarded by mu
	held    bool        // guarded by mu: all are parked until the next stop
	pending bool        // guarded by mu: the last stop is not over
	closed  bool        // guarded by mu
	left    time.Time   // guarded by mu: when the last vCPU went back
}

// newGate returns a gate whose vCPUs will park at once. Its first use must be
// awaitParked.
func newGate(count int, kick func()) *gate {
	g := &gate{count: count, kick: kick, job: func() bool { return true }, pending: true}
	g.vcpus.L, g.caller.L = &g.mu, &g.mu
	g.running, g.recall = context.WithCancel(context.Background())
	g.wanted.Store(true)
	return g
}

func (g *gate) awaitParked() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.await()
}

func (g *gate) await() {
	for g.pending && !g.closed {
		g.caller.Wait()
	}
}

// stop runs job while no vCPU is in the guest or halfway through an instruction.
// The vCPUs then go on, unless job says to hold them. stop returns the time from
// the first kick to the last return, and false if the gate was shut first.
func (g *gate) stop(job func() (hold bool)) (pause time.Duration, ran bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.await(); g.closed {
		return 0, false
	}
	g.job, g.pending = job, true
	start := time.Now()
	if g.held {
		// The next stop waits until they have left. This caller would only wait for a CPU beside them.
		g.lead()
		return time.Since(start), true
	}
	g.wanted.Store(true)
	// A vCPU that found mu taken would go to sleep inside the pause.
	recall := g.recall
	g.mu.Unlock()
	g.kick()
	recall()
	g.mu.Lock()
	g.await()
	return max(g.left.Sub(start), 0), g.job == nil
}

// post is stop for running vCPUs, but returns at once. So a vCPU may call it.
func (g *gate) post(job func() (hold bool)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.await(); !g.closed && !g.held {
		g.job, g.pending = job, true
		g.wanted.Store(true)
		g.kick()
		g.recall()
	}
}

// lead runs the job, with every vCPU parked and mu held.
func (g *gate) lead() {
	g.held, g.job = g.job(), nil
	if g.held {
		g.wakeCaller()
		return
	}
	g.running, g.recall = context.WithCancel(context.Background())
	g.wanted.Store(false)
	g.vcpus.Broadcast()
}

func (g *gate) wakeCaller() {
	g.pending = false
	g.caller.Broadcast()
	g.left = time.Now()
}

// park is a vCPU's side of stop. It returns false if the vCPU must end.
func (g *gate) park() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.parked++; g.parked == g.count && !g.closed {
		g.lead()
	}
	for g.wanted.Load() && !g.closed {
		g.vcpus.Wait()
	}
	if g.parked--; g.parked == 0 {
		g.wakeCaller()
	}
	return !g.closed
}

// shut makes every vCPU end, after any job in progress.
func (g *gate) shut() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return
	}
	g.closed = true
	g.wanted.Store(true)
	g.kick()
	g.recall()
	g.vcpus.Broadcast()
	g.caller.Broadcast()
}
