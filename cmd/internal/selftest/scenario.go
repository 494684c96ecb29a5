package selftest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
)

const (
	guestMemory  = 128 << 20
	consoleBytes = 16 << 10
	// stepTimeout turns a hang into a failure. A boot has the daemon's timeout, after any download.
	stepTimeout = 5 * time.Minute
)

// A scenario takes one guest through the steps of a case.
type scenario struct {
	*Case
	client      *client.Client
	guestKernel *string
	name        string // of the first VM, and the prefix of the tags

	vm     string    // the id of the VM that holds the guest now
	first  reading   // the clocks before the first snapshot
	tagged time.Time // when that snapshot was complete
}

func (s *scenario) run(ctx context.Context) {
	defer s.cleanUp(ctx)
	err := s.steps(ctx)
	if err == nil {
		s.Result = Passed
		return
	}
	s.Result, s.Reason = Failed, err.Error()
	var console strings.Builder
	_ = s.client.Console(ctx, s.vm, &console, client.LogOptions{}) // there may be no VM to ask
	s.Console = console.String()[max(0, console.Len()-consoleBytes):]
}

func (s *scenario) steps(ctx context.Context) error {
	if err := s.boot(ctx); err != nil {
		return fmt.Errorf("boot: %w", err)
	}
	for _, step := range []struct {
		name string
		run  func(context.Context) error
	}{{"snapshot", s.snapshot}, {"verified branch", s.branch}, {"suspend and resume", s.resume}, {"rollback", s.rollback}} {
		ctx, cancel := context.WithTimeout(ctx, stepTimeout)
		err := step.run(ctx)
		cancel()
		if err != nil {
			return fmt.Errorf("%s: %w", step.name, err)
		}
	}
	return nil
}

// cleanUp keeps the case's VMs and tags from slowing the next. The shutdown takes what it misses.
func (s *scenario) cleanUp(ctx context.Context) {
	for _, vm := range []string{s.name, s.vm} {
		_ = s.client.Remove(ctx, vm)
	}
	for _, tag := range []string{s.name + "-first", s.name + "-suspended"} {
		_ = s.client.RemoveSnapshot(ctx, tag)
	}
}

func (s *scenario) boot(ctx context.Context) error {
	vm, err := s.client.CreateOne(ctx, api.CreateRequest{
		Name: s.name, Tracker: s.Tracker, CPUs: &s.CPUs, MemoryBytes: new(int64(guestMemory)), Cold: true,
	}, nil)
	s.vm = vm.ID
	return err
}

func (s *scenario) snapshot(ctx context.Context) error {
	release, err := s.sh(ctx, writeMark("first")+"; uname -r")
	if err != nil {
		return err
	}
	*s.guestKernel = release
	if s.first, err = s.observe(ctx, "first"); err != nil {
		return err
	}
	b, err := s.client.Branch(ctx, s.vm, api.BranchRequest{Tag: s.name + "-first"})
	s.tagged, s.PauseMicros = time.Now(), b.PauseMicros
	return err
}

// writer changes memory and disk until it is told to stop.
const writer = `until [ -e /dev/shm/stop ]; do head -c 262144 /dev/urandom | tee /dev/shm/data >/data; sync; done`

func (s *scenario) branch(ctx context.Context) error {
	if _, err := s.client.StartJob(ctx, s.vm, api.JobRequest{Args: []string{"sh", "-c", writer}}); err != nil {
		return err
	}
	b, err := s.client.Branch(ctx, s.vm, api.BranchRequest{N: 1, Verify: true})
	if err != nil {
		return err
	}
	if !b.Verified || len(b.Children) != 1 {
		return fmt.Errorf("the daemon reports verified=%t and %d children", b.Verified, len(b.Children))
	}
	// The source goes on, and what it writes from here on must not reach the child.
	if _, err := s.sh(ctx, "touch /dev/shm/stop;"+writeMark("source")); err != nil {
		return fmt.Errorf("the source: %w", err)
	}
	if err := errors.Join(s.expect(ctx, "source", s.first, 0), s.client.Remove(ctx, s.vm)); err != nil {
		return fmt.Errorf("the source: %w", err)
	}
	s.vm = b.Children[0]
	if _, err := s.sh(ctx, "touch /dev/shm/stop"); err != nil {
		return err
	}
	return s.expect(ctx, "first", s.first, 0)
}

func (s *scenario) resume(ctx context.Context) error {
	if _, err := s.sh(ctx, writeMark("child")); err != nil {
		return err
	}
	before, err := s.observe(ctx, "child")
	if err != nil {
		return err
	}
	tag := s.name + "-suspended"
	if _, err := s.client.Suspend(ctx, s.vm, api.SuspendRequest{Tag: tag}); err != nil {
		return err
	}
	vm, err := s.client.CreateOne(ctx, api.CreateRequest{SnapshotTag: tag}, nil)
	if err != nil {
		return err
	}
	s.vm = vm.ID
	return s.expect(ctx, "child", before, 0)
}

func (s *scenario) rollback(ctx context.Context) error {
	stopped := time.Since(s.tagged)
	if _, err := s.client.Rollback(ctx, s.vm, s.name+"-first"); err != nil {
		return err
	}
	return s.expect(ctx, "first", s.first, stopped)
}

// sh runs a script in the guest, and returns what it prints.
func (s *scenario) sh(ctx context.Context, script string) (string, error) {
	out, err := s.client.Output(ctx, s.vm, api.ExecRequest{Args: []string{"sh", "-ec", script}, TimeoutSecs: stepTimeout.Seconds()})
	if err == nil && out.ExitCode != 0 {
		err = fmt.Errorf("a command in the guest exited with %d: %s", out.ExitCode, strings.TrimSpace(out.Stderr))
	}
	return strings.TrimSpace(out.Stdout), err
}
