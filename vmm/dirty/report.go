package dirty

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"sync"
)

//go:embed report.html
var reportHTML string

// reportPage is parsed on first use, so that no other command waits for it.
var reportPage = sync.OnceValue(func() *template.Template { return template.Must(template.New("").Parse(reportHTML)) })

type section struct {
	Answer
	Plots []template.HTML
}

// WriteReport writes one HTML page, which has no script and loads nothing.
func (s *Study) WriteReport(w io.Writer) error {
	summary := s.Summary()
	with := func(a Answer, charts ...chart) section {
		section := section{Answer: a}
		for _, c := range charts {
			if c != nil && summary.Intervals > 0 {
				section.Plots = append(section.Plots, template.HTML(c.SVG())) // package plot escapes its texts
			}
		}
		return section
	}
	where := Answer{Question: "Where in memory?", Text: "The share of pages that an interval wrote, up to the highest that was ever written."}
	return reportPage().Execute(w, map[string]any{
		"Name": s.Start.VM,
		"About": fmt.Sprintf("%s. Watched from %s for %s, every %s.",
			s.About(), s.Start.Time.UTC().Format("2006-01-02 15:04:05 UTC"), Time(summary.Micros), Time(s.Start.IntervalMicros)),
		"End": summary.End,
		"Figures": [][2]string{
			{Size(summary.All.Pages), "written"},
			{Rate(summary.All.MeanRate), "mean dirty rate"},
			{Rate(summary.All.PeakRate), "peak dirty rate"},
			{Size(s.Latest.WorkingSet), "last working set"},
		},
		"Sections": []section{
			with(summary.whoWrote(), s.ratePlot("The guest's dirty rate", 0), s.ratePlot("Each device's dirty rate", 1)),
			with(where, s.heatPlot("The guest's writes", 0), s.heatPlot("The devices' writes", 1)),
			with(summary.howItGrows(), s.workingSetPlot(), summary.growthPlot()),
			with(summary.whatChanged(), summary.changesPlot()),
			with(s.withCosts(summary.whatPause()), s.pausePlot()),
			with(summary.whatRounds(), summary.roundsPlot()),
		},
	})
}

func (s *Study) withCosts(a Answer) Answer {
	if c := s.Start.Costs; c != nil {
		a.Head = []string{"measured at the start", "µs"}
		add := func(step string, nanos int64) {
			a.Rows = append(a.Rows, []string{step, fmt.Sprintf("%.2f", float64(nanos)/1e3)})
		}
		add("a pause that copies nothing", c.StopNanos)
		add("copying a page within RAM", c.CopyNanos)
		add("syncing a file", c.SyncNanos)
		add("writing a page to it", c.WriteNanos)
		add("starting a run of pages in it", c.SeekNanos)
		add("finding that a page is zero", c.ScanNanos)
	}
	return a
}
