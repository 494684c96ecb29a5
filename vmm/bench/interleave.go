package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"
)

// A trial measures one of the things that a suite compares, once.
type trial struct {
	name string
	run  func(context.Context) error
}

// rounds runs each trial once a round. The order is shuffled, so that neither the
// host's drift nor what one trial leaves behind falls on the same one each time.
func (s *session) rounds(ctx context.Context, task string, rounds int, trials ...trial) error {
	done, total := 0, rounds*len(trials)
	s.progress(task, done, total)
	for range rounds {
		for _, i := range rand.Perm(len(trials)) {
			if err := ctx.Err(); err != nil {
				return err
			}
			if err := trials[i].run(ctx); err != nil {
				return fmt.Errorf("%s: %w", trials[i].name, err)
			}
			done++
			s.progress(task, done, total)
		}
	}
	return nil
}

// roundsPerBatch is how many rounds one source serves before the others have their turn.
const roundsPerBatch = 3

func batchCount(rounds int) int { return (rounds + roundsPerBatch - 1) / roundsPerBatch }

// batched is a trial that has done that many rounds once it has run batchCount(rounds) times.
func batched(name string, rounds int, runBatch func(ctx context.Context, rounds int) error) trial {
	return trial{name, func(ctx context.Context) error {
		now := min(rounds, roundsPerBatch)
		rounds -= now
		return runBatch(ctx, now)
	}}
}

// A timedTrial is a trial whose result is one time.
type timedTrial struct {
	name  string
	run   func(context.Context) (time.Duration, error)
	times []time.Duration
}

// interleave times each trial once a round, after prepare.
func interleave(ctx context.Context, s *session, compared []*timedTrial, rounds int, prepare func() error) error {
	var trials []trial
	for _, c := range compared {
		trials = append(trials, trial{c.name, func(ctx context.Context) error {
			if err := prepare(); err != nil {
				return err
			}
			took, err := c.run(ctx)
			if err == nil {
				c.times = append(c.times, took)
			}
			return err
		}})
	}
	return s.rounds(ctx, "timing", rounds, trials...)
}
