// Package stats sums up samples.
package stats

import (
	"slices"
	"time"
)

// A Sample is a set of measured times, in ascending order. Each figure of an
// empty one is zero.
type Sample []time.Duration

// Of returns the sample of some times.
func Of(times []time.Duration) Sample { return slices.Sorted(slices.Values(times)) }

// Mean returns the arithmetic mean.
func (s Sample) Mean() time.Duration {
	var sum time.Duration
	for _, d := range s {
		sum += d
	}
	return sum / time.Duration(max(1, len(s)))
}

// Median returns the middle time, or the mean of the two in the middle.
func (s Sample) Median() time.Duration {
	if len(s) == 0 {
		return 0
	}
	return (s[(len(s)-1)/2] + s[len(s)/2]) / 2
}

// Percentile returns the least time that p percent of the sample do not exceed,
// so a tail is always a time that was measured. Zero gives the minimum.
func (s Sample) Percentile(p int) time.Duration {
	if len(s) == 0 {
		return 0
	}
	rank := (p*len(s) + 99) / 100
	return s[max(rank, 1)-1]
}
