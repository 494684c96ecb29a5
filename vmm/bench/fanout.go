package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/internal/plot"
)

const (
	// maxChildren is the most that one request may make.
	maxChildren = 1000
	// fanoutInUse is how much the source has written, which its children share.
	fanoutInUse = 16 * mib
	// sampleChildren is how many children are made first, to learn what one costs.
	sampleChildren = 4
	// leastChildCost is more than the daemon sets aside for a child of the usual size.
	leastChildCost = 12 * mib
	// concurrentRequests is how many children are asked or removed at a time.
	concurrentRequests = 8

	allReady    = "request until all are ready"
	timeForEach = "time for each child"
	memoryEach  = "memory for each child"
)

// Fanout branches a waiting guest into many children at once, and measures their memory. A
// zero setting is the host's default.
type Fanout struct {
	Subject
	Memory int64
	Counts []int
	Rounds int
}

// Check implements [Suite].
func (f *Fanout) Check() error {
	return cmp.Or(ifGiven("rounds", f.Rounds, maxRounds), f.checkMemory(cmp.Or(f.Memory, vmm.MaxMemory), fanoutInUse),
		checkSweep(f.Counts, func(n int) error { return inRange("a number of children", n, maxChildren) }))
}

func (f *Fanout) describe() (name, about string) {
	return "fanout", fmt.Sprintf("%d rounds of %s children of %s in %s, waiting", f.Rounds, listCounts(f.Counts), f.Subject, size.Format(f.Memory))
}

// standard gives the settings and the bound of the target for memory, which differ with the guest.
func (f *Fanout) standard() (memory int64, children int, boundMiB float64) {
	if f.needsLinux() {
		return 256 * mib, 20, 10
	}
	return 512 * mib, 100, 8
}

func (f *Fanout) prepare(ctx context.Context, t *hostRun) error {
	memory, _, _ := f.standard()
	fill(t, &f.Memory, memory, memory)
	fill(t, &f.Rounds, 3, either(f.needsLinux(), 1, 2))
	if f.needsLinux() {
		fillSweep(t, &f.Counts, maxChildren, []int{1, 10, 20, 100, 1000}, []int{1, 20})
	}
	fillSweep(t, &f.Counts, maxChildren, []int{1, 10, 100, 1000}, []int{1, 10, 100})
	return f.Subject.prepare(ctx, t)
}

// A fanoutSource is a source, and what its children must hold.
type fanoutSource struct {
	source   testVM
	digest   string
	verified verified
}

func (f *Fanout) measure(ctx context.Context, s *session, r *Report) error {
	base, err := f.base(ctx, s, waiting, f.Memory, fanoutInUse)
	if err != nil {
		return err
	}
	var from fanoutSource
	if from.source, err = f.resume(ctx, s, base); err != nil {
		return err
	}
	if from.digest, err = from.source.digest(ctx); err != nil {
		return err
	}
	defer from.verified.report(r)
	_, cost, err := from.branch(ctx, sampleChildren)
	if err != nil {
		return err
	}
	status, err := s.client.Status(ctx)
	if err != nil {
		return err
	}
	counts, note := cutToFit(f.Counts, status.MemoryAvailableBytes-status.MemoryReserveBytes, max(leastChildCost, 2*cost.proportional/sampleChildren))
	if note != "" {
		r.Notes = append(r.Notes, note)
	}

	var trials []trial
	for _, n := range counts {
		refused := false
		trials = append(trials, trial{fmt.Sprintf("%d children", n), func(ctx context.Context) error {
			if refused {
				return nil
			}
			took, cost, err := from.branch(ctx, n)
			if rejected, ok := errors.AsType[*api.Error](err); ok && rejected.Status == http.StatusServiceUnavailable {
				refused, r.Notes = true, append(r.Notes, fmt.Sprintf("The daemon refused %d children: %v.", n, rejected))
				return nil
			} else if err != nil {
				return err
			}
			p := at("children", n)
			r.addTime(allReady, p, took)
			r.addTime(timeForEach, p, took/time.Duration(n))
			for _, part := range cost.parts() {
				r.add(memoryEach, p.with("part", part.name), "MiB", float64(part.bytes)/mib/float64(n))
			}
			return nil
		}})
	}
	if !f.needsLinux() && !s.emulated && r.has("go") {
		program, err := buildEmptyVM(ctx, s.dir)
		if err != nil {
			return err
		}
		n := nearest(counts, 100)
		trials = append(trials, trial{emptyVMTime, func(ctx context.Context) error {
			if err := cmp.Or(s.rest(ctx), warmHost(int64(n)*leastChildCost/2)); err != nil {
				return err
			}
			took, err := startEmptyVMs(ctx, program, n)
			r.addTime(emptyVMTime, at("children", n), took/time.Duration(n))
			return err
		}})
	}
	defer f.summarize(r, counts)
	return s.rounds(ctx, "branching", f.Rounds, trials...)
}

// cutToFit lowers the counts that room cannot hold to the most that it can, and says so.
func cutToFit(counts []int, room, each int64) (_ []int, note string) {
	most := int(max(room/each, 1))
	i, _ := slices.BinarySearch(counts, most+1)
	if i == len(counts) {
		return counts, ""
	}
	return slices.Compact(append(counts[:i:i], most)), fmt.Sprintf("%s children are cut to %d: each is allowed %s, and the host has %s to spare.",
		listCounts(counts[i:]), most, size.Format(each), size.Format(max(room, 0)))
}

// branch makes n children, and returns how long that took and what they hold together.
func (f *fanoutSource) branch(ctx context.Context, n int) (took time.Duration, cost footprint, _ error) {
	s := f.source.s
	before, err := s.measureFootprint(ctx)
	if err != nil {
		return 0, cost, err
	}
	if err := warmHost(int64(n) * leastChildCost / 2); err != nil {
		return 0, cost, err
	}
	var made api.Branch
	if took, err = timed(func() (err error) {
		made, err = s.client.Branch(ctx, f.source.id, api.BranchRequest{N: n})
		return err
	}); err != nil {
		return 0, cost, err
	}
	if len(made.Children) != n {
		return 0, cost, fmt.Errorf("the daemon made %d children", len(made.Children))
	}
	each := func(do func(testVM, context.Context) error) error {
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(concurrentRequests)
		for _, id := range made.Children {
			group.Go(func() error { return do(testVM{s, id, f.source.linux}, ctx) })
		}
		return group.Wait()
	}
	if err := each(testVM.ping); err != nil {
		return 0, cost, err
	}
	after, err := s.measureFootprint(ctx)
	if err != nil {
		return 0, cost, err
	}
	last := testVM{s, made.Children[n-1], f.source.linux}
	if err := f.verified.note(ctx, last.verify(ctx, f.digest)); err != nil {
		return 0, cost, err
	}
	return took, after.less(before), each(testVM.remove)
}

func (f *Fanout) summarize(r *Report, counts []int) {
	counts = slices.DeleteFunc(slices.Clone(counts), func(n int) bool { return r.find(timeForEach, at("children", n)) == nil })
	if len(counts) == 0 {
		return
	}
	// A single child is no measure, since its worker is made ahead.
	if few, many := nearest(counts, 10), nearest(counts, 1000); few > 1 && few < many {
		r.checkTarget(targetName(few == 10 && many == 1000, "time for each child at %d / at %d", many, few),
			r.median(timeForEach, at("children", many))/r.median(timeForEach, at("children", few)), times, atMost, 1.5)
	}
	hundred := at("children", nearest(counts, 100))
	r.checkTarget(targetName(slices.Contains(counts, 100), "time for each of %d children / for an empty Go program that makes an empty VM", nearest(counts, 100)),
		r.median(timeForEach, hundred)/r.median(emptyVMTime, hundred), times, atMost, 1.5)
	memory, children, bound := f.standard()
	n := nearest(counts, children)
	part := func(name string) float64 { return r.median(memoryEach, at("children", n, "part", name)) }
	// Memory that the kernel was slow to free after the last round makes the host's figure too low.
	r.checkTarget(targetName(n == children && f.Memory == memory, "host memory for a waiting child of %s, at %d", size.Format(f.Memory), n),
		max(part(wholeHost), part(processes)), "MiB", atMost, bound)

	r.plotTimes("time", "From the request until each child is ready", plot.Axis{Label: "children", Log: true},
		append(r.curves(allReady, "children", nil), r.curves(timeForEach, "children", nil)...))
	chart := plot.Bars{Title: fmt.Sprintf("Host memory for each of %d children", n), Note: r.plotNote(), Value: plot.Axis{Label: "MiB"}, Series: []plot.BarSeries{{}}}
	for _, p := range (footprint{}).parts() {
		chart.Groups, chart.Series[0].Values = append(chart.Groups, p.name), append(chart.Series[0].Values, part(p.name))
	}
	r.addPlot("memory", chart)
}
