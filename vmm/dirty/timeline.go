package dirty

import (
	"github.com/ramify-vmm/ramify/dirtylog/trace"
)

const (
	maxColumns = 240
	maxBands   = 4096
)

// A timeline keeps what the plots need. A column starts as one interval, and
// pairs of them merge whenever there would be too many.
type timeline struct {
	intervalMicros int64
	bandPages      int

	columns []column
	width   int64 // of a column, in intervals
	tick    int64 // the intervals so far
}

// A column holds sums over its samples, and the last of them.
type column struct {
	samples int
	micros  int64
	pages   map[string]int
	bands   [2]map[int]int // by the writer's rank

	last          Interval
	sinceSnapshot int
	pause         *trace.Pause
}

func newTimeline(start *trace.Start) timeline {
	return timeline{intervalMicros: start.IntervalMicros, bandPages: (start.MemoryPages + maxBands - 1) / maxBands, width: 1}
}

func newColumn() column {
	return column{pages: map[string]int{}, bands: [2]map[int]int{{}, {}}}
}

func (c *column) merge(later column) {
	c.samples, c.micros = c.samples+later.samples, c.micros+later.micros
	c.last, c.sinceSnapshot, c.pause = later.last, later.sinceSnapshot, later.pause
	for name, pages := range later.pages {
		c.pages[name] += pages
	}
	for rank, bands := range later.bands {
		for band, pages := range bands {
			c.bands[rank][band] += pages
		}
	}
}

// add puts a sample into each column that it covers: more than one if it is late.
func (t *timeline) add(sample *trace.Sample, i Interval) {
	c := newColumn()
	c.samples, c.micros, c.last, c.sinceSnapshot, c.pause = 1, i.Micros, i, sample.SinceSnapshot, sample.Pause
	for name, pages := range sample.Written {
		c.pages[name] = pages.Count()
		Spread(pages, t.bandPages, func(band, pages int) { c.bands[rank(name)][band] += pages })
	}

	end := max((sample.AtMicros+t.intervalMicros/2)/t.intervalMicros, 1)
	for end > maxColumns*t.width {
		t.halve()
	}
	for at := min(t.tick, end-1) / t.width; at <= (end-1)/t.width; at++ {
		if at == int64(len(t.columns)) {
			t.columns = append(t.columns, newColumn())
		}
		t.columns[at].merge(c)
	}
	t.tick = end
}

func (t *timeline) halve() {
	var merged []column
	for i, c := range t.columns {
		if i%2 == 0 {
			merged = append(merged, c)
		} else {
			merged[i/2].merge(c)
		}
	}
	t.columns, t.width = merged, 2*t.width
}

// seconds returns when a column ends.
func (t *timeline) seconds(column int) float64 {
	return float64(min(int64(column+1)*t.width, t.tick)*t.intervalMicros) / 1e6
}
