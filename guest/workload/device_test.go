package workload

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ramify-vmm/ramify/guest/wire"
)

// begin starts a command on a paused machine, and returns once it is in the mailbox.
func (m *machine) begin(ctx context.Context, line string) (wait func() error) {
	var group errgroup.Group
	group.Go(func() error {
		_, err := m.device.Exec(ctx, wire.Command{Args: strings.Fields(line)})
		return err
	})
	m.device.Access(m.ctx, regWait, make([]byte, 8), false)
	return group.Wait
}

func TestConcurrentCommandsAllRun(t *testing.T) {
	m := boot(t, "idle", 8*mib)
	var group errgroup.Group
	for range 100 {
		group.Go(func() error {
			_, err := m.device.Exec(m.ctx, wire.Command{Args: []string{"touch", "4K"}})
			return err
		})
	}
	check(t, group.Wait())
	if got := m.generation(0); got != 100 {
		t.Errorf("100 commands wrote the page %d times", got)
	}
}

func TestAChildFinishesTheCommandThatItInherits(t *testing.T) {
	source := boot(t, "idle", 8*mib)
	source.pause()
	wait := source.begin(source.ctx, "touch 1M")
	snapshot := source.save()
	source.resume()
	check(t, wait())

	child := newMachine(t, "idle", 8*mib, true)
	child.restore(snapshot)
	if got, want := child.expect(0, "sum"), source.expect(0, "sum"); got != want {
		t.Errorf("the child has the sum %s, and the source %s", got, want)
	}
	wantText(t, child.expect(0, "verify"), "ok: 256 pages")
}

func TestASnapshotAtAnyInstantVerifies(t *testing.T) {
	source, child := newMachine(t, "random:1M", 4*mib, true), newMachine(t, "idle", 4*mib, true)
	source.resume()
	var commands errgroup.Group
	ctx, cancel := context.WithCancel(source.ctx)
	defer cancel()
	commands.Go(func() error {
		for {
			if _, err := source.device.Exec(ctx, wire.Command{Args: []string{"touch", "1M"}}); err != nil {
				return err
			}
		}
	})
	for range 20 {
		child.restore(source.save())
		source.resume()
		child.expect(0, "verify")
		child.pause()
	}
	cancel()
	if err := commands.Wait(); !errors.Is(err, context.Canceled) {
		t.Errorf("the source's commands ended with %v", err)
	}
	source.expect(0, "verify")
}

func TestARollbackFailsTheCommandInFlight(t *testing.T) {
	for _, workload := range []string{"idle", "spin"} {
		m := boot(t, workload, 8*mib)
		start := m.save()
		wait := m.begin(m.ctx, "touch 1M")
		m.restore(start)
		wantText(t, m.expect(0, "verify"), "ok: 0 pages")
		if err := wait(); !errors.Is(err, errRolledBack) {
			t.Errorf("%s: got %v", workload, err)
		}
	}
}

func TestTimeoutAndCancellationWithdrawACommand(t *testing.T) {
	m := boot(t, "idle", 8*mib)
	m.pause()
	ctx, cancel := context.WithCancel(m.ctx)
	wait := m.begin(ctx, "touch 1M")
	cancel()
	if err := wait(); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled command gave %v", err)
	}
	result, err := m.device.Exec(m.ctx, wire.Command{Args: []string{"touch", "1M"}, Timeout: time.Millisecond})
	if result != (wire.Result{Code: 124, TimedOut: true}) || err != nil {
		t.Errorf("a command that timed out gave %+v, %v", result, err)
	}
	m.resume()
	wantText(t, m.expect(0, "verify"), "ok: 0 pages")
}

func TestALongCommandStopsWhenCancelled(t *testing.T) {
	m := boot(t, "idle", 64*gib)
	m.pause()
	ctx, cancel := context.WithCancel(m.ctx)
	wait := m.begin(ctx, "touch 63G 0 1M")
	for m.generation(0) == 0 && m.ctx.Err() == nil {
		m.resume()
		m.pause()
	}
	cancel()
	if err := wait(); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	done := len(m.dirty())
	m.resume()
	m.ping()
	// The current page and its part of the record may still be written.
	if more := len(m.dirty()); more > 2 {
		t.Errorf("the guest wrote %d pages, and %d more after the cancellation", done, more)
	}
}

func TestBadCommands(t *testing.T) {
	m := boot(t, "idle", 8*mib)
	wantText(t, m.expect(127, "ls -l"), `"ls": no such command`)
	for line, want := range map[string]string{
		"touch":                   "usage: touch SIZE",
		"touch 1 1 1 1":           "usage: touch SIZE",
		"touch 0":                 "is zero",
		"touch 1 -1":              "is negative",
		"touch lots":              "is not a size",
		"touch 6M":                "can write 5 MiB",
		"touch 1B 5M":             "out of range",
		"touch 8000000T 8000000T": "out of range",
		"touch 1M 0 6K":           "multiple of 4K",
		"touch 1M 0 2M":           "up to 1M",
		"verify some":             "usage: verify [all]",
		"sum 1":                   "usage: sum",
	} {
		wantText(t, m.expect(2, line), want)
	}
	if _, err := m.device.Exec(m.ctx, wire.Command{}); !errors.Is(err, wire.ErrInvalid) {
		t.Errorf("no command gave %v", err)
	}
	wantText(t, m.expect(0, "verify"), "ok: 0 pages")
}
