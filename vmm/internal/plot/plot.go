// Package plot draws charts as SVG.
//
// A chart is a few kilobytes with no script and no id, so several may stand in one
// HTML page. It brings its own background, which keeps it readable on a dark one.
// A value that its axis cannot show, such as NaN, is left out.
package plot

import (
	"bytes"
	"math"

	"github.com/go-analyze/charts/chartdraw"
	"github.com/go-analyze/charts/chartdraw/drawing"
)

// An Axis is linear and includes zero, unless it is logarithmic.
type Axis struct {
	Label string
	Log   bool
}

// Lengths, in pixels.
const (
	width      = 760
	plotHeight = 300
	margin     = 20
	gap        = 8
	lineHeight = 18
	textSize   = 12
	titleSize  = 15
	swatch     = 10
)

var (
	paper = drawing.ColorWhite
	ink   = drawing.ColorFromHex("24292f")
	faint = drawing.ColorFromHex("6e7781")
	rule  = drawing.ColorFromHex("e1e4e8")
	// palette is Okabe and Ito's, whose colours stay apart for the colour-blind.
	palette = []string{"0072b2", "d55e00", "009e73", "cc79a7", "e69f00", "56b4e9", "000000", "999999"}
)

func colour(series int) drawing.Color { return drawing.ColorFromHex(palette[series%len(palette)]) }

// A canvas is filled from the top: the heading, then the area between the axes.
type canvas struct {
	chartdraw.Renderer
	top int // of what is still free
}

// newCanvas draws the heading, and leaves room for a plot of that height and its lower axis.
func newCanvas(title, note string, legend []string, height int) *canvas {
	// The height must be known first, and the heading's depends on where its lines break.
	draft := blankCanvas(0)
	draft.heading(title, note, legend)
	c := blankCanvas(draft.top + height + 2*lineHeight + margin)
	c.heading(title, note, legend)
	return c
}

func blankCanvas(height int) *canvas {
	c := &canvas{Renderer: chartdraw.SVG(width, height), top: margin}
	c.SetDPI(72) // a point is a pixel
	c.SetFont(chartdraw.GetDefaultFont())
	c.rectangle(0, 0, width, height)
	c.fill(paper)
	return c
}

func (c *canvas) heading(title, note string, legend []string) {
	c.paragraph(title, titleSize, ink)
	c.paragraph(note, textSize, faint)
	x := width
	for i, name := range legend {
		if name == "" {
			continue
		}
		length := swatch + gap/2 + c.widthOf(name)
		if x+length > width-margin {
			x, c.top = margin, c.top+lineHeight
		}
		c.rectangle(x, c.top-swatch, x+swatch, c.top)
		c.fill(colour(i))
		c.label(name, x+swatch+gap/2, c.top, alignLeft)
		x += length + 2*gap
	}
	c.top += lineHeight
}

func (c *canvas) paragraph(text string, size float64, colour drawing.Color) {
	if text == "" {
		return
	}
	style := chartdraw.Style{FontStyle: chartdraw.FontStyle{Font: chartdraw.GetDefaultFont(), FontSize: size, FontColor: colour}}
	for _, line := range chartdraw.Text.WrapFitWord(c, text, width-2*margin, style) {
		c.ResetStyle()
		style.WriteTextOptionsToRenderer(c)
		c.Text(line, margin, c.top+int(size)/2)
		c.top += lineHeight
	}
}

// An alignment is the part of a text's width that lies left of its position.
type alignment float64

const (
	alignLeft   alignment = 0
	alignCentre alignment = 0.5
	alignRight  alignment = 1
)

func (c *canvas) widthOf(text string) int {
	c.ResetStyle()
	c.SetFontSize(textSize)
	c.SetFontColor(ink)
	return c.MeasureText(text).Width()
}

func (c *canvas) label(text string, x, baseline int, align alignment) {
	c.Text(text, x-int(float64(align)*float64(c.widthOf(text))), baseline)
}

func (c *canvas) rectangle(left, top, right, bottom int) {
	c.MoveTo(left, top)
	c.LineTo(right, top)
	c.LineTo(right, bottom)
	c.LineTo(left, bottom)
	c.Close()
}

func (c *canvas) fill(colour drawing.Color) {
	c.ResetStyle()
	c.SetFillColor(colour)
	c.Fill()
}

func (c *canvas) stroke(colour drawing.Color, thickness float64) {
	c.ResetStyle()
	c.SetStrokeColor(colour)
	c.SetStrokeWidth(thickness)
	c.Stroke()
}

// axes draws both axes around the usual plot, and gives the scales their places.
func (c *canvas) axes(x, y *scale) {
	widest := 0
	for _, t := range y.ticks {
		widest = max(widest, c.widthOf(number(t)))
	}
	x.from, x.to = margin+lineHeight+widest+gap, width-2*margin
	y.from, y.to = c.top+plotHeight, c.top
	for _, t := range y.ticks {
		c.label(number(t), x.from-gap, y.place(t)+textSize/3, alignRight)
		c.MoveTo(x.from, y.place(t))
		c.LineTo(x.to, y.place(t))
	}
	c.lowerAxis(x, y.from)

	length := c.widthOf(y.Label)
	c.SetTextRotation(-math.Pi / 2)
	c.Text(y.Label, margin+gap, (y.from+y.to+length)/2)
	c.ClearTextRotation()
}

func (c *canvas) lowerAxis(x *scale, bottom int) {
	for _, t := range x.ticks {
		c.label(number(t), x.place(t), bottom+lineHeight, alignCentre)
		c.MoveTo(x.place(t), c.top)
		c.LineTo(x.place(t), bottom)
	}
	c.stroke(rule, 1)
	c.label(x.Label, (x.from+x.to)/2, bottom+2*lineHeight+gap/2, alignCentre)
}

func (c *canvas) svg() []byte {
	var out bytes.Buffer
	_ = c.Save(&out) // a buffer takes all
	return append(out.Bytes(), '\n')
}
