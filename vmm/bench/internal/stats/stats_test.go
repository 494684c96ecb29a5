package stats

import (
	"testing"
	"time"
)

func TestFigures(t *testing.T) {
	var countdown []time.Duration
	for d := time.Duration(2000); d > 0; d -= 10 {
		countdown = append(countdown, d)
	}
	for _, c := range []struct {
		times []time.Duration
		want  [6]time.Duration // minimum, mean, median, p95, p99, maximum
	}{
		{nil, [6]time.Duration{}},
		{[]time.Duration{7}, [6]time.Duration{7, 7, 7, 7, 7, 7}},
		{[]time.Duration{90, 10, 20}, [6]time.Duration{10, 40, 20, 90, 90, 90}},
		{countdown, [6]time.Duration{10, 1005, 1005, 1900, 1980, 2000}},
	} {
		s := Of(c.times)
		got := [6]time.Duration{s.Percentile(0), s.Mean(), s.Median(), s.Percentile(95), s.Percentile(99), s.Percentile(100)}
		if got != c.want {
			t.Errorf("%d times give %v, want %v", len(c.times), got, c.want)
		}
	}
}
