// Package bench measures ramify: through a daemon's API, as a user's program
// meets it, and where that would blur the result through package vmm.
//
// A [Suite] says what to measure, and becomes a [Report]. [RunHosted] gives each
// suite a daemon of its own, on the host that has the KVM. [Run] measures a daemon
// that is there already, and works only with VMs, tags and pools that are named
// and labelled after the run and removed when it ends.
//
// The package is for ramify's own programs, and makes no promise to others.
package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ramify-vmm/ramify/vmm/client"
)

const (
	// cleanupTimeout bounds the cleaning up, which an interruption must not stop.
	cleanupTimeout = 2 * time.Minute
	maxRounds      = 100_000
)

// A Suite is one benchmark with its settings, which must survive a round trip through JSON.
type Suite interface {
	// Check refuses settings that are out of range.
	Check() error

	describe() (name, about string)
	needsLinux() bool
	// prepare runs on the real machine. It fills in the defaults for the host,
	// and packs the files that measure needs there.
	prepare(ctx context.Context, t *hostRun) error
	// measure adds to the report what it has found, even if it fails.
	measure(ctx context.Context, s *session, r *Report) error
}

// Options are the same for every suite.
type Options struct {
	// Remote is, for [Run], the daemon's address if it is on another machine.
	Remote string
	// Host is, for [RunHosted], "kvm" or "emulated". Anything else picks this
	// machine's KVM for each suite whose guest that can run.
	Host string
	// Dir is, for [RunHosted], a directory on the disk to measure. The default is
	// the user's cache directory. The emulated host has a disk of its own.
	Dir string
	// Progress, if set, is told the current task and how many of its steps are
	// done. The total is zero for a task without steps. Calls never overlap.
	Progress func(task string, done, total int)
}

func (o Options) progress(task string, done, total int) {
	if o.Progress != nil {
		o.Progress(task, done, total)
	}
}

// Run runs [Load] or [FirstExec] against a daemon, and cleans up after it. If it
// was interrupted or failed once it had begun, the error comes with a report of
// what had been measured.
func Run(ctx context.Context, c *client.Client, suite Suite, o Options) (*Report, error) {
	switch suite.(type) {
	case Load, *Load, FirstExec, *FirstExec:
	default:
		return nil, errors.New("this suite needs a daemon of its own")
	}
	if err := suite.Check(); err != nil {
		return nil, err
	}
	status, err := c.Status(ctx)
	if err != nil {
		return nil, err
	}
	s := newSession(c, o.progress)
	r, err := s.run(ctx, suite, describeHost(status.Host, status.Version, o.Remote))
	return r, afterCleanUp(ctx, err, s.cleanUp)
}

func (s *session) run(ctx context.Context, suite Suite, host Host) (*Report, error) {
	r := newReport(suite, host)
	err := suite.measure(ctx, s, r)
	r.Complete, r.Seconds = err == nil, time.Since(r.Started).Seconds()
	r.sumUp()
	return r, err
}

// afterCleanUp returns the error of a run once it has been cleaned up after.
func afterCleanUp(ctx context.Context, err error, cleanUp func(context.Context) error) error {
	cleaning, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	leftovers := cleanUp(cleaning)
	if leftovers != nil && ctx.Err() != nil {
		return leftovers // a caller keeps quiet about its own interruption, and must tell this
	}
	return errors.Join(err, leftovers)
}

// timed returns how long do took.
func timed(do func() error) (time.Duration, error) {
	start := time.Now()
	err := do()
	return time.Since(start), err
}

func inRange(what string, n, most int) error {
	if n < 1 || n > most {
		return fmt.Errorf("%s must be from 1 to %d, not %d", what, most, n)
	}
	return nil
}
