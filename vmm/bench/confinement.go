package bench

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/settings"
)

const (
	confined, unconfined = "confined", "unconfined"
	// manyChildren is more than a daemon keeps spare workers for.
	manyChildren = 20
)

// Confinement branches the same guest in a daemon that confines its workers and in
// one that does not: into one child, whose worker was made ahead, and into many.
// A zero setting is the host's default.
type Confinement struct {
	Subject
	Rounds int
}

// Check implements [Suite].
func (c *Confinement) Check() error { return ifGiven("rounds", c.Rounds, maxRounds) }

func (c *Confinement) describe() (name, about string) {
	return "confinement", fmt.Sprintf("%d rounds of %s, with and without confinement", c.Rounds, c.Subject)
}

func (c *Confinement) prepare(ctx context.Context, t *hostRun) error {
	fill(t, &c.Rounds, 100, 9)
	return c.Subject.prepare(ctx, t)
}

func (c *Confinement) measure(ctx context.Context, s *session, r *Report) error {
	free, err := s.secondSession(ctx, filepath.Join(s.dir, unconfined), func(c *settings.Config) { c.Unconfined = true })
	if err != nil {
		return err
	}
	var checked verified
	defer checked.report(r)
	var singles, fanouts []trial
	for workers, daemon := range map[string]*session{confined: s, unconfined: free} {
		// A guest that waits has the quickest children, and so shows the cost most.
		base, err := c.base(ctx, daemon, waiting, 512*mib, mib)
		if err != nil {
			return err
		}
		source, err := c.resume(ctx, daemon, base)
		if err != nil {
			return err
		}
		into := func(children int) trial {
			return trial{workers, func(ctx context.Context) error {
				if err := cmp.Or(s.rest(ctx), free.rest(ctx)); err != nil {
					return err
				}
				return timeChildren(ctx, source, children, at("workers", workers, "children", children), r, &checked)
			}}
		}
		singles, fanouts = append(singles, into(1)), append(fanouts, into(manyChildren))
	}
	defer func() {
		median := func(workers string) float64 { return r.median(childTime, at("workers", workers, "children", 1)) }
		r.checkTarget("request to a ready child, confined / unconfined", median(confined)/median(unconfined), times, atMost, 1.05)
	}()
	if err := s.rounds(ctx, "branching", c.Rounds, singles...); err != nil {
		return err
	}
	return s.rounds(ctx, "branching into many", max(1, c.Rounds/10), fanouts...)
}

// timeChildren records the time that a branch takes for each of its children.
func timeChildren(ctx context.Context, source testVM, children int, p point, r *Report, checked *verified) error {
	digest, err := source.digest(ctx)
	if err != nil {
		return err
	}
	var made api.Branch
	took, err := timed(func() (err error) {
		made, err = source.s.client.Branch(ctx, source.id, api.BranchRequest{N: children})
		return err
	})
	if err != nil {
		return err
	}
	r.addTime(childTime, p, took/time.Duration(children))
	for _, id := range made.Children {
		child := testVM{source.s, id, source.linux}
		if err := cmp.Or(checked.note(ctx, child.verify(ctx, digest)), child.remove(ctx)); err != nil {
			return err
		}
	}
	return nil
}
