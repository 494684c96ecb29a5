package bench

import (
	"context"
	"fmt"
	"time"

	"github.com/ramify-vmm/ramify/vmm/api"
)

// The ways to a command's result, which name the series.
const (
	coldBoot  = "cold boot"
	resume    = "resume"
	poolClaim = "pool claim"
	warmExec  = "warm exec"
)

// FirstExec times from the request for a VM to the result of its first command,
// for a cold boot, a resume and a claim from a pool. Beside them it times the
// same command in a VM that is running already.
type FirstExec struct {
	Guest
	// Rounds is how often each of the four is timed.
	Rounds int
}

// Check implements [Suite].
func (f FirstExec) Check() error { return inRange("rounds", f.Rounds, maxRounds) }

func (f FirstExec) describe() (name, about string) {
	about = fmt.Sprintf("%d rounds of %s", f.Rounds, f.Guest)
	if f.Workload != "" {
		about += "; the targets are meant for Linux"
	}
	return "first-exec", about
}

func (f FirstExec) measure(ctx context.Context, s *session, r *Report) error {
	source, err := s.source(ctx, f.Guest)
	if err != nil {
		return err
	}
	// A pool serves every resume of its tag, so a plain resume needs another.
	plain, err := s.store(ctx, source, "resume")
	if err != nil {
		return err
	}
	pooled, err := s.store(ctx, source, "pool")
	if err != nil {
		return err
	}
	if err := s.pool(ctx, pooled, 1); err != nil {
		return err
	}

	compared := []*timedTrial{
		{name: coldBoot, run: f.inNewVM(s, f.coldBoot(), api.OriginCold)},
		{name: resume, run: f.inNewVM(s, api.CreateRequest{SnapshotTag: plain}, api.OriginResume)},
		{name: poolClaim, run: f.inNewVM(s, api.CreateRequest{SnapshotTag: pooled}, api.OriginPool)},
		{name: warmExec, run: func(ctx context.Context) (time.Duration, error) {
			return timed(func() error { return f.probe(ctx, s.client, source) })
		}},
	}
	err = interleave(ctx, s, compared, f.Rounds, func() error {
		// This also keeps the pool's refilling out of the next trial's time.
		_, err := s.client.AwaitPool(ctx, pooled)
		return err
	})
	for _, c := range compared {
		r.addSeries(c.name, c.times)
	}
	r.addTarget(poolClaim, warmExec, atMost, 2)
	return err
}

// inNewVM times a create and the first command. A VM of another origin, such as
// a pool's fallback, would be timed under the wrong name.
func (f FirstExec) inNewVM(s *session, req api.CreateRequest, origin string) func(context.Context) (time.Duration, error) {
	return func(ctx context.Context) (time.Duration, error) {
		var vm api.Sandbox
		took, err := timed(func() (err error) {
			if vm, err = s.create(ctx, req); err != nil {
				return err
			}
			return f.probe(ctx, s.client, vm.ID)
		})
		if err != nil {
			return 0, err
		}
		if vm.Origin != origin {
			return 0, fmt.Errorf("the VM's origin is %q, not %q", vm.Origin, origin)
		}
		return took, s.client.Remove(ctx, vm.ID)
	}
}
