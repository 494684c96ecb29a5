package plot

import (
	"math"
	"slices"
	"strconv"
)

const (
	// linearSteps is about how many steps a linear axis has.
	linearSteps = 5
	// maxTicks is how many labels fit along an axis.
	maxTicks = 10
	// Magnitudes outside these are no measurements, and would overflow the arithmetic of ticks.
	tiny, huge = 1e-100, 1e100
)

// A scale maps the values from low to high to the pixels from from to to.
type scale struct {
	Axis
	low, high float64
	ticks     []float64
	from, to  int
}

func (a Axis) shows(v float64) bool { return math.Abs(v) < huge && (!a.Log || v > tiny) }

// fit returns a scale that holds the values, and begins and ends at round numbers.
func (a Axis) fit(values []float64) *scale {
	values = slices.DeleteFunc(slices.Clone(values), func(v float64) bool { return !a.shows(v) })
	if len(values) == 0 {
		values = []float64{1}
	}
	s := &scale{Axis: a}
	if least, most := slices.Min(values), slices.Max(values); a.Log {
		s.ticks = decades(least, most)
	} else {
		s.ticks = steps(min(least, 0), max(most, 0))
	}
	s.low, s.high = s.ticks[0], s.ticks[len(s.ticks)-1]
	return s
}

// fitSweep is fit for the settings of a sweep. A few on a logarithmic axis are its ticks.
func (a Axis) fitSweep(values []float64) *scale {
	values = slices.DeleteFunc(slices.Clone(values), func(v float64) bool { return !a.shows(v) })
	slices.Sort(values)
	if values = slices.Compact(values); !a.Log || len(values) < 2 || len(values) > maxTicks {
		return a.fit(values)
	}
	return &scale{Axis: a, low: values[0], high: values[len(values)-1], ticks: values}
}

// upTo returns a linear scale from zero to exactly high.
func (a Axis) upTo(high float64) *scale {
	s := Axis{Label: a.Label}.fit([]float64{high})
	if high > tiny && high < huge {
		s.high, s.ticks = high, slices.DeleteFunc(s.ticks, func(t float64) bool { return t > high })
	}
	return s
}

// steps returns multiples of 1, 2 or 5 times a power of ten that span least and most.
func steps(least, most float64) (ticks []float64) {
	if most-least < tiny {
		least, most = 0, 1
	}
	rough := (most - least) / linearSteps
	power := math.Pow(10, math.Floor(math.Log10(rough)))
	step := 10 * power
	for _, factor := range []float64{5, 2, 1} {
		if factor*power >= rough {
			step = factor * power
		}
	}
	for i := math.Floor(least / step); i <= math.Ceil(most/step); i++ {
		ticks = append(ticks, i*step)
	}
	return ticks
}

// decades returns powers of ten that span least and most.
func decades(least, most float64) (ticks []float64) {
	first := int(math.Floor(math.Log10(least)))
	last := max(int(math.Ceil(math.Log10(most))), first+1)
	stride := (last-first)/maxTicks + 1
	for power := first; power < last+stride; power += stride {
		ticks = append(ticks, math.Pow10(power))
	}
	return ticks
}

func (s *scale) place(v float64) int {
	part := (v - s.low) / (s.high - s.low)
	if s.Log {
		part = math.Log(v/s.low) / math.Log(s.high/s.low)
	}
	return s.from + int(math.Round(part*float64(s.to-s.from)))
}

// number writes a value with three significant digits, or with all that stand before the point.
func number(v float64) string {
	switch size := math.Abs(v); {
	case size >= 1e9 || size < 1e-4 && size > 0:
		return strconv.FormatFloat(v, 'g', 3, 64)
	case size < 100:
		v, _ = strconv.ParseFloat(strconv.FormatFloat(v, 'g', 3, 64), 64)
		return strconv.FormatFloat(v, 'f', -1, 64)
	}
	return strconv.FormatFloat(v, 'f', 0, 64)
}
