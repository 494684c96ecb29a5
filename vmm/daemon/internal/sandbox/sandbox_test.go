package sandbox

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/tests/capped"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/catalog"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/launcher"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/vmtable"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

func TestRemovalInterruptsOperationsAndThoseWaiting(t *testing.T) {
	v := new(Service).newVM(record.Record{State: api.StateRunning})
	removed := errors.New("removed")
	inside, results := make(chan struct{}), make(chan error)
	go func() {
		results <- v.operate(t.Context(), func(ctx context.Context, _ *run) error {
			close(inside)
			<-ctx.Done()
			return ctx.Err()
		})
	}()
	<-inside
	go func() { results <- v.operate(t.Context(), func(context.Context, *run) error { return nil }) }()
	v.forget(removed)
	for range 2 {
		if err := <-results; !errors.Is(err, removed) {
			t.Errorf("got %v", err)
		}
	}
}

func TestOnlyAVMsOwnSuspensionIsReplaced(t *testing.T) {
	suspension, branch := catalog.Meta{Key: "1", Source: "11", Suspended: true}.Tag("a"), catalog.Meta{Key: "2", Source: "11"}.Tag("kept")
	for who, c := range map[string]struct {
		vm  record.Record
		tag snapshot.Tag
		own bool
	}{
		"the VM that was resumed from it":            {record.Record{ID: "22", Suspensions: map[string]string{"a": "1"}}, suspension, true},
		"its source, whose suspend was cut short":    {record.Record{ID: "11"}, suspension, true},
		"a new VM of the same name":                  {record.Record{ID: "22"}, suspension, false},
		"a VM from an older snapshot under that tag": {record.Record{ID: "22", Suspensions: map[string]string{"a": "older"}}, suspension, false},
		"the source of a branch":                     {record.Record{ID: "11", Suspensions: map[string]string{"kept": "2"}}, branch, false},
	} {
		if ownedBy(c.vm)(c.tag) != c.own {
			t.Errorf("%s owns the tag: %t", who, !c.own)
		}
	}
}

func TestAGuestThatRebootsWithoutEndIsSlowed(t *testing.T) {
	capped.Guard(t)
	for earlier, want := range map[int]time.Duration{0: 0, 1: 250 * time.Millisecond, 3: time.Second, 9: time.Minute, 1000: time.Minute} {
		if got := rebootDelay(earlier); got != want {
			t.Errorf("after %d quick reboots it waits %v, want %v", earlier, got, want)
		}
	}
}

func TestAShutdownThatIsGivenUpPassesOverAVMThatHasJustEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &Service{cfg: Config{Drain: new(syncutil.Drain), Launcher: new(launcher.Launcher)}, vms: vmtable.New[*vm](1)}
		r := &run{vm: s.newVM(record.Record{ID: "1"}), done: make(chan struct{})}
		r.life, r.end = context.WithCancelCause(r.exists)
		r.end(nil)
		r.run.Store(r)
		s.vms.Add(r.vm)
		ctx, giveUp := context.WithCancel(t.Context())
		go func() {
			synctest.Wait()
			r.run.Store(nil)
			close(r.done)
			giveUp()
		}()
		if done, err := s.Shutdown(ctx, api.ShutdownRequest{}, nil); err != nil || len(done.Suspended) > 0 {
			t.Errorf("got %+v, %v", done, err)
		}
	})
}
