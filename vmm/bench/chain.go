package bench

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/internal/plot"
)

const (
	minBranches, maxBranches = 3, 10_000
	// chainWindow is how many branches in a row make one series.
	chainWindow = 10

	resumeAtDepth = "resume at depth to first response"
)

// Chain branches one guest again and again, each time after it has written pages
// of its own, and then resumes the tags at some depths. A zero setting is the host's default.
type Chain struct {
	Subject
	Branches int
	// Own is how much the guest writes before each branch.
	Own    int64
	Depths []int
	// Rounds is how often each depth is resumed.
	Rounds int
}

// Check implements [Suite].
func (c *Chain) Check() error {
	if c.Branches != 0 && (c.Branches < minBranches || c.Branches > maxBranches) {
		return fmt.Errorf("branches must be from %d to %d, not %d", minBranches, maxBranches, c.Branches)
	}
	if c.Own < 0 || c.Own > gib || c.Own%dirtylog.PageSize != 0 {
		return fmt.Errorf("each level must write whole pages of 4 KiB, and at most 1 GiB, not %s", size.Format(c.Own))
	}
	return cmp.Or(ifGiven("rounds", c.Rounds, maxRounds), c.checkMemory(c.memory(), c.written()),
		checkSweep(c.Depths, func(depth int) error { return inRange("a depth", depth, cmp.Or(c.Branches, maxBranches)) }))
}

func (c *Chain) written() int64 { return int64(c.Branches) * c.Own }

// memory is the usual size, doubled until it holds all that is written.
func (c *Chain) memory() int64 {
	memory := int64(512 * mib)
	for memory < vmm.MaxMemory && c.room(memory) < c.written() {
		memory *= 2
	}
	return memory
}

func (c *Chain) describe() (name, about string) {
	return "chain", fmt.Sprintf("%d live branches of %s in %s, which writes %s before each; %d resumes at each depth of %s",
		c.Branches, c.Subject, size.Format(c.memory()), size.Format(c.Own), c.Rounds, listCounts(c.Depths))
}

func (c *Chain) prepare(ctx context.Context, t *hostRun) error {
	deepest := slices.Max(append([]int{0}, c.Depths...))
	fill(t, &c.Branches, max(200, deepest), max(40, deepest))
	fill(t, &c.Own, mib, mib/4)
	fill(t, &c.Rounds, 30, 5)
	fillSweep(t, &c.Depths, c.Branches, []int{1, 3, 10, 30, 100}, []int{1, 3, 10, 40})
	return cmp.Or(c.Check(), c.Subject.prepare(ctx, t))
}

// width is the number of branches in a window, such that the first and the last do not overlap.
func (c *Chain) width() int { return min(chainWindow, (c.Branches-1)/2) }

// window returns the first branch of the window that holds branch n. The very
// first, which finds everything cold, stands alone. The window after it and the
// last are whole, and whatever is left over shortens the one that comes third.
func (c *Chain) window(n int) int {
	width := c.width()
	if n <= 1+width {
		return min(n, 2)
	}
	return max(2+width, c.Branches+1-width*(1+(c.Branches-n)/width))
}

func (c *Chain) measure(ctx context.Context, s *session, r *Report) error {
	if err := s.checkRoom(ctx, 2*c.written(), 2*c.written()); err != nil {
		return fmt.Errorf("write %s: %w; ask for less", size.Format(c.written()), err)
	}
	var links []stored
	defer func() { c.summarize(r, links) }()
	return withBrancher(c.Subject, r, func(b *brancher) (err error) {
		if links, err = c.build(ctx, s, b); err != nil {
			return err
		}
		var trials []trial
		for _, depth := range c.Depths {
			trials = append(trials, trial{"depth " + strconv.Itoa(depth), func(ctx context.Context) error {
				if err := s.rest(ctx); err != nil {
					return err
				}
				took, err := b.resumeAndVerify(ctx, s, links[depth-1])
				if err == nil {
					r.addTime(resumeAtDepth, at("depth", depth), took)
				}
				return err
			}})
		}
		return s.rounds(ctx, "resuming", c.Rounds, trials...)
	})
}

// build makes the chain, and keeps every tag.
func (c *Chain) build(ctx context.Context, s *session, b *brancher) (links []stored, _ error) {
	base, err := c.base(ctx, s, spinning, c.memory(), 0)
	if err != nil {
		return nil, err
	}
	v, err := c.resume(ctx, s, base)
	if err != nil {
		return nil, err
	}
	for n := 1; n <= c.Branches; n++ {
		s.progress("branching", n-1, c.Branches)
		if err := cmp.Or(v.write(ctx, memoryRange{offset: int64(n-1) * c.Own, bytes: c.Own}), s.rest(ctx)); err != nil {
			return links, err
		}
		link, err := b.branch(ctx, v, at("from_branch", c.window(n)), vmm.Live, 0)
		if err != nil {
			return links, fmt.Errorf("branch %d: %w", n, err)
		}
		links = append(links, link)
	}
	return links, v.remove(ctx)
}

func (c *Chain) summarize(r *Report, links []stored) {
	late := c.window(c.Branches)
	for _, series := range []string{pauseTime, commitTime} {
		r.checkTarget(targetName(c.Branches == 200, "%s of branches %d to %d / 2 to %d", series, late, c.Branches, 1+c.width()),
			r.median(series, at("from_branch", late))/r.median(series, at("from_branch", 2)), times, atMost, 1.5)
	}
	if shallow, deep := c.Depths[0], nearest(c.Depths, 100); shallow < deep {
		r.checkTarget(targetName(shallow == 1 && deep == 100, "resume and first response at depth %d / at depth %d", deep, shallow),
			r.median(resumeAtDepth, at("depth", deep))/r.median(resumeAtDepth, at("depth", shallow)), times, atMost, 1.5)
	}

	each := []plot.Series{{Name: pauseTime, Scatter: true}, {Name: commitTime, Scatter: true}}
	for n, link := range links {
		for i, took := range []time.Duration{link.pause, link.total} {
			each[i].Points = append(each[i].Points, plot.Point{X: float64(n + 1), Y: took.Seconds() * 1e3})
		}
	}
	r.addPlot("branches", plot.Lines{
		Title: "Each of the branches in a row", Note: r.Host.String(), X: plot.Axis{Label: "branch"}, Y: plot.Axis{Label: "milliseconds", Log: true}, Series: each,
	})
	r.addPlot("depth", plot.Lines{
		Title: "From a resume to the first response, by the depth of the tag", Note: r.plotNote(),
		X: plot.Axis{Label: "depth", Log: true}, Y: plot.Axis{Label: "milliseconds"}, Series: r.curves(resumeAtDepth, "depth", nil),
	})
}
