package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/internal/plot"
)

const (
	rollbackTime = "rollback to first response"
	resetRate    = "resets, with the writing"
	newMachineIn = "new machine to first response"

	// The ways to a rollback.
	inPackage, viaDaemon = "package vmm", "daemon"
)

// Rollback dirties some pages of a guest and puts it back to a snapshot, in this
// process and through the daemon. A zero setting is the host's default.
type Rollback struct {
	Subject
	Memory int64
	Pages  []int
	Rounds int
}

// Check implements [Suite].
func (b *Rollback) Check() error {
	return cmp.Or(ifGiven("rounds", b.Rounds, maxRounds),
		checkSweep(b.Pages, func(n int) error { return inRange("a number of pages", n, vmm.MaxMemory/dirtylog.PageSize) }),
		b.checkMemory(cmp.Or(b.Memory, vmm.MaxMemory), b.inUse()))
}

func pageBytes(pages int) int64 { return int64(pages) * dirtylog.PageSize }

// inUse covers every page that is dirtied, so that each has content to go back to.
func (b *Rollback) inUse() int64 { return pageBytes(slices.Max(append([]int{1}, b.Pages...))) }

func (b *Rollback) describe() (name, about string) {
	return "rollback", fmt.Sprintf("%d rounds of %s in %s, with %s pages dirty", b.Rounds, b.Subject, size.Format(b.Memory), listCounts(b.Pages))
}

func (b *Rollback) prepare(ctx context.Context, t *hostRun) error {
	fill(t, &b.Rounds, 50, 10)
	fill(t, &b.Memory, 512*mib, 512*mib)
	fillSweep(t, &b.Pages, int(b.room(b.Memory)/dirtylog.PageSize), []int{1, 8, 64, 512, 4096}, []int{1, 64, 1024})
	return b.Subject.prepare(ctx, t)
}

func (b *Rollback) measure(ctx context.Context, s *session, r *Report) error {
	var checked verified
	defer checked.report(r)
	defer b.summarize(r)
	if !b.needsLinux() {
		if err := b.inProcess(ctx, s, r, &checked); err != nil {
			return err
		}
	}
	return b.throughDaemon(ctx, s, r, &checked)
}

// A resetter is a guest that can be put back.
type resetter struct {
	via          string
	write        func(context.Context, memoryRange) error
	back, verify func(context.Context) error
}

func (b *Rollback) trials(r *Report, checked *verified, g resetter) (trials []trial) {
	for _, pages := range b.Pages {
		p := at("pages", pages, "via", g.via)
		trials = append(trials, trial{p.String(), func(ctx context.Context) error {
			writing, err := timed(func() error { return g.write(ctx, memoryRange{bytes: pageBytes(pages)}) })
			if err != nil {
				return err
			}
			took, err := timed(func() error { return g.back(ctx) })
			if err != nil {
				return err
			}
			if err := checked.note(ctx, g.verify(ctx)); err != nil {
				return err
			}
			r.addTime(rollbackTime, p, took)
			r.add(resetRate, p, "Hz", float64(time.Second)/float64(writing+took))
			return nil
		}})
	}
	return trials
}

func (b *Rollback) inProcess(ctx context.Context, s *session, r *Report, checked *verified) error {
	defer asWorker()()
	snap, digest, err := workloadSnapshot(ctx, spinningOn(b.inUse()), b.Memory)
	if err != nil {
		return err
	}
	defer snap.Close()
	if err := b.inLoop(ctx, s, r, checked, snap); err != nil {
		return err
	}
	m, err := restoredMachine(ctx, snap)
	if err != nil {
		return err
	}
	defer m.Close()

	trials := b.trials(r, checked, resetter{
		via: inPackage,
		write: func(ctx context.Context, w memoryRange) error {
			_, err := m.do(ctx, w.touch()...)
			return err
		},
		back:   func(ctx context.Context) error { return m.restore(ctx, snap) },
		verify: func(ctx context.Context) error { return verifyWorkload(ctx, m.do, digest) },
	})
	trials = append(trials, trial{newMachineIn, func(ctx context.Context) (err error) {
		// The guest that is rolled back must not take a CPU from the one that it is compared with.
		if err := m.Pause(ctx); err != nil {
			return err
		}
		var fresh *machine
		took, err := timed(func() (err error) {
			fresh, err = restoredMachine(ctx, snap)
			return err
		})
		if err != nil {
			return err
		}
		if err := errors.Join(checked.note(ctx, verifyWorkload(ctx, fresh.do, digest)), fresh.Close()); err != nil {
			return err
		}
		r.addTime(newMachineIn, nil, took)
		return cmp.Or(m.Resume(ctx), m.Ping(ctx))
	}})
	return s.rounds(ctx, "rolling back in "+inPackage, b.Rounds, trials...)
}

func (b *Rollback) throughDaemon(ctx context.Context, s *session, r *Report, checked *verified) error {
	tag, err := b.base(ctx, s, spinning, b.Memory, b.inUse())
	if err != nil {
		return err
	}
	v, err := b.resume(ctx, s, tag)
	if err != nil {
		return err
	}
	digest, err := v.digest(ctx)
	if err := cmp.Or(err, s.rest(ctx)); err != nil {
		return err
	}
	return s.rounds(ctx, "rolling back through the daemon", b.Rounds, b.trials(r, checked, resetter{
		via: viaDaemon, write: v.write,
		back: func(ctx context.Context) error {
			_, err := s.client.Rollback(ctx, v.id, tag)
			return err
		},
		verify: func(ctx context.Context) error { return v.verify(ctx, digest) },
	})...)
}

func (b *Rollback) summarize(r *Report) {
	pages := nearest(b.Pages, 64)
	r.checkTarget(targetName(pages == 64, "restoring a new machine / rollback of %d pages, in package vmm", pages),
		r.median(newMachineIn, nil)/r.median(rollbackTime, at("pages", pages, "via", inPackage)), times, atLeast, 5)
	for _, pages := range slices.Compact([]int{nearest(b.Pages, 1), nearest(b.Pages, 4096)}) {
		r.checkTarget(targetName(pages == 1 || pages == 4096, "a run and a reset of %d pages in a ResetLoop / their floor", pages),
			r.median(resetRate, at("pages", pages, "via", resetFloor))/r.median(resetRate, at("pages", pages, "via", inLoop)), times, atMost, 1.5)
	}
	r.addPlot("rate", plot.Lines{
		Title: "Resets a second, by the pages that each dirties", Note: r.plotNote(),
		X: plot.Axis{Label: "pages dirtied", Log: true}, Y: plot.Axis{Label: "resets a second", Log: true}, Series: r.curves(resetRate, "pages", nil),
	})
}
