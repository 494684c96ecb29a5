package wire

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
)

// Stop shuts the guest down, and returns once that has begun. The agent sends the image's stop
// signal to the entry point and waits up to grace for it to exit. Then it terminates and kills all
// other processes, syncs the disk, and powers off.
//
// An agent without [CanStop] knows no stop signal. Every process gets SIGTERM instead.
func (c Client) Stop(ctx context.Context, grace time.Duration) error {
	if grace < 0 {
		return fmt.Errorf("%w: the grace period %v is negative", ErrInvalid, grace)
	}
	err := c.doIfCapable(ctx, CanStop, call{kind: kindStop, request: func(c *codec) { number(c, &grace) }})
	if errors.Is(err, ErrUnsupported) {
		return c.stopOldAgent(ctx, grace)
	}
	return err
}

func serveStop(h Handler, payload []byte) error {
	var grace time.Duration
	if err := decode(payload, func(c *codec) { number(c, &grace) }); err != nil {
		return err
	}
	h.Stop(grace)
	return nil
}

// stopOldAgent sends the signal of busybox's poweroff, which every agent handles.
func (c Client) stopOldAgent(ctx context.Context, grace time.Duration) error {
	result, err := c.Exec(ctx, Command{Args: []string{"/bin/sh", "-c", "kill -USR2 1"}, User: "0", Dir: "/"})
	// The shutdown may terminate the shell itself.
	if err != nil || result.Code == 0 || result.Code > CodeSignalBase {
		return err
	}
	return c.stopWithoutShell(ctx, grace)
}

// stopWithoutShell has the kernel do the work (Documentation/admin-guide/sysrq.rst).
func (c Client) stopWithoutShell(ctx context.Context, grace time.Duration) error {
	const terminateAll, killAll, remountReadOnly, powerOff = "e", "i", "u", "o"
	sysrq := func(key string) error { return c.WriteFile(ctx, "/proc/sysrq-trigger", strings.NewReader(key)) }
	if err := sysrq(terminateAll); err != nil {
		return err
	}
	c.awaitJobs(ctx, grace)
	if err := errors.Join(sysrq(killAll), sysrq(remountReadOnly)); err != nil {
		return err
	}
	if err := c.awaitReadOnlyRoot(ctx); err != nil {
		return err
	}
	if err := sysrq(powerOff); !errors.Is(err, ErrBroken) {
		return err
	}
	return nil
}

// awaitJobs ignores errors, since the shutdown goes on regardless.
func (c Client) awaitJobs(ctx context.Context, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	jobs, _ := c.Jobs(ctx)
	for _, job := range slices.DeleteFunc(jobs, func(j Job) bool { return j.Done }) {
		_, _ = c.JobOutput(ctx, job.ID, io.Discard, true)
	}
}

// awaitReadOnlyRoot polls, since the kernel remounts and syncs in the background and reports no end.
func (c Client) awaitReadOnlyRoot(ctx context.Context) error {
	const interval = 20 * time.Millisecond
	for {
		var mounts prefixWriter
		if err := c.ReadFile(ctx, "/proc/mounts", &mounts); err != nil || !strings.Contains(string(mounts), " / ext4 rw") {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(interval):
		}
	}
}

// A prefixWriter keeps the first maxResponse bytes.
type prefixWriter []byte

func (w *prefixWriter) Write(p []byte) (int, error) {
	*w = append(*w, p[:min(len(p), maxResponse-len(*w))]...)
	return len(p), nil
}
