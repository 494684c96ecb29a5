package migrate

import (
	"context"
	"fmt"
	"iter"
	"sync/atomic"
	"testing"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/vmm/api"
)

// A trial is one move with an injected fault.
type trial struct {
	source, target *node
	vm             api.Sandbox
	sum            string
	cancel         context.CancelFunc
}

var trials atomic.Int64

// eachTurn yields a trial for each turn. The number of turns varies from move to move, with its rounds and with how its
// bytes are read, so counting up can pass over a step. It goes over the last turns again until covered reports true.
func eachTurn(source, target *node, workload string, fault func(*trial) bool, covered func() bool) iter.Seq[*trial] {
	const lastTurns, maxPasses = 6, 20
	return func(yield func(*trial) bool) {
		for turn, passes := int64(1), 0; passes < maxPasses; turn++ {
			switch x := interrupt(source, target, workload, turn, fault); {
			case x == nil && !covered():
				turn, passes = max(turn-lastTurns, 0), passes+1
			case x == nil || !yield(x):
				return
			}
		}
	}
}

// interrupt moves a new VM, and calls fault at one turn of the exchange with the target. The link stays
// down if that returns false, until [trial.settle]. It returns nil if the move has fewer turns.
func interrupt(source, target *node, workload string, turn int64, fault func(*trial) bool) *trial {
	name := fmt.Sprint("w", trials.Add(1)) // the target may not yet have freed that of the last trial
	source.Must("boot", "--workload", workload, "--mem", "64M", "--name", name)
	ctx, cancel := context.WithCancel(harness.Context(source.T))
	defer cancel()
	x := &trial{source, target, source.find(name), source.Must("exec", name, "--", "sum"), cancel}
	var turns atomic.Int64
	var down atomic.Bool
	done := make(chan struct{})
	target.onTurn.Store(new(func() bool {
		if turns.Add(1) == turn {
			down.Store(!fault(x))
			close(done)
		}
		return !down.Load()
	}))
	_, err := source.api.Migrate(ctx, name, target.target(), api.ArrivalRequest{})
	if before := turns.Add(1<<32) - 1<<32; before < turn {
		check(source.T, err)
		target.Must("rm", name)
		return nil
	}
	<-done
	return x
}

// settle restores the link, and returns the one node that has the VM once no outcome is unknown.
func (x *trial) settle() *node {
	t := x.source.T
	t.Helper()
	x.target.onTurn.Store(nil)
	// A rename waits for any move that is under way, and is refused while the VM holds still.
	for ctx := harness.Context(t); ; check(t, ctx.Err()) {
		if _, err := x.source.api.Rename(ctx, x.vm.Name, x.vm.Name); err == nil && x.source.find(x.vm.Name).MovingTo == "" || x.source.find(x.vm.Name).ID == "" {
			break
		}
	}
	here, there := x.source.find(x.vm.Name), x.target.find(x.vm.Name)
	if (here.ID == "") == (there.ID == "") {
		t.Fatalf("the source has %+v and the target %+v", here, there)
	} else if there.ID != "" {
		return x.target
	}
	return x.source
}

func (x *trial) wantWhole(n *node) {
	n.T.Helper()
	n.Must("start", x.vm.Name)
	if got := n.Must("exec", x.vm.Name, "--", "sum"); got != x.sum || n.find(x.vm.Name).ID != x.vm.ID {
		n.T.Fatalf("the VM's memory is %s, and not %s", got, x.sum)
	}
}

func TestOneCopyIsLeftWhateverFailsAtAnyStep(t *testing.T) {
	for name, c := range map[string]struct {
		fault  func(*trial) bool
		repair func(*trial)
	}{
		"the link":            {func(*trial) bool { return false }, func(*trial) {}},
		"the client":          {func(x *trial) bool { x.cancel(); return true }, func(*trial) {}},
		"the source":          {func(x *trial) bool { x.source.daemon.Kill(); return true }, func(x *trial) { x.source.start() }},
		"the target":          {func(x *trial) bool { x.target.daemon.Kill(); return false }, func(x *trial) { x.target.start() }},
		"the source's worker": {func(x *trial) bool { return x.source.KillProcess(x.vm.PID) == nil }, nil},
		"the target's worker": {func(x *trial) bool { x.target.killWorkers(); return true }, nil},
	} {
		t.Run(name, func(t *testing.T) {
			source, target := newNode(t, harness.Workload), newNode(t, harness.Workload)
			outcomes := map[*node]int{}
			// The target has another worker for each that it loses before the guest runs.
			covered := func() bool { return (outcomes[source] > 0 || name == "the target's worker") && outcomes[target] > 0 }
			for x := range eachTurn(source, target, "touch:1M", c.fault, covered) {
				if c.repair != nil {
					c.repair(x)
				}
				// A guest that dies with its worker is listed as dead, as at any other time.
				owner := x.settle()
				if outcomes[owner]++; c.repair != nil || owner.Try("exec", x.vm.Name, "--", "sum").Code == 0 {
					x.wantWhole(owner)
				} else if (owner == source) != (name == "the source's worker") {
					t.Fatalf("the VM has died with a worker that was not its own: %+v", owner.find(x.vm.Name))
				}
				owner.Must("rm", x.vm.Name)
			}
			if !covered() {
				t.Errorf("%d VMs stayed and %d moved", outcomes[source], outcomes[target])
			}
			t.Log(outcomes[source], "stayed, and", outcomes[target], "moved")
		})
	}
}

// unknownOutcome cuts the link as the target says that the VM has arrived, or as its last round starts.
func unknownOutcome(source, target *node, arrived bool) (name string) {
	for x := range eachTurn(source, target, "churn:64K", func(*trial) bool { return false }, func() bool { return false }) {
		if source.find(x.vm.Name).MovingTo != "" && (target.find(x.vm.Name).ID != "") == arrived {
			return x.vm.Name
		}
		x.settle().Must("rm", x.vm.Name)
	}
	source.T.Fatal("no cut has left the outcome unknown")
	return ""
}

func TestAVMHoldsStillWhileItsOutcomeIsUnknown(t *testing.T) {
	source, target := newNode(t, harness.Workload), newNode(t, harness.Workload)
	w := unknownOutcome(source, target, true)
	wantHeld := func() {
		t.Helper()
		for _, args := range [][]string{{"exec", w, "--", "sum"}, {"start", w}, {"branch", w}, {"migrate", w, "--to", source.url}} {
			source.Fails("holds still", args...)
		}
	}
	wantHeld()
	source.daemon.Kill()
	source.start()
	wantHeld()
	if b := harness.MustJSON[api.Branch](source.CLI, "suspend", w); b.DirtyPages > 0 {
		t.Errorf("the guest has run on, and written %d pages", b.DirtyPages)
	}
	source.Must("shutdown")
	source.start()
	wantHeld()
	source.Fails("holds still", "resume", w)

	// The target must not forget that it had the VM.
	target.Must("start", w)
	target.Must("exec", w, "--", "verify", "all")
	target.Must("rm", w)
	target.daemon.Kill()
	target.start()
	target.onTurn.Store(nil)
	for ctx := harness.Context(t); source.find(w).ID != ""; check(t, ctx.Err()) {
		if vm := source.find(w); vm.ID != "" && vm.MovingTo == "" {
			t.Fatalf("the source has kept %+v", vm)
		}
	}
}

func TestAUserCanKeepAVMWhoseTargetIsGone(t *testing.T) {
	source, target := newNode(t, harness.Workload), newNode(t, harness.Workload)
	w := unknownOutcome(source, target, false)
	// Another home at the same address cannot speak for the first.
	other := newNode(t, harness.Workload)
	target.address.Store(other.address.Load())
	var turns atomic.Int64
	askedTwice := make(chan struct{})
	target.onTurn.Store(new(func() bool {
		if turns.Add(1) == 3 {
			close(askedTwice)
		}
		return true
	}))
	<-askedTwice
	source.Fails("holds still", "exec", w, "--", "sum")
	source.Must("migrate", w, "--keep")
	source.Must("exec", w, "--", "verify", "all")
}
