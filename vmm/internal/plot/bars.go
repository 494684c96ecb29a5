package plot

const barThickness = 14

// Bars is a chart of horizontal bars in groups, each with its value written beside it.
type Bars struct {
	Title, Note string
	Value       Axis
	Groups      []string
	Series      []BarSeries
}

// A BarSeries has a value for each group. Without a name it is not in the legend.
type BarSeries struct {
	Name   string
	Values []float64
}

// SVG draws the chart.
func (b Bars) SVG() []byte {
	var names []string
	var values []float64
	for _, s := range b.Series {
		names, values = append(names, s.Name), append(values, s.Values...)
	}
	pitch := len(b.Series)*barThickness + 2*gap
	c, x := newCanvas(b.Title, b.Note, names, len(b.Groups)*pitch), b.Value.fit(values)
	widest := 0
	for _, group := range b.Groups {
		widest = max(widest, c.widthOf(group))
	}
	x.from, x.to = min(margin+widest+gap, width/2), width-4*margin
	c.lowerAxis(x, c.top+len(b.Groups)*pitch)

	base := x.place(max(x.low, 0))
	for g, group := range b.Groups {
		top := c.top + g*pitch
		c.label(group, x.from-gap, top+pitch/2+textSize/3, alignRight)
		for i, s := range b.Series {
			if g >= len(s.Values) || !x.shows(s.Values[g]) {
				continue
			}
			y, end := top+gap+i*barThickness, x.place(s.Values[g])
			c.rectangle(base, y+1, end, y+barThickness-1)
			c.fill(colour(i))
			c.label(number(s.Values[g]), max(base, end)+gap/2, y+barThickness/2+textSize/3, alignLeft)
		}
	}
	return c.svg()
}
