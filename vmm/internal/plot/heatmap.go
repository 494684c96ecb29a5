package plot

import (
	"math"

	"github.com/go-analyze/charts/chartdraw"
	"github.com/go-analyze/charts/chartdraw/drawing"
)

const (
	// maxColumns and maxRows bound the size of the file. A finer grid is averaged.
	maxColumns, maxRows = 120, 75
	shades              = 12
)

// A HeatMap is a grid whose cells are the darker the greater their values. One
// that is not above zero stays blank.
type HeatMap struct {
	Title, Note string
	// The axes are linear, from zero to XMax and YMax.
	X, Y       Axis
	XMax, YMax float64
	// Unit is what the cells hold.
	Unit string
	// Cells holds the rows, from the bottom.
	Cells [][]float64
}

// SVG draws the chart.
func (h HeatMap) SVG() []byte {
	cells, most := h.coarse()
	c, x, y := newCanvas(h.Title, h.Note, nil, plotHeight+lineHeight), h.X.upTo(h.XMax), h.Y.upTo(h.YMax)
	c.key(number(most) + " " + h.Unit)
	c.axes(x, y)

	// A shade is one path, and a run of cells in a row one rectangle of it.
	for shade := 1; shade <= shades; shade++ {
		in := func(v float64) bool { return v > 0 && int(math.Ceil(v/most*shades)) == shade }
		for r, row := range cells {
			left := func(column int) int { return x.from + (x.to-x.from)*column/len(row) }
			bottom := func(r int) int { return y.from + (y.to-y.from)*r/len(cells) }
			for column := 0; column < len(row); column++ {
				first := column
				for column < len(row) && in(row[column]) {
					column++
				}
				if column > first {
					c.rectangle(left(first), bottom(r+1), left(column), bottom(r))
				}
			}
		}
		c.fill(shadeColour(shade))
	}
	return c.svg()
}

func shadeColour(shade int) drawing.Color {
	return chartdraw.Viridis(float64(shades-shade), 0, shades-1)
}

func (c *canvas) key(most string) {
	c.label("0", margin, c.top, alignLeft)
	x := margin + 2*gap
	for shade := 1; shade <= shades; shade++ {
		c.rectangle(x, c.top-swatch, x+swatch, c.top)
		c.fill(shadeColour(shade))
		x += swatch
	}
	c.label(most, x+gap, c.top, alignLeft)
	c.top += lineHeight
}

// coarse returns the grid as it is drawn, and its greatest value.
func (h HeatMap) coarse() (cells [][]float64, most float64) {
	columns := 0
	for _, row := range h.Cells {
		columns = max(columns, len(row))
	}
	cells = make([][]float64, min(len(h.Cells), maxRows))
	for r := range cells {
		cells[r] = make([]float64, min(columns, maxColumns))
		rows := h.Cells[r*len(h.Cells)/len(cells) : (r+1)*len(h.Cells)/len(cells)]
		for c := range cells[r] {
			first, end := c*columns/len(cells[r]), (c+1)*columns/len(cells[r])
			sum := 0.0
			for _, row := range rows {
				for _, v := range row[min(first, len(row)):min(end, len(row))] {
					if v > 0 && v < huge {
						sum += v
					}
				}
			}
			cells[r][c] = sum / float64(len(rows)*(end-first))
			most = max(most, cells[r][c])
		}
	}
	return cells, most
}
