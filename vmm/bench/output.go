package bench

import (
	"encoding/csv"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
)

func either(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

func (s Series) figures() []float64 {
	return []float64{s.MinMicros, s.MeanMicros, s.MedianMicros, s.P95Micros, s.P99Micros, s.MaxMicros}
}

// WriteText writes the report as tables for people to read.
func (r *Report) WriteText(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "%s: %s\nhost: %s\n", r.Suite, r.About, r.Host)
	if !r.Complete {
		fmt.Fprintln(w, "The run was cut short.")
	}
	if len(r.Series) > 0 {
		fmt.Fprintln(w, "\nMILLISECONDS\tCOUNT\tMIN\tMEAN\tMEDIAN\tP95\tP99\tMAX")
	}
	for _, s := range r.Series {
		fmt.Fprintf(w, "%s\t%d", s.Name, s.Count)
		for _, micros := range s.figures() {
			fmt.Fprintf(w, "\t%.2f", micros/1000)
		}
		fmt.Fprintln(w)
	}
	if len(r.Figures)+len(r.Targets) > 0 {
		fmt.Fprintln(w)
	}
	for _, f := range r.Figures {
		fmt.Fprintf(w, "%.1f %s\n", f.Value, f.Name)
	}
	for _, t := range r.Targets {
		fmt.Fprintf(w, "%s\t%s\t%.2f, and the target is %s %g\n", either(t.Met, "met", "MISSED"), t.Name, t.Ratio, t.Relation, t.Bound)
	}
	if len(r.Checks) > 0 {
		fmt.Fprintln(w)
	}
	for _, c := range r.Checks {
		fmt.Fprintf(w, "%s\t%s\t%s\n", either(c.OK, "ok", "FAILED"), c.Name, strings.Join(strings.Fields(c.Detail), " "))
	}
	return w.Flush()
}

// WriteCSV writes the report with one value a row, under a header that is the
// same for every suite, so that the rows of many runs can share a file.
func (r *Report) WriteCSV(out io.Writer) error {
	rows := [][]string{{"suite", "host", "kind", "name", "statistic", "value"}}
	add := func(kind, name, statistic, value string) {
		rows = append(rows, []string{r.Suite, r.Host.Kind, kind, name, statistic, value})
	}
	number := func(f float64) string { return strconv.FormatFloat(f, 'f', -1, 64) }

	add("run", "about", "text", r.About)
	add("run", "host", "text", r.Host.String())
	add("run", "complete", "ok", strconv.FormatBool(r.Complete))
	for _, s := range r.Series {
		add("series", s.Name, "count", strconv.Itoa(s.Count))
		for i, statistic := range []string{"min_us", "mean_us", "median_us", "p95_us", "p99_us", "max_us"} {
			add("series", s.Name, statistic, number(s.figures()[i]))
		}
	}
	for _, f := range r.Figures {
		add("figure", f.Name, "value", number(f.Value))
	}
	for _, t := range r.Targets {
		add("target", t.Name, "ratio", number(t.Ratio))
		add("target", t.Name, t.Relation, number(t.Bound))
		add("target", t.Name, "met", strconv.FormatBool(t.Met))
	}
	for _, c := range r.Checks {
		add("check", c.Name, "ok", strconv.FormatBool(c.OK))
	}
	return csv.NewWriter(out).WriteAll(rows)
}
