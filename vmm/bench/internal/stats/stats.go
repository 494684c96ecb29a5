// Package stats sums up samples.
package stats

import "slices"

// A Sample is a set of measured values, in ascending order. Each figure of an
// empty one is zero.
type Sample []float64

// Of returns the sample of some values.
func Of(values []float64) Sample { return slices.Sorted(slices.Values(values)) }

// Mean returns the arithmetic mean.
func (s Sample) Mean() float64 {
	var sum float64
	for _, v := range s {
		sum += v
	}
	return sum / float64(max(1, len(s)))
}

// Median returns the middle value, or the mean of the two in the middle.
func (s Sample) Median() float64 {
	if len(s) == 0 {
		return 0
	}
	return (s[(len(s)-1)/2] + s[len(s)/2]) / 2
}

// Percentile returns the least value that p percent of the sample do not exceed,
// so a tail is always a value that was measured. Zero gives the minimum.
func (s Sample) Percentile(p int) float64 {
	if len(s) == 0 {
		return 0
	}
	rank := (p*len(s) + 99) / 100
	return s[max(rank, 1)-1]
}
