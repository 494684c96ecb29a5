package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/bench/internal/stats"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

// The series of a timed branch.
const (
	pauseTime     = "pause"
	longestGap    = "longest gap in the guest"
	throttledTime = "throttled"
	commitTime    = "request to commit"
	resumeTime    = "resume to first response"
	workLost      = "work lost"
	lostOutside   = "work lost outside the pause"
	// quietGap is the host's own noise, which is also in each longestGap.
	quietGap = "longest gap with no branch"
)

const (
	// longPause is a pause beside which the host's scheduling is small.
	longPause = 100 * time.Millisecond
	// quietWindow is how long a guest is watched undisturbed.
	quietWindow = 100 * time.Millisecond
)

// A brancher times branches, and verifies each.
type brancher struct {
	Subject
	r      *Report
	tscKHz uint32

	verified verified
	// seen holds, for each long pause, the guest's longest gap over that pause.
	seen []float64
}

// withBrancher calls use, and adds the checks of whatever that has timed.
func withBrancher(g Subject, r *Report, use func(*brancher) error) (err error) {
	b := &brancher{Subject: g, r: r}
	if b.tscKHz, err = tscFrequency(); err != nil {
		return err
	}
	defer b.report()
	return use(b)
}

func (b *brancher) report() {
	b.verified.report(b.r)
	if len(b.seen) > 0 {
		ratio := stats.Of(b.seen).Median()
		b.r.addCheck("the guest sees the pauses that are reported", ratio > 0.5 && ratio < 2,
			fmt.Sprintf("in %d of over %s, its longest gap is %.3f times the pause", len(b.seen), longPause, ratio))
	}
}

// A reading is the workload guest's counters since the reading before. Linux has none.
type reading struct {
	gap   time.Duration
	pages int64
	at    time.Time
}

func (b *brancher) read(ctx context.Context, v testVM) (r reading, err error) {
	if v.linux {
		return r, nil
	}
	asked := time.Now()
	out, err := v.do(ctx, "stats")
	if err != nil {
		return r, err
	}
	r.at = asked.Add(time.Since(asked) / 2)
	ticks, pages, err := parseStats(out)
	r.gap, r.pages = time.Duration(float64(ticks)/float64(b.tscKHz)*float64(time.Millisecond)), pages
	return r, err
}

func parseStats(out string) (gapTicks uint64, pages int64, _ error) {
	if _, err := fmt.Sscanf(out, "longest_gap_ticks=%d pages_written=%d", &gapTicks, &pages); err != nil {
		return 0, 0, fmt.Errorf("read the guest's counters in %.200q: %w", out, err)
	}
	return gapTicks, pages, nil
}

// watch returns the guest's counters for the time that during takes, and that time.
func (b *brancher) watch(ctx context.Context, v testVM, during func() error) (reading, time.Duration, error) {
	before, err := b.read(ctx, v)
	if err != nil {
		return before, 0, err
	}
	if err := during(); err != nil {
		return before, 0, err
	}
	after, err := b.read(ctx, v)
	return after, after.at.Sub(before.at), err
}

// watchQuietly records the host's noise, and returns how many pages the guest writes in a second.
func (b *brancher) watchQuietly(ctx context.Context, v testVM, p point) (rate float64, err error) {
	if v.linux {
		return 0, nil
	}
	seen, window, err := b.watch(ctx, v, func() error { return letRun(ctx, quietWindow) })
	if err != nil {
		return 0, err
	}
	b.r.addTime(quietGap, p, seen.gap)
	return float64(seen.pages) / window.Seconds(), nil
}

// letRun lets a guest run. It awaits nothing: the time itself is part of the method.
func letRun(ctx context.Context, d time.Duration) error {
	syncutil.Sleep(ctx, d)
	return ctx.Err()
}

// A stored is a timed branch, whose tag is the caller's to remove.
type stored struct {
	tag, digest  string
	pause, total time.Duration
}

// branch times one snapshot from the request to its durable tag. rate is that of
// a guest which writes without end, and otherwise zero.
func (b *brancher) branch(ctx context.Context, v testVM, p point, mode vmm.Mode, rate float64) (s stored, err error) {
	s.tag = v.s.newTag()
	var made api.Branch
	seen, window, err := b.watch(ctx, v, func() (err error) {
		s.total, err = timed(func() (err error) {
			made, err = v.s.client.Branch(ctx, v.id, api.BranchRequest{Tag: s.tag, Mode: string(mode)})
			return err
		})
		return err
	})
	if err == nil && rate == 0 {
		s.digest, err = v.digest(ctx)
	}
	if err != nil {
		return s, err
	}
	resumed, err := b.resumeAndVerify(ctx, v.s, s)
	if err != nil {
		return s, err
	}

	s.pause = time.Duration(made.PauseMicros) * time.Microsecond
	b.r.addTime(pauseTime, p, s.pause)
	if !v.linux {
		b.r.addTime(longestGap, p, seen.gap)
		if s.pause > longPause {
			b.seen = append(b.seen, float64(seen.gap)/float64(s.pause))
		}
	}
	b.r.add(throttledTime, p, micros, float64(made.ThrottledMicros))
	if rate > 0 {
		lost := window - time.Duration(float64(seen.pages)/rate*float64(time.Second))
		b.r.addTime(workLost, p, lost)
		b.r.addTime(lostOutside, p, lost-s.pause)
	}
	b.r.addTime(commitTime, p, s.total)
	b.r.addTime(resumeTime, p, resumed)
	return s, nil
}

// resumeAndVerify returns the time from the request for a child to its first command's result.
func (b *brancher) resumeAndVerify(ctx context.Context, s *session, from stored) (time.Duration, error) {
	var child testVM
	took, err := timed(func() (err error) {
		if child, err = b.resume(ctx, s, from.tag); err != nil {
			return err
		}
		return child.ping(ctx)
	})
	if err != nil {
		return 0, err
	}
	if err := b.verified.note(ctx, child.verify(ctx, from.digest)); err != nil {
		return 0, err
	}
	return took, child.remove(ctx)
}

// A sweepPoint is one point of a sweep, at which the modes are compared.
type sweepPoint struct {
	s    *session
	at   point
	base string // the tag that its sources are resumed from
	// tracker is theirs, or empty for the default.
	tracker string
	modes   []vmm.Mode
	// dirty is written before each branch. With endless, the guest rewrites it unasked.
	dirty   memoryRange
	endless bool
}

// again returns one more batch at a point, in those modes. To verify a snapshot takes
// seconds for each GiB, so only the cells that a target compares get it.
func (st sweepPoint) again(modes ...vmm.Mode) sweepPoint {
	st.modes = modes
	return st
}

// sweep times each mode at each point, that many times. Only one source exists
// at once, since each keeps a CPU busy. So the points take turns, a few rounds
// at a time.
func (b *brancher) sweep(ctx context.Context, s *session, rounds int, points []sweepPoint) error {
	var trials []trial
	for _, st := range points {
		trials = append(trials, batched(st.at.String(), rounds, func(ctx context.Context, now int) error { return b.runBatch(ctx, st, now) }))
	}
	return s.rounds(ctx, "branching", batchCount(rounds), trials...)
}

func (b *brancher) runBatch(ctx context.Context, st sweepPoint, rounds int) error {
	v, err := b.resumeWith(ctx, st.s, st.base, st.tracker)
	if err != nil {
		return err
	}
	// Verifying maps the memory that is in use, and spares the first full snapshot the faults.
	if err := errors.Join(v.verify(ctx, ""), v.write(ctx, st.dirty)); err != nil {
		return err
	}
	warmUp := st.s.newTag()
	if _, err := st.s.client.Branch(ctx, v.id, api.BranchRequest{Tag: warmUp, Mode: string(vmm.Diff)}); err != nil {
		return err
	}
	if err := st.s.client.RemoveSnapshot(ctx, warmUp); err != nil {
		return err
	}
	for range rounds {
		for _, i := range rand.Perm(len(st.modes)) {
			if err := b.attempt(ctx, st, v, st.modes[i]); err != nil {
				return fmt.Errorf("%s: %w", st.modes[i], err)
			}
		}
	}
	return v.remove(ctx)
}

func (b *brancher) attempt(ctx context.Context, st sweepPoint, v testVM, mode vmm.Mode) error {
	if err := st.s.rest(ctx); err != nil {
		return err
	}
	p := st.at.with("mode", mode)
	if err := b.dirty(ctx, st, v); err != nil {
		return err
	}
	if err := warmHost(3 * st.dirty.bytes); err != nil {
		return err
	}
	rate, err := b.watchQuietly(ctx, v, st.at)
	for err == nil && st.endless && rate == 0 { // a busy host gave the guest no CPU
		rate, err = b.watchQuietly(ctx, v, st.at)
	}
	if err != nil {
		return err
	}
	s, err := b.branch(ctx, v, p, mode, rate)
	if err != nil {
		return err
	}
	return st.s.client.RemoveSnapshot(ctx, s.tag)
}

// writeFaults is what the first writes after a snapshot cost beyond the same writes again.
const writeFaults = "write faults after a snapshot"

func (b *brancher) dirty(ctx context.Context, st sweepPoint, v testVM) error {
	write := func() error { return v.write(ctx, st.dirty) }
	first, err := timed(write)
	// An endless writer has taken its faults long since.
	if err != nil || st.dirty.bytes == 0 || st.endless {
		return err
	}
	second, err := timed(write)
	if err == nil {
		b.r.addTime(writeFaults, st.at, first-second)
	}
	return err
}
