package bench

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/kvm"
	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/internal/plot"
)

const (
	bareStop  = "stop and restart a vCPU"
	bareState = "stop, read the state, restart"
	bareLog   = "stop, read the state and the dirty log, restart"
	livePause = "ramify's live pause"

	// floorPages is how many pages a fault's cost is taken over.
	floorPages = 256
	// settleTime lets a vCPU that has just responded get back into its guest.
	settleTime = 2 * time.Millisecond
)

// Floor times the KVM calls and the copies that no VMM can avoid, and the live
// pause beside them. A zero setting is the host's default.
type Floor struct {
	Memory int64
	// Copy is the size of each copy.
	Copy   int64
	Rounds int
}

// Check implements [Suite].
func (f *Floor) Check() error {
	if f.Copy < 0 || f.Copy > gib {
		return fmt.Errorf("a copy may have up to 1 GiB, not %s", size.Format(f.Copy))
	}
	return cmp.Or(ifGiven("rounds", f.Rounds, maxRounds), Subject{}.checkMemory(cmp.Or(f.Memory, vmm.MaxMemory), 0))
}

func (f *Floor) describe() (name, about string) {
	return "floor", fmt.Sprintf("%d rounds with the workload guest, spinning in %s, and copies of %s", f.Rounds, size.Format(f.Memory), size.Format(f.Copy))
}

func (f *Floor) needsLinux() bool { return false }

func (f *Floor) prepare(_ context.Context, t *hostRun) error {
	fill(t, &f.Rounds, 200, 30)
	fill(t, &f.Memory, 2*gib, 2*gib)
	fill(t, &f.Copy, 64*mib, 8*mib)
	return nil
}

func (f *Floor) time(ctx context.Context, s *session, r *Report, compared []*timedTrial) error {
	err := interleave(ctx, s, compared, f.Rounds, func() error { return nil })
	for _, c := range compared {
		r.addSeries(c.name, c.times)
	}
	return err
}

func (f *Floor) measure(ctx context.Context, s *session, r *Report) error {
	defer asWorker()()
	system, err := kvm.Open()
	if err != nil {
		return err
	}
	defer system.Close()
	defer f.summarize(r)
	if err := f.stops(ctx, s, r, system); err != nil {
		return err
	}
	return f.copies(ctx, s, r, system)
}

// stops times what needs a running guest.
func (f *Floor) stops(ctx context.Context, s *session, r *Report, system *kvm.System) (err error) {
	var checked verified
	defer checked.report(r)
	snap, digest, err := workloadSnapshot(ctx, spinningOn(pageBytes(floorPages)), f.Memory)
	if err != nil {
		return err
	}
	defer snap.Close()
	m, err := restoredMachine(ctx, snap)
	if err != nil {
		return err
	}
	defer m.Close()
	if err := m.Pause(ctx); err != nil {
		return err
	}
	bare, err := newSpinner(ctx, system, f.Memory)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, bare.close()) }()
	if err := bare.mem.Shadow().Harvest(); err != nil { // which starts the log
		return err
	}

	state := bare.cpus.NewState()
	save := func() error { return cmp.Or(bare.cpus.SaveTime(&state.Time), bare.cpus.Save(state)) }
	stop := func(job func() error) func(context.Context) (time.Duration, error) {
		return func(context.Context) (time.Duration, error) {
			if err := bare.settle(bare.life); err != nil {
				return 0, cmp.Or(context.Cause(bare.life), err)
			}
			return bare.stop(job)
		}
	}
	return f.time(ctx, s, r, []*timedTrial{
		{name: bareStop, run: stop(func() error { return nil })},
		{name: bareState, run: stop(save)},
		{name: bareLog, run: stop(func() error { return cmp.Or(save(), bare.mem.Shadow().Harvest()) })},
		{name: livePause, run: func(ctx context.Context) (pause time.Duration, err error) {
			err = bare.whileStopped(func() (err error) {
				pause, err = m.livePause(ctx, digest, &checked)
				return err
			})
			return pause, err
		}},
		{name: "load a vCPU's state", run: func(ctx context.Context) (took time.Duration, err error) {
			_, err = stop(func() (err error) {
				if err = save(); err == nil {
					took, err = timed(func() error { return bare.cpus.Load(state) })
				}
				return err
			})(ctx)
			return took, err
		}},
		{name: "a write fault after the dirty log is read", run: func(context.Context) (time.Duration, error) { return bare.writeFault() }},
	})
}

// settle returns when the guest spins inside KVM_RUN.
func (m mailbox) settle(ctx context.Context) error {
	return cmp.Or(m.Ping(ctx), letRun(ctx, settleTime))
}

// livePause takes a snapshot of a paused machine that it lets run meanwhile, and verifies it.
func (m *machine) livePause(ctx context.Context, digest string, checked *verified) (time.Duration, error) {
	if err := m.Resume(ctx); err != nil {
		return 0, err
	}
	if err := m.settle(ctx); err != nil {
		return 0, err
	}
	snap, stats, err := m.Snapshot(ctx, vmm.SnapshotOptions{})
	if err != nil {
		return 0, err
	}
	defer snap.Close()
	if err := m.Pause(ctx); err != nil {
		return 0, err
	}
	child, err := restoredMachine(ctx, snap)
	if err != nil {
		return 0, err
	}
	return stats.Pause, errors.Join(checked.note(ctx, verifyWorkload(ctx, child.do, digest)), child.Close())
}

// writeFault returns what a page's first write after a harvest costs beyond its second.
func (s *spinner) writeFault() (time.Duration, error) {
	write := func() error {
		_, err := s.do(s.life, memoryRange{bytes: pageBytes(floorPages)}.touch()...)
		return err
	}
	if err := cmp.Or(write(), s.mem.Shadow().Harvest()); err != nil {
		return 0, err
	}
	first, firstErr := timed(write)
	second, secondErr := timed(write)
	return (first - second) / floorPages, cmp.Or(firstErr, secondErr)
}

// copies times what needs no guest.
func (f *Floor) copies(ctx context.Context, s *session, r *Report, system *kvm.System) error {
	from, to := bytes.Repeat([]byte{0x5a}, int(f.Copy)), bytes.Repeat([]byte{1}, int(f.Copy))
	amount := size.Format(f.Copy)
	into := func(open func() (*os.File, error)) func(context.Context) (time.Duration, error) {
		return func(context.Context) (time.Duration, error) {
			file, err := open()
			if err != nil {
				return 0, err
			}
			defer file.Close()
			return timed(func() error {
				_, err := file.Write(from)
				return cmp.Or(err, file.Sync())
			})
		}
	}
	return f.time(ctx, s, r, []*timedTrial{
		{name: "make an empty VM", run: func(context.Context) (time.Duration, error) {
			start := time.Now()
			b, err := newBareVM(system, f.Memory)
			if err != nil {
				return 0, err
			}
			took := time.Since(start)
			return took, b.close()
		}},
		{name: "copy " + amount + " into touched memory", run: func(context.Context) (time.Duration, error) {
			return timed(func() error { copy(to, from); return nil })
		}},
		{name: "write " + amount + " into a new memfd", run: into(func() (*os.File, error) { return memoryFile("floor") })},
		{name: "write and sync " + amount + " on the disk", run: into(func() (*os.File, error) {
			file, err := os.CreateTemp(s.dir, "floor-")
			if err != nil {
				return nil, err
			}
			return file, os.Remove(file.Name())
		})},
	})
}

func (f *Floor) summarize(r *Report) {
	r.checkTarget("live pause / stopping the vCPU, reading its state and restarting it", r.median(livePause, nil)/r.median(bareState, nil), times, atMost, 3)
	chart := plot.Bars{Title: "The live pause, and what no VMM can avoid", Note: r.plotNote(), Value: plot.Axis{Label: "microseconds"}, Series: []plot.BarSeries{{}}}
	for _, name := range []string{bareStop, bareState, bareLog, livePause} {
		chart.Groups, chart.Series[0].Values = append(chart.Groups, name), append(chart.Series[0].Values, r.median(name, nil))
	}
	r.addPlot("pause", chart)
}
