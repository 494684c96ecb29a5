package plot

import (
	"encoding/xml"
	"math"
	"slices"
	"strings"
	"testing"
)

type drawn struct {
	Texts   []string `xml:"text"`
	Circles []struct {
		X int `xml:"cx,attr"`
		Y int `xml:"cy,attr"`
	} `xml:"circle"`
	Paths []struct {
		D string `xml:"d,attr"`
	} `xml:"path"`
}

func parse(t *testing.T, svg []byte) (d drawn) {
	t.Helper()
	if err := xml.Unmarshal(svg, &d); err != nil {
		t.Fatalf("%v in\n%s", err, svg)
	}
	return d
}

func everyKind(text string, axis Axis, values ...float64) map[string][]byte {
	var points []Point
	for _, v := range values {
		points = append(points, Point{v, v})
	}
	lines := Lines{Title: text, X: axis, Y: axis, Series: []Series{{Name: text, Points: points}, {Points: points, Scatter: true}}}
	return map[string][]byte{
		"lines":    lines.SVG(),
		"areas":    Areas(lines).SVG(),
		"bars":     Bars{Title: text, Value: axis, Groups: []string{text, "b", "c"}, Series: []BarSeries{{text, values}}}.SVG(),
		"heat map": HeatMap{Title: text, X: axis, Y: axis, XMax: slices.Max(append(values, 0)), Cells: [][]float64{values, nil}}.SVG(),
	}
}

func TestTextStaysText(t *testing.T) {
	const hostile = `</text><script>alert("&")</script>`
	for kind, svg := range everyKind(hostile, Axis{Label: hostile}, 1, 2) {
		if !slices.Contains(parse(t, svg).Texts, hostile) || strings.Contains(string(svg), "<script") {
			t.Errorf("the %s are\n%s", kind, svg)
		}
	}
}

func FuzzAnyValuesCanBeDrawn(f *testing.F) {
	f.Add(0.0, 0.0, true)
	f.Add(math.NaN(), math.Inf(1), false)
	f.Add(-5.0, 1e-300, false)
	f.Add(1e-90, 1e90, true)
	f.Add(7.0, 7.0, true)
	f.Fuzz(func(t *testing.T, a, b float64, log bool) {
		for _, values := range [][]float64{nil, {a}, {a, b}} {
			for kind, svg := range everyKind("", Axis{Log: log}, values...) {
				for _, dot := range parse(t, svg).Circles {
					if dot.X < 0 || dot.X > width || dot.Y < 0 || dot.Y > 2*plotHeight {
						t.Errorf("the %s of %v have a dot at %v", kind, values, dot)
					}
				}
			}
		}
	})
}

func TestEqualRatiosAreEquallyFarApartOnALogarithmicAxis(t *testing.T) {
	d := parse(t, Lines{X: Axis{Log: true}, Y: Axis{Log: true}, Series: []Series{{Points: []Point{{256, 0.1}, {1024, 10}, {4096, 1000}}}}}.SVG())
	if want := []string{"0.1", "1", "10", "100", "1000", "256", "1024", "4096"}; !slices.Equal(d.Texts, want) {
		t.Errorf("the labels are %q, want %q", d.Texts, want)
	}
	if p := d.Circles; len(p) != 3 || p[0].Y-p[1].Y != plotHeight/2 || p[1].Y-p[2].Y != plotHeight/2 || (p[0].X+p[2].X)/2/2 != p[1].X/2 {
		t.Errorf("the dots are at %v", p)
	}
}

func TestAreasAreStacked(t *testing.T) {
	thirty := Series{Points: []Point{{0, 30}, {1, 30}}}
	if d := parse(t, Areas{Series: []Series{thirty, thirty}}.SVG()); !slices.Contains(d.Texts, "60") {
		t.Errorf("the labels are %q, and do not reach the sum", d.Texts)
	}
}

func TestALargeHeatMapMakesASmallFile(t *testing.T) {
	h := HeatMap{XMax: 10, YMax: 512, Unit: "writes", Cells: make([][]float64, 1500)}
	for r := range h.Cells {
		h.Cells[r] = slices.Repeat([]float64{0, float64(r / 500)}, 600)
	}
	svg := h.SVG()
	if len(svg) > 10<<10 || !slices.Contains(parse(t, svg).Texts, "1 writes") {
		t.Errorf("got %d bytes with the labels %q", len(svg), parse(t, svg).Texts)
	}
}
