package bench

import (
	"slices"
	"time"

	"github.com/ramify-vmm/ramify/vmm/bench/internal/stats"
)

// A Report is what one run of a suite found. Its JSON is the suite's JSON output.
type Report struct {
	Suite string `json:"suite"`
	// About says what was run, with every setting.
	About   string    `json:"about"`
	Host    Host      `json:"host"`
	Started time.Time `json:"started"`
	// Complete is false if the run was interrupted or gave up. The series then
	// hold what had been measured.
	Complete bool `json:"complete"`

	Series  []Series `json:"series"`
	Figures []Figure `json:"figures"`
	Targets []Target `json:"targets"`
	Checks  []Check  `json:"checks"`
}

// A Series sums up the times of one thing that was measured again and again.
type Series struct {
	Name         string  `json:"name"`
	Count        int     `json:"count"`
	MinMicros    float64 `json:"min_us"`
	MeanMicros   float64 `json:"mean_us"`
	MedianMicros float64 `json:"median_us"`
	P95Micros    float64 `json:"p95_us"`
	P99Micros    float64 `json:"p99_us"`
	MaxMicros    float64 `json:"max_us"`
}

// A Figure is a single number, such as a rate.
type Figure struct {
	Name  string  `json:"name"`
	Value float64 `json:"value"`
}

// A Target is a ratio of two medians, and the bound that it should keep. To
// miss one is a result, not a failure.
type Target struct {
	Name  string  `json:"name"`
	Ratio float64 `json:"ratio"`
	// Relation is "at most" or "at least".
	Relation string  `json:"relation"`
	Bound    float64 `json:"bound"`
	Met      bool    `json:"met"`
}

// A Check is something that must hold, however slow the host.
type Check struct {
	Name   string `json:"name"`
	OK     bool   `json:"ok"`
	Detail string `json:"detail"`
}

// Sound reports whether the run was complete and passed every check.
func (r *Report) Sound() bool {
	return r.Complete && !slices.ContainsFunc(r.Checks, func(c Check) bool { return !c.OK })
}

// addSeries leaves out a series with no times, whose figures would mean nothing.
func (r *Report) addSeries(name string, times []time.Duration) {
	if len(times) == 0 {
		return
	}
	micros := func(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
	s := stats.Of(times)
	r.Series = append(r.Series, Series{
		Name: name, Count: len(s),
		MinMicros: micros(s.Percentile(0)), MeanMicros: micros(s.Mean()), MedianMicros: micros(s.Median()),
		P95Micros: micros(s.Percentile(95)), P99Micros: micros(s.Percentile(99)), MaxMicros: micros(s.Percentile(100)),
	})
}

type relation string

const (
	atMost  relation = "at most"
	atLeast relation = "at least"
)

// addTarget judges the median of one series against that of another, if both
// were measured.
func (r *Report) addTarget(over, under string, rel relation, bound float64) {
	a, b := r.median(over), r.median(under)
	if a == 0 || b == 0 {
		return
	}
	ratio := a / b
	r.Targets = append(r.Targets, Target{
		Name: over + " / " + under, Ratio: ratio, Relation: string(rel), Bound: bound,
		Met: rel == atMost && ratio <= bound || rel == atLeast && ratio >= bound,
	})
}

func (r *Report) median(series string) float64 {
	for _, s := range r.Series {
		if s.Name == series {
			return s.MedianMicros
		}
	}
	return 0
}
