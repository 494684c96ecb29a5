package dirty

import (
	"fmt"
	"slices"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/vmm/internal/plot"
)

const (
	mib         = 1 << 20
	pagesPerMiB = mib / dirtylog.PageSize
	// plottedSnapshots is how many have their rounds drawn.
	plottedSnapshots = 5
)

// A chart is nil if there is nothing to draw.
type chart interface{ SVG() []byte }

var timeAxis = plot.Axis{Label: "seconds"}

func (s *Study) series(name string, value func(column) float64) plot.Series {
	series := plot.Series{Name: name}
	for i, c := range s.timeline.columns {
		series.Points = append(series.Points, plot.Point{X: s.timeline.seconds(i), Y: value(c)})
	}
	return series
}

func (s *Study) ratePlot(title string, ofRank int) chart {
	areas := plot.Areas{Title: title, X: timeAxis, Y: plot.Axis{Label: "MiB/s"}}
	for _, name := range s.Writers() {
		if rank(name) == ofRank {
			areas.Series = append(areas.Series, s.series(name, func(c column) float64 { return rate(c.pages[name], c.micros) / mib }))
		}
	}
	if len(areas.Series) == 0 {
		return nil
	}
	return areas
}

func (s *Study) heatPlot(title string, ofRank int) chart {
	t := &s.timeline
	var cells [][]float64
	for i, c := range t.columns {
		for band, pages := range c.bands[ofRank] {
			for len(cells) <= band {
				cells = append(cells, make([]float64, len(t.columns)))
			}
			cells[band][i] = 100 * float64(pages) / float64(c.samples*t.bandPages)
		}
	}
	if len(cells) == 0 {
		return nil
	}
	return plot.HeatMap{
		Title: title, Unit: "% of pages", Cells: cells,
		X: timeAxis, XMax: t.seconds(len(t.columns) - 1),
		Y: plot.Axis{Label: "MiB into memory"}, YMax: float64(len(cells)*t.bandPages) / pagesPerMiB,
	}
}

func (s *Study) workingSetPlot() chart {
	inMiB := func(name string, pages func(column) int) plot.Series {
		return s.series(name, func(c column) float64 { return float64(pages(c)) / pagesPerMiB })
	}
	return plot.Lines{Title: "The working set over time", X: timeAxis, Y: plot.Axis{Label: "MiB written"}, Series: []plot.Series{
		inMiB("in the last "+Time(Window*s.Start.IntervalMicros), func(c column) int { return c.last.WorkingSet }),
		inMiB("since the start", func(c column) int { return c.last.SinceStart }),
		inMiB("since the latest snapshot", func(c column) int { return c.sinceSnapshot }),
	}}
}

func (s Summary) growthPlot() chart {
	series := plot.Series{Name: "distinct pages"}
	for _, span := range s.Growth {
		series.Points = append(series.Points, plot.Point{X: float64(span.Micros) / 1e6, Y: span.Pages / pagesPerMiB})
	}
	return plot.Lines{
		Title: "The dirty set by the length of the interval", Series: []plot.Series{series},
		X: plot.Axis{Label: "seconds", Log: true}, Y: plot.Axis{Label: "MiB written"},
	}
}

func (s Summary) changesPlot() chart {
	c := s.Changes
	if c == nil || c.Compared == 0 {
		return nil
	}
	var shares []float64
	for _, pages := range c.Pages {
		shares = append(shares, 100*pages/c.dirty())
	}
	return plot.Bars{
		Title: "Dirty pages by the bytes that changed", Value: plot.Axis{Label: "% of dirty pages"},
		Groups: classes, Series: []plot.BarSeries{{Name: "pages", Values: shares}},
	}
}

func (s *Study) pausePlot() chart {
	if slices.ContainsFunc(s.timeline.columns, func(c column) bool { return c.pause == nil }) {
		return nil
	}
	lines := plot.Lines{Title: "The estimated pause", X: timeAxis, Y: plot.Axis{Label: "ms", Log: true}, Series: []plot.Series{
		s.series("live", func(c column) float64 { return float64(c.pause.LiveMicros) / 1e3 }),
		s.series("diff", func(c column) float64 { return float64(c.pause.DiffMicros) / 1e3 }),
		s.series("full", func(c column) float64 { return float64(c.pause.FullMicros) / 1e3 }),
	}}
	actual := plot.Series{Name: "real snapshots", Scatter: true}
	for _, snapshot := range s.Snapshots() {
		actual.Points = append(actual.Points, plot.Point{X: float64(snapshot.AtMicros) / 1e6, Y: float64(snapshot.PauseMicros) / 1e3})
	}
	if len(actual.Points) > 0 {
		lines.Series = append(lines.Series, actual)
	}
	return lines
}

func (s Summary) roundsPlot() chart {
	lines := plot.Lines{Title: "Pre-copy in the latest live snapshots", X: plot.Axis{Label: "round"}, Y: plot.Axis{Label: "pages copied", Log: true}}
	for _, snapshot := range s.Snapshots {
		series := plot.Series{Name: fmt.Sprint("at ", Time(snapshot.AtMicros))}
		for i, r := range snapshot.Rounds {
			series.Points = append(series.Points, plot.Point{X: float64(i + 1), Y: float64(r.Pages)})
		}
		if len(series.Points) > 1 {
			lines.Series = appendKeeping(lines.Series, series, plottedSnapshots)
		}
	}
	if len(lines.Series) == 0 {
		return nil
	}
	return lines
}
