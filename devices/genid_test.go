package devices

import "testing"

func TestGenIDIsFreshMarkedAndPulsed(t *testing.T) {
	d := newDriver(t)
	view := d.mem.Shadow().NewView()
	var levels []bool
	g := NewGenID(d.mem, 5*page, func(level bool) { levels = append(levels, level) })
	seen := map[string]bool{string(make([]byte, genIDSize)): true}
	for range 2 {
		must(t, g.Renew())
		seen[string(d.peek(5*page, genIDSize))] = true
		equal(t, "marked", view.Take().Has(5), true)
	}
	equal(t, "distinct IDs", len(seen), 3)
	g.Notify()
	equal(t, "levels", levels, []bool{true, false})

	if NewGenID(d.mem, ramSize-8, nil).Renew() == nil {
		t.Error("wrote an ID across the end of RAM")
	}
}
