package bench

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/ramify-vmm/ramify/vmm/bench/internal/stats"
	"github.com/ramify-vmm/ramify/vmm/internal/plot"
)

// A Report is what one run of a suite found. Its JSON is the suite's JSON output.
type Report struct {
	Suite string `json:"suite"`
	// About says what was run, with every setting.
	About string `json:"about"`
	// Linux is false if only the workload guest ran.
	Linux   bool      `json:"linux"`
	Host    Host      `json:"host"`
	Started time.Time `json:"started"`
	// Seconds is how long the suite ran.
	Seconds float64 `json:"seconds"`
	// Complete is false if the run was interrupted or gave up. The series then
	// hold what had been measured.
	Complete bool `json:"complete"`
	// Notes say what was left out, and why.
	Notes []string `json:"notes,omitempty"`

	// Parameters names all that the series are swept over.
	Parameters []string `json:"parameters,omitempty"`
	Series     []Series `json:"series"`
	Figures    []Figure `json:"figures"`
	Targets    []Target `json:"targets"`
	Checks     []Check  `json:"checks"`
	Plots      []Plot   `json:"-"`
}

// A Series sums up one thing that was measured again and again.
type Series struct {
	Name string `json:"name"`
	// At holds the numbers and words that place it in a sweep.
	At map[string]any `json:"at,omitempty"`
	// Unit is "us" for a time.
	Unit   string  `json:"unit"`
	Count  int     `json:"count"`
	Min    float64 `json:"min"`
	Mean   float64 `json:"mean"`
	Median float64 `json:"median"`
	P95    float64 `json:"p95"`
	P99    float64 `json:"p99"`
	Max    float64 `json:"max"`

	values []float64
}

// A Figure is a single number, such as a rate.
type Figure struct {
	Name  string  `json:"name"`
	Value float64 `json:"value"`
}

// A Target is a median or a ratio of two, and the bound that it should keep. To
// miss one is a result, not a failure.
type Target struct {
	Name  string  `json:"name"`
	Value float64 `json:"value"`
	// Unit is "times" for a ratio.
	Unit string `json:"unit"`
	// Relation is "at most", "at least" or "less than".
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

// A Plot is a chart of some series.
type Plot struct {
	Name string
	SVG  []byte
}

// The units of a time and of a ratio.
const (
	micros = "us"
	times  = "times"
)

func newReport(suite Suite, host Host) *Report {
	r := &Report{
		Linux: suite.needsLinux(), Host: host, Started: time.Now(),
		Series: []Series{}, Figures: []Figure{}, Targets: []Target{}, Checks: []Check{},
	}
	r.Suite, r.About = suite.describe()
	return r
}

// Sound reports whether the run was complete and passed every check.
func (r *Report) Sound() bool {
	return r.Complete && !slices.ContainsFunc(r.Checks, func(c Check) bool { return !c.OK })
}

func (r *Report) find(name string, p point) *Series {
	for i := range r.Series {
		if s := &r.Series[i]; s.Name == name && len(s.At) == len(p) && p.in(s.At) {
			return s
		}
	}
	return nil
}

// add gives a series one more value. It leaves out one that JSON cannot hold.
func (r *Report) add(name string, p point, unit string, value float64) {
	if !finite(value) {
		return
	}
	s := r.find(name, p)
	if s == nil {
		r.Series = append(r.Series, Series{Name: name, Unit: unit, At: map[string]any{}})
		s = &r.Series[len(r.Series)-1]
		for _, q := range p {
			if s.At[q.name] = q.value; !slices.Contains(r.Parameters, q.name) {
				r.Parameters = append(r.Parameters, q.name)
			}
		}
	}
	s.values = append(s.values, value)
}

func finite(v float64) bool { return !math.IsNaN(v) && !math.IsInf(v, 0) }

func (r *Report) addTime(name string, p point, d time.Duration) {
	r.add(name, p, micros, float64(d)/float64(time.Microsecond))
}

// time gives a series the time of do, if that succeeds.
func (r *Report) time(name string, p point, do func() error) error {
	took, err := timed(do)
	if err == nil {
		r.addTime(name, p, took)
	}
	return err
}

func (r *Report) addSeries(name string, all []time.Duration) {
	for _, d := range all {
		r.addTime(name, nil, d)
	}
}

func (r *Report) sumUp() {
	for i := range r.Series {
		s := &r.Series[i]
		sample := stats.Of(s.values)
		s.Count, s.Mean, s.Median = len(sample), sample.Mean(), sample.Median()
		s.Min, s.P95, s.P99, s.Max = sample.Percentile(0), sample.Percentile(95), sample.Percentile(99), sample.Percentile(100)
	}
}

// median is NaN for a series that was not measured.
func (r *Report) median(name string, p point) float64 {
	if s := r.find(name, p); s != nil {
		return stats.Of(s.values).Median()
	}
	return math.NaN()
}

type relation string

const (
	atMost   relation = "at most"
	atLeast  relation = "at least"
	lessThan relation = "less than"
)

// checkTarget adds a target, if its value was measured.
func (r *Report) checkTarget(name string, value float64, unit string, rel relation, bound float64) {
	if finite(value) {
		r.Targets = append(r.Targets, Target{
			Name: name, Value: value, Unit: unit, Relation: string(rel), Bound: bound,
			Met: rel == atMost && value <= bound || rel == atLeast && value >= bound || rel == lessThan && value < bound,
		})
	}
}

// addTarget judges the median of one series against that of another.
func (r *Report) addTarget(over, under string, rel relation, bound float64) {
	r.checkTarget(over+" / "+under, r.median(over, nil)/r.median(under, nil), times, rel, bound)
}

func (r *Report) addCheck(name string, ok bool, detail string) {
	r.Checks = append(r.Checks, Check{Name: name, OK: ok, Detail: detail})
}

func (r *Report) addPlot(name string, chart interface{ SVG() []byte }) {
	r.Plots = append(r.Plots, Plot{name, chart.SVG()})
}

// curves returns the medians of the series of that name over the parameter x, with
// times in milliseconds. Only those that match filter count. There is a curve for
// each combination of the remaining parameters, which name it.
func (r *Report) curves(name, x string, filter point) (curves []plot.Series) {
	for _, s := range r.Series {
		position, swept := s.At[x].(float64)
		if s.Name != name || !swept || !filter.in(s.At) {
			continue
		}
		var words []string
		for _, other := range r.Parameters {
			if s.At[other] != nil && other != x && !slices.ContainsFunc(filter, func(q parameter) bool { return q.name == other }) {
				words = append(words, cell(s.At[other]))
			}
		}
		label := cmp.Or(strings.Join(words, ", "), name)
		i := slices.IndexFunc(curves, func(c plot.Series) bool { return c.Name == label })
		if i < 0 {
			i, curves = len(curves), append(curves, plot.Series{Name: label})
		}
		_, scale := shownIn(s.Unit)
		curves[i].Points = append(curves[i].Points, plot.Point{X: position, Y: scale * stats.Of(s.values).Median()})
	}
	// The order of measuring is shuffled.
	slices.SortFunc(curves, func(a, b plot.Series) int { return cmp.Compare(a.Name, b.Name) })
	for _, c := range curves {
		slices.SortFunc(c.Points, func(a, b plot.Point) int { return cmp.Compare(a.X, b.X) })
	}
	return curves
}

// plotNote says under a chart's title what it shows, and from where.
func (r *Report) plotNote() string { return "Medians; " + r.About + ". Host: " + r.Host.String() }

// plotTimes adds a chart of curves of times, which may be decades apart.
func (r *Report) plotTimes(name, title string, x plot.Axis, curves []plot.Series) {
	r.addPlot(name, plot.Lines{Title: title, Note: r.plotNote(), X: x, Y: plot.Axis{Label: "milliseconds", Log: true}, Series: curves})
}
