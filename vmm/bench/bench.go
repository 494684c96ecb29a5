// Package bench measures a daemon through its API, as a user's program meets it.
//
// A [Suite] says what to measure, and [Run] turns it into a [Report]. A suite
// works only with VMs, tags and pools of its own, which are named and labelled
// after the run and removed when it ends.
package bench

import (
	"context"
	"errors"
	"time"

	"github.com/ramify-vmm/ramify/vmm/client"
)

// cleanupTimeout bounds the cleaning up, which an interruption must not stop.
const cleanupTimeout = 2 * time.Minute

// A Suite is one benchmark with its settings: [Load] or [FirstExec].
type Suite interface {
	// Check refuses settings that are out of range.
	Check() error

	describe() (name, about string)
	// measure adds to the report what it has found, even if it fails.
	measure(ctx context.Context, s *session, r *Report) error
}

// Options are the same for every suite.
type Options struct {
	// Remote is the daemon's address if it runs on another machine.
	Remote string
	// Progress, if set, is told the task in hand and how many of its steps are
	// done. The total is zero for a task without steps. Calls never overlap.
	Progress func(task string, done, total int)
}

// Run runs a suite and cleans up after it. If it was interrupted or failed once
// it had begun, the error comes with a report of what had been measured.
func Run(ctx context.Context, c *client.Client, suite Suite, o Options) (*Report, error) {
	if err := suite.Check(); err != nil {
		return nil, err
	}
	status, err := c.Status(ctx)
	if err != nil {
		return nil, err
	}
	r := &Report{
		Host: describeHost(status, o.Remote), Started: time.Now(),
		Series: []Series{}, Figures: []Figure{}, Targets: []Target{}, Checks: []Check{},
	}
	r.Suite, r.About = suite.describe()

	s := newSession(c, o.Progress)
	err = suite.measure(ctx, s, r)
	r.Complete = err == nil

	cleaning, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	leftovers := s.cleanUp(cleaning)
	if leftovers != nil && ctx.Err() != nil {
		return r, leftovers // a caller keeps quiet about its own interruption, and must tell this
	}
	return r, errors.Join(err, leftovers)
}

// timed returns how long do took.
func timed(do func() error) (time.Duration, error) {
	start := time.Now()
	err := do()
	return time.Since(start), err
}
