package bench

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/guest/workload"
	"github.com/ramify-vmm/ramify/kvm"
	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/internal/plot"
)

const (
	harvestTime  = "a harvest"
	firstWrite   = "a first write after a harvest"
	slowdown     = "slowdown of a writer"
	missedPages  = "missed"
	falselyDirty = "falsely dirty"

	// harvestInterval is how often the writer's log is read, and writerWindow how long it is watched.
	harvestInterval = 20 * time.Millisecond
	writerWindow    = 200 * time.Millisecond
)

// Trackers gives each way of tracking dirty pages the same workloads, in package
// vmm. A zero setting is the host's default.
type Trackers struct {
	Memory int64
	// Written is how much the guest writes between two harvests.
	Written int64
	Rounds  int
}

// Check implements [Suite].
func (k *Trackers) Check() error {
	if k.Written < 0 || k.Written%mib != 0 {
		return fmt.Errorf("an amount to write must be whole MiB, not %s", size.Format(k.Written))
	}
	return cmp.Or(ifGiven("rounds", k.Rounds, maxRounds), Subject{}.checkMemory(cmp.Or(k.Memory, vmm.MaxMemory), k.inUse()))
}

// inUse has room for every other page.
func (k *Trackers) inUse() int64 { return 2 * k.Written }

func (k *Trackers) describe() (name, about string) {
	return "trackers", fmt.Sprintf("%d rounds of the workload guest, resumed in %s, which writes %s; a writer's log is read every %s",
		k.Rounds, size.Format(k.Memory), size.Format(k.Written), harvestInterval)
}

func (k *Trackers) needsLinux() bool { return false }

func (k *Trackers) prepare(_ context.Context, t *hostRun) error {
	fill(t, &k.Memory, 2*gib, 256*mib)
	fill(t, &k.Written, 8*mib, mib)
	fill(t, &k.Rounds, 9, 3)
	return k.Check()
}

func (k *Trackers) measure(ctx context.Context, s *session, r *Report) error {
	defer asWorker()()
	system, err := kvm.Open()
	if err != nil {
		return err
	}
	defer system.Close()
	still, _, err := workloadSnapshot(ctx, spinningOn(k.inUse()), k.Memory)
	if err != nil {
		return err
	}
	defer still.Close()
	writer, _, err := workloadSnapshot(ctx, workload.Spec{Kind: workload.Churn, Size: k.Written}, k.Memory)
	if err != nil {
		return err
	}
	defer writer.Close()

	var trials []trial
	var names []string
	for _, method := range dirtylog.Methods() {
		if err := method.Probe(system); err != nil {
			r.Notes = append(r.Notes, fmt.Sprintf("Left out: %v.", err))
			continue
		}
		names = append(names, method.Name)
		on := func(from *snapshot.Snapshot, use func(context.Context, *Report, tracked) error) trial {
			return trial{method.Name, func(ctx context.Context) error {
				m, err := restoredWith(ctx, from, method)
				if err != nil {
					return err
				}
				defer m.Close()
				return use(ctx, r, tracked{m, at("tracker", method.Name), m.Memory().Shadow().NewView()})
			}}
		}
		trials = append(trials, on(still, k.harvests), on(writer, k.writer))
	}
	defer k.summarize(r, names)
	return s.rounds(ctx, "tracking", k.Rounds, trials...)
}

// A tracked is a machine, and a view of its dirty pages.
type tracked struct {
	*machine
	at   point
	view *dirtylog.View
}

func (m tracked) harvest() (time.Duration, error) { return timed(m.Memory().Shadow().Harvest) }

// contents copies all that the guest can have written: what precedes the usable area, and that much of it.
func (m tracked) contents(inUse int64) (all []byte, _ error) {
	memory := m.Memory().Size()
	pages := (memory - Subject{}.room(memory) + inUse) / dirtylog.PageSize
	err := m.Memory().PeekPages(dirtylog.Run{Count: int(pages)}, func(ram []byte) error {
		all = bytes.Clone(ram)
		return nil
	})
	return all, err
}

// harvests times a harvest after each pattern of writes, and compares its pages with those that changed.
func (k *Trackers) harvests(ctx context.Context, r *Report, m tracked) error {
	write := func(w memoryRange) (time.Duration, error) {
		return timed(func() (err error) {
			if w.bytes > 0 {
				_, err = m.do(ctx, w.touch()...)
			}
			return err
		})
	}
	defer m.Memory().Shadow().KeepExact()() // as in a snapshot
	// A resumed guest's first writes copy their pages, whatever the tracker.
	if _, err := write(memoryRange{bytes: k.inUse()}); err != nil {
		return err
	}
	for pattern, w := range map[string]memoryRange{idle: {}, inOrder: {bytes: k.Written}, scattered: {bytes: k.Written, scattered: true}} {
		p := m.at.with("pattern", pattern)
		before, err := m.contents(k.inUse())
		if _, failed := m.harvest(); cmp.Or(err, failed) != nil {
			return cmp.Or(err, failed)
		}
		m.view.Take()
		first, firstErr := write(w)
		second, secondErr := write(w)
		took, harvestErr := m.harvest()
		after, err := m.contents(k.inUse())
		if err := cmp.Or(firstErr, secondErr, harvestErr, err); err != nil {
			return err
		}
		r.addTime(harvestTime, p, took)
		if w.bytes > 0 {
			r.addTime(firstWrite, p, (first-second)/time.Duration(w.bytes/dirtylog.PageSize))
		}
		missed, surplus := compareDirty(m.view.Take(), before, after)
		r.add(missedPages, p, "pages", float64(missed))
		r.add(falselyDirty, p, "pages", float64(surplus))
	}
	return nil
}

// compareDirty counts the pages that changed and are not in reported, and the reverse.
func compareDirty(reported *dirtylog.Set, before, after []byte) (missed, surplus int) {
	surplus = reported.Count()
	for at := 0; at < len(before); at += dirtylog.PageSize {
		switch {
		case bytes.Equal(before[at:][:dirtylog.PageSize], after[at:][:dirtylog.PageSize]):
		case reported.Has(at / dirtylog.PageSize):
			surplus--
		default:
			missed++
		}
	}
	return missed, surplus
}

// writer compares the speed of a guest that never stops while its log is read, and while it is left alone.
func (k *Trackers) writer(ctx context.Context, r *Report, m tracked) error {
	rate := func(each func() error) (float64, error) {
		_, err := m.do(ctx, "stats")
		start := time.Now()
		for err == nil && time.Since(start) < writerWindow {
			err = cmp.Or(each(), letRun(ctx, harvestInterval))
		}
		out, asked := m.do(ctx, "stats")
		if err := cmp.Or(err, asked); err != nil {
			return 0, err
		}
		_, pages, err := parseStats(out)
		return float64(pages) / time.Since(start).Seconds(), err
	}
	// The log is started first, since the guest is to be compared with itself.
	if _, err := m.harvest(); err != nil {
		return err
	}
	if _, err := m.do(ctx, memoryRange{bytes: k.Written}.touch()...); err != nil {
		return err
	}
	alone, err := rate(func() error { return nil })
	if err != nil {
		return err
	}
	// The first window lets a tracker learn the guest's pages.
	if _, err := rate(m.Memory().Shadow().Harvest); err != nil {
		return err
	}
	watched, err := rate(m.Memory().Shadow().Harvest)
	if err == nil {
		r.add(slowdown, m.at, times, alone/watched)
	}
	return err
}

func (k *Trackers) summarize(r *Report, names []string) {
	lost := 0.0
	for _, s := range r.Series {
		for _, pages := range s.values {
			lost += either(s.Name == missedPages, pages, 0)
		}
	}
	r.addCheck("no tracker misses a page", lost == 0, fmt.Sprintf("%.0f missed", lost))
	best := math.Inf(1)
	for _, method := range dirtylog.Methods() {
		if slowed := r.median(slowdown, at("tracker", method.Name)); !method.NeedsPause && slowed < best {
			best = slowed
		}
	}
	r.checkTarget("slowdown of a watched writer, with the best tracker that takes a live snapshot", best, times, atMost, 2)
	chart := plot.Bars{Title: "What a harvest costs", Note: r.plotNote(), Value: plot.Axis{Label: "microseconds", Log: true}, Groups: names}
	for _, pattern := range []string{idle, inOrder, scattered} {
		bars := plot.BarSeries{Name: pattern}
		for _, name := range names {
			bars.Values = append(bars.Values, r.median(harvestTime, at("tracker", name, "pattern", pattern)))
		}
		chart.Series = append(chart.Series, bars)
	}
	r.addPlot("harvest", chart)
}
