package dirtylog

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestSetAgreesWithASliceOfBools(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limit := rapid.IntRange(1, 14000).Draw(t, "limit")
		set, model := NewSet(limit), make([]bool, limit)
		change := func(value bool, apply func(Run)) func(*rapid.T) {
			return func(t *rapid.T) {
				r := Run{rapid.IntRange(-5, limit+5).Draw(t, "first"), rapid.IntRange(0, 300).Draw(t, "count")}
				apply(r)
				for page := max(r.First, 0); page < min(r.End(), limit); page++ {
					model[page] = value
				}
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"add":    change(true, set.Add),
			"remove": change(false, set.Remove),
			"union": change(true, func(r Run) {
				other := NewSet(limit)
				other.Add(r)
				set.Union(other)
			}),
			"clear": func(*rapid.T) { set.Clear(); clear(model) },
			"": func(t *rapid.T) {
				var want []Run
				count := 0
				for page, in := range model {
					if set.Has(page) != in {
						t.Fatalf("Has(%d) = %v", page, !in)
					}
					if !in {
						continue
					}
					if count++; page == 0 || !model[page-1] {
						want = append(want, Run{First: page})
					}
					want[len(want)-1].Count++
				}
				if got := slices.Collect(set.Runs()); !slices.Equal(got, want) || set.Count() != count {
					t.Fatalf("runs %v (%d pages), want %v (%d pages)", got, set.Count(), want, count)
				}
			},
		})
	})
}
