package bench

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/internal/plot"
)

// The ways in which a source's pages get dirty.
const (
	inOrder   = "in order"
	scattered = "scattered"
	endless   = "endless"
)

// Dirty branches a guest that has just written some of its memory, in order or
// every other page, and one that never stops writing. A zero setting is the host's default.
type Dirty struct {
	Subject
	Memory  int64
	Amounts []int64
	// Scattered is the largest amount that is also written on every other page. By default it is
	// any that was asked for, or else 100 MiB, since 1,000 take minutes to store and to delete.
	Scattered int64
	// Endless is how much the guest that never stops rewrites.
	Endless int64
	Rounds  int
}

// Check implements [Suite].
func (d *Dirty) Check() error {
	memory := cmp.Or(d.Memory, vmm.MaxMemory)
	return cmp.Or(ifGiven("rounds", d.Rounds, maxRounds), checkSweep(append([]int64{d.Endless}, d.Amounts...), func(n int64) error {
		if n < 0 || n%mib != 0 {
			return fmt.Errorf("an amount to write must be whole MiB, not %s", size.Format(n))
		}
		return d.checkMemory(memory, n)
	}))
}

func (d *Dirty) describe() (name, about string) {
	about = fmt.Sprintf("%d rounds of %s in %s, with %s dirty", d.Rounds, d.Subject, size.Format(d.Memory), listSizes(d.Amounts))
	return "dirty", about + either(d.needsLinux(), "", ", and "+size.Format(d.Endless)+" rewritten without end")
}

func (d *Dirty) prepare(ctx context.Context, t *hostRun) error {
	fill(t, &d.Rounds, 3, 3)
	fill(t, &d.Memory, 2*gib, either[int64](d.needsLinux(), 256*mib, 2*gib))
	room := d.room(d.Memory)
	fill(t, &d.Endless, min(250*mib, room), min(16*mib, room))
	d.Scattered = cmp.Or(d.Scattered, either(len(d.Amounts) > 0, room, 100*mib))
	fillSweep(t, &d.Amounts, room, mibs(0, 10, 100, 1000), mibs(0, 10, 50))
	return cmp.Or(d.Check(), d.Subject.prepare(ctx, t))
}

func (d *Dirty) measure(ctx context.Context, s *session, r *Report) error {
	// The source's pages, a copy on its way to the store, and a child's.
	most := max(slices.Max(d.Amounts), d.Endless)
	if err := s.checkRoom(ctx, 3*most, 3*most); err != nil {
		return fmt.Errorf("dirty %s: %w; ask for less", size.Format(most), err)
	}
	base, err := d.base(ctx, s, spinning, d.Memory, 0)
	if err != nil {
		return err
	}
	var points []sweepPoint
	add := func(pattern, base string, w memoryRange) {
		st := sweepPoint{
			s: s, at: at("pattern", pattern, "dirty_mib", w.bytes/mib), base: base,
			modes: []vmm.Mode{vmm.Live, vmm.Diff}, dirty: w, endless: pattern == endless,
		}
		switch points = append(points, st); {
		case st.endless:
			points = append(points, st.again(st.modes...))
		case pattern == inOrder && (w.bytes == 0 || w.bytes == nearest(d.Amounts, 1000*mib)):
			points = append(points, st.again(vmm.Live, vmm.Live))
		}
	}
	for _, amount := range d.Amounts {
		add(inOrder, base, memoryRange{bytes: amount})
		if amount > 0 && amount <= min(d.Scattered, d.room(d.Memory)/2) && !d.needsLinux() {
			add(scattered, base, memoryRange{bytes: amount, scattered: true})
		}
	}
	if d.needsLinux() {
		r.Notes = append(r.Notes, "Scattered pages and the endless writer need the workload guest.")
	} else {
		writer, err := d.base(ctx, s, fmt.Sprintf("churn:%dM", d.Endless/mib), d.Memory, 0)
		if err != nil {
			return err
		}
		add(endless, writer, memoryRange{bytes: d.Endless})
	}
	defer d.summarize(r)
	return withBrancher(d.Subject, r, func(b *brancher) error { return b.sweep(ctx, s, d.Rounds, points) })
}

func (d *Dirty) summarize(r *Report) {
	median := func(series, pattern string, amount int64, mode vmm.Mode) float64 {
		return r.median(series, at("pattern", pattern, "dirty_mib", amount/mib, "mode", mode))
	}
	if most := nearest(d.Amounts, 1000*mib); most > 0 {
		r.checkTarget(targetName(most == 1000*mib && d.Memory == 2*gib, "live pause after dirtying %s / idle", size.Format(most)),
			median(pauseTime, inOrder, most, vmm.Live)/median(pauseTime, inOrder, 0, vmm.Live), times, atMost, 2)
	}
	amount := plot.Axis{Label: "dirty, MiB"}
	swept := func(series string) []plot.Series {
		return slices.DeleteFunc(r.curves(series, "dirty_mib", nil), func(c plot.Series) bool { return strings.HasPrefix(c.Name, endless) })
	}
	r.plotTimes("pause", "The pause, by how much is dirty", amount, swept(pauseTime))
	r.plotTimes("commit", "From the request to a durable tag, by how much is dirty", amount, swept(commitTime))
	if d.needsLinux() {
		return
	}

	writer := func(series string, mode vmm.Mode) float64 { return median(series, endless, d.Endless, mode) }
	standard, rewriting := d.Endless == 250*mib, "while "+size.Format(d.Endless)+" is rewritten"
	r.checkTarget(targetName(standard, "the guest's longest gap, diff / live, %s", rewriting),
		writer(longestGap, vmm.Diff)/writer(longestGap, vmm.Live), times, atLeast, 20)
	// Noise can make a small loss negative, and a ratio to that means nothing.
	if lost := writer(workLost, vmm.Diff); lost > 0 {
		r.checkTarget(targetName(standard, "work lost from request to commit, live / diff, %s", rewriting), writer(workLost, vmm.Live)/lost, times, lessThan, 1)
	}
	chart := plot.Bars{
		Title: "What a branch costs " + rewriting + " without end", Note: r.plotNote(), Value: plot.Axis{Label: "milliseconds", Log: true},
		Groups: []string{pauseTime, longestGap, throttledTime, workLost, commitTime},
	}
	for _, mode := range []vmm.Mode{vmm.Live, vmm.Diff} {
		bars := plot.BarSeries{Name: string(mode)}
		for _, series := range chart.Groups {
			bars.Values = append(bars.Values, writer(series, mode)/1e3)
		}
		chart.Series = append(chart.Series, bars)
	}
	r.addPlot("endless", chart)
}
