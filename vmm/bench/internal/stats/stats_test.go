package stats

import (
	"testing"
)

func TestFigures(t *testing.T) {
	var countdown []float64
	for d := float64(2000); d > 0; d -= 10 {
		countdown = append(countdown, d)
	}
	for _, c := range []struct {
		values []float64
		want   [6]float64 // minimum, mean, median, p95, p99, maximum
	}{
		{nil, [6]float64{}},
		{[]float64{7}, [6]float64{7, 7, 7, 7, 7, 7}},
		{[]float64{90, 10, 20}, [6]float64{10, 40, 20, 90, 90, 90}},
		{countdown, [6]float64{10, 1005, 1005, 1900, 1980, 2000}},
	} {
		s := Of(c.values)
		got := [6]float64{s.Percentile(0), s.Mean(), s.Median(), s.Percentile(95), s.Percentile(99), s.Percentile(100)}
		if got != c.want {
			t.Errorf("%d values give %v, want %v", len(c.values), got, c.want)
		}
	}
}
