package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"
)

// A contender is one of the things that a suite compares.
type contender struct {
	name  string
	run   func(context.Context) (time.Duration, error)
	times []time.Duration
}

// interleave times each contender once a round, after prepare. The order is
// shuffled, so that neither the host's drift nor what one contender leaves
// behind falls on the same one each time.
func interleave(ctx context.Context, s *session, contenders []*contender, rounds int, prepare func() error) error {
	const task = "timing"
	done, total := 0, rounds*len(contenders)
	s.progress(task, done, total)
	for range rounds {
		for _, i := range rand.Perm(len(contenders)) {
			if err := prepare(); err != nil {
				return err
			}
			c := contenders[i]
			took, err := c.run(ctx)
			if err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			c.times = append(c.times, took)
			done++
			s.progress(task, done, total)
		}
	}
	return nil
}
