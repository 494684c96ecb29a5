package plot

import (
	"image"
	"slices"
)

// maxMarked is the most points that a line may have and still get a dot on each.
const maxMarked = 30

// A Point is one value of a series.
type Point struct{ X, Y float64 }

// A Series is one line or area. Without a name it is not in the legend.
type Series struct {
	Name   string
	Points []Point
	// Scatter draws the points without joining them.
	Scatter bool
}

// Lines is a chart of lines and scattered points.
type Lines struct {
	Title, Note string
	X, Y        Axis
	Series      []Series
}

// SVG draws the chart.
func (l Lines) SVG() []byte {
	c, paths := l.layOut()
	for i, path := range paths {
		if !l.Series[i].Scatter {
			c.trace(path)
			c.stroke(colour(i), 2)
		}
		if l.Series[i].Scatter || len(path) <= maxMarked {
			for _, p := range path {
				c.Circle(2.5, p.X, p.Y)
			}
			c.fill(colour(i))
		}
	}
	return c.svg()
}

// layOut draws all but the series, and returns the pixels of each.
func (l Lines) layOut() (*canvas, [][]image.Point) {
	var names []string
	var xs, ys []float64
	for _, s := range l.Series {
		names = append(names, s.Name)
		for _, p := range s.Points {
			xs, ys = append(xs, p.X), append(ys, p.Y)
		}
	}
	c, x, y := newCanvas(l.Title, l.Note, names, plotHeight), l.X.fitSweep(xs), l.Y.fit(ys)
	c.axes(x, y)

	paths := make([][]image.Point, len(l.Series))
	for i, s := range l.Series {
		for _, p := range s.Points {
			if x.shows(p.X) && y.shows(p.Y) {
				paths[i] = append(paths[i], image.Pt(x.place(p.X), y.place(p.Y)))
			}
		}
		paths[i] = slices.Compact(paths[i])
	}
	return c, paths
}

func (c *canvas) trace(path []image.Point) {
	for i, p := range path {
		if i == 0 {
			c.MoveTo(p.X, p.Y)
		} else {
			c.LineTo(p.X, p.Y)
		}
	}
}

// Areas is a chart of areas that are stacked, the first at the bottom. Every series
// has the same X values, and no negative Y.
type Areas Lines

// SVG draws the chart.
func (a Areas) SVG() []byte {
	stacked := Lines(a)
	stacked.Series = slices.Clone(a.Series)
	var sums []float64
	for i, s := range a.Series {
		stacked.Series[i].Points = slices.Clone(s.Points)
		for j, p := range s.Points {
			if j == len(sums) {
				sums = append(sums, 0)
			}
			if a.Y.shows(p.Y) {
				sums[j] += p.Y
			}
			stacked.Series[i].Points[j].Y = sums[j]
		}
	}
	c, paths := stacked.layOut()
	// Each area reaches down to the axis, and the lower ones are painted over it.
	bottom := c.top + plotHeight
	for i, path := range slices.Backward(paths) {
		if len(path) > 0 {
			c.trace(append(path, image.Pt(path[len(path)-1].X, bottom), image.Pt(path[0].X, bottom)))
			c.fill(colour(i))
		}
	}
	return c.svg()
}
