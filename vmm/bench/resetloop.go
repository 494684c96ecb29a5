package bench

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/guest/workload"
	"github.com/ramify-vmm/ramify/kvm"
	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm"
)

const (
	inLoop     = "ResetLoop"
	resetFloor = "floor of a reset"
	// loopRuns is how many runs each trial of a loop times, after as many that it does not.
	loopRuns = 16
)

// A looper is a workload guest under a [vmm.ResetLoop].
type looper struct {
	*vmm.Machine
	loop    vmm.ResetLoop
	device  *workload.Repeater
	failure error // belongs to the vCPU's thread while the loop runs
}

func newLooper(memory int64) (l *looper, err error) {
	l = new(looper)
	l.Machine, err = vmm.New(vmm.Config{Memory: memory, Tracker: dirtylog.Adaptive(), Devices: []func(*dirtylog.Memory) vmm.Device{func(mem *dirtylog.Memory) vmm.Device {
		l.device = workload.NewRepeater(mem, func(err error) {
			l.failure = cmp.Or(l.failure, err)
			l.loop.Reset()
		})
		return l.device
	}}})
	return l, err
}

// time returns how long a run and its reset take. A last run has the guest verify its memory.
func (l *looper) time(ctx context.Context, s *snapshot.Snapshot, command []string) (took time.Duration, _ error) {
	var start time.Time
	runs := 0
	l.failure = l.device.Set(command[0], command[1:]...)
	err := l.loop.Run(ctx, l.Machine, s, func() bool {
		switch runs++; runs {
		case loopRuns + 1:
			start = time.Now()
		case 2*loopRuns + 1:
			took = time.Since(start) / loopRuns
			l.failure = cmp.Or(l.failure, l.device.Set("verify"))
		case 2*loopRuns + 2:
			return false
		}
		l.failure = cmp.Or(l.failure, l.device.Post())
		return l.failure == nil
	})
	return took, errors.Join(err, l.Pause(ctx), l.failure)
}

// inLoop times resets beside the sum of what none can avoid: the guest's writes at native speed with one exit, a
// load of the vCPU's state, and a copy of the pages.
func (b *Rollback) inLoop(ctx context.Context, s *session, r *Report, checked *verified, snap *snapshot.Snapshot) (err error) {
	l, err := newLooper(b.Memory)
	if err != nil {
		return err
	}
	defer l.Close()
	system, err := kvm.Open()
	if err != nil {
		return err
	}
	defer system.Close()
	var trials []trial
	for _, pages := range b.Pages {
		p, w := at("pages", pages, "via", inLoop), memoryRange{bytes: pageBytes(pages)}
		trials = append(trials, trial{p.String(), func(ctx context.Context) error {
			took, err := l.time(ctx, snap, w.touch())
			if checked.note(ctx, err) == nil {
				r.add(resetRate, p, "Hz", float64(time.Second)/float64(took))
			}
			return err
		}}, trial{resetFloor, func(ctx context.Context) error {
			took, err := b.floor(ctx, system, w)
			if err == nil {
				r.add(resetRate, at("pages", pages, "via", resetFloor), "Hz", float64(time.Second)/float64(took))
			}
			return err
		}})
	}
	return s.rounds(ctx, "resetting in a loop", (b.Rounds+9)/10, trials...)
}

func (b *Rollback) floor(ctx context.Context, system *kvm.System, w memoryRange) (floor time.Duration, err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	bare, err := newBareGuest(system, b.Memory)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, bare.close()) }()
	var responded bool
	device, command := workload.NewRepeater(bare.mem, func(failure error) { responded, err = true, failure }), w.touch()
	// least leaves out the runs that take page faults.
	least := func(step func() error) {
		best := time.Hour
		for i := 0; i < loopRuns && err == nil; i++ {
			took, failure := timed(step)
			best, err = min(best, took), cmp.Or(err, failure)
		}
		floor += best
	}
	err = device.Set(command[0], command[1:]...)
	least(func() (err error) {
		for responded, err = false, device.Post(); !responded && err == nil; {
			if err = bare.runOnce(ctx, device); errors.Is(err, unix.EINTR) {
				err = ctx.Err()
			}
		}
		return err
	})
	state := bare.cpus.NewState()
	err = cmp.Or(err, bare.cpus.SaveTime(&state.Time), bare.cpus.Save(state))
	least(func() error { return bare.cpus.Load(state) })
	from, to := bytes.Repeat([]byte{1}, int(w.bytes)), make([]byte, w.bytes)
	least(func() error { copy(to, from); return nil })
	return floor, err
}
