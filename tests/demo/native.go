package main

import (
	"context"
	"fmt"
	"slices"
)

// A comparison sets the pause of a live branch against that of a full copy.
type comparison struct {
	memory  string
	churned string // how much of it the guest never stops rewriting
	written string // how much more of it holds data
	rounds  int    // odd, so that the median is one of them
}

func (c comparison) play(ctx context.Context, s stage) error {
	s.say("This machine's KVM cannot run Linux, but it runs ramify's workload guest at native speed.\n"+
		"On %s, fill %s of a %s guest that never stops rewriting another %s.", s.host(), c.written, c.memory, c.churned)
	for _, args := range [][]string{
		{"boot", "--workload", "churn:" + c.churned, "--mem", c.memory, "--name", "w"},
		{"exec", "w", "--", "touch", c.written, c.churned},
	} {
		if _, err := s.show(ctx, args...); err != nil {
			return err
		}
	}

	s.say("A live branch copies memory while the source runs. The last child checks every written page.")
	live, err := c.medianPause(ctx, s, "live", true)
	if err != nil {
		return err
	}
	s.say("A full one copies all of it while the source waits.")
	full, err := c.medianPause(ctx, s, "full", false)
	if err != nil {
		return err
	}

	s.say("The source's pause at %s, as the median of %d, on %s:", c.memory, c.rounds, s.host())
	return s.table("full\t"+micros(full), fmt.Sprintf("live\t%s, which is %d times shorter", micros(live), full/live))
}

func (c comparison) medianPause(ctx context.Context, s stage, mode string, verify bool) (int64, error) {
	pauses := make([]int64, c.rounds)
	for i := range pauses {
		b, err := s.branch(ctx, "w", "--mode", mode)
		if err != nil {
			return 0, err
		}
		pauses[i] = b.PauseMicros
		fmt.Fprintf(s.out, "on %s: paused for %s", s.host(), micros(b.PauseMicros))
		if b.ThrottledMicros > 0 {
			fmt.Fprintf(s.out, ", slowed for %s", micros(b.ThrottledMicros))
		}
		fmt.Fprintf(s.out, ", %d dirty pages\n", b.DirtyPages)

		if verify && i == c.rounds-1 {
			if _, err := s.show(ctx, "exec", b.Children[0], "--", "verify"); err != nil {
				return 0, err
			}
		}
		// A child that went on churning would take a CPU from the next round.
		if _, err := s.home.Output(ctx, "rm", b.Children[0]); err != nil {
			return 0, err
		}
	}
	slices.Sort(pauses)
	return pauses[c.rounds/2], nil
}
