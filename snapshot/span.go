package snapshot

import (
	"math"
	"sort"

	"github.com/ramify-vmm/ramify/dirtylog"
)

// A span gives each page of a run the same value. Lists of spans are sorted
// and disjoint, and leave out the pages whose value is zero.
type span[T comparable] struct {
	dirtylog.Run
	value T
}

// push adds a run that lies after all of list.
func push[T comparable](list []span[T], r dirtylog.Run, value T) []span[T] {
	var zero T
	if value == zero || r.Count == 0 {
		return list
	}
	if n := len(list); n > 0 && list[n-1].End() == r.First && list[n-1].value == value {
		list[n-1].Count += r.Count
		return list
	}
	return append(list, span[T]{r, value})
}

// combine applies f to the values that a and b give each page.
func combine[A, B, C comparable](a []span[A], b []span[B], f func(A, B) C) []span[C] {
	out := make([]span[C], 0, len(a)+len(b))
	for page := 0; len(a)+len(b) > 0; {
		valueA, endA := valueAt(a, page)
		valueB, endB := valueAt(b, page)
		end := min(endA, endB)
		out = push(out, dirtylog.Run{First: page, Count: end - page}, f(valueA, valueB))
		page = end
		if len(a) > 0 && a[0].End() == page {
			a = a[1:]
		}
		if len(b) > 0 && b[0].End() == page {
			b = b[1:]
		}
	}
	return out
}

// valueAt returns page's value and the page at which that value ends, for a
// list whose first span ends after page.
func valueAt[T comparable](list []span[T], page int) (value T, end int) {
	switch {
	case len(list) == 0:
		return value, math.MaxInt
	case page < list[0].First:
		return value, list[0].First
	}
	return list[0].value, list[0].End()
}

// from drops the spans that end at or before page.
func from[T comparable](list []span[T], page int) []span[T] {
	return list[sort.Search(len(list), func(i int) bool { return list[i].End() > page }):]
}

// clip returns what list has within r.
func clip[T comparable](list []span[T], r dirtylog.Run) (clipped []span[T]) {
	for _, s := range from(list, r.First) {
		first, end := max(s.First, r.First), min(s.End(), r.End())
		if first >= end {
			break
		}
		clipped = append(clipped, span[T]{dirtylog.Run{First: first, Count: end - first}, s.value})
	}
	return clipped
}

// assign gives value to the pages of set.
func assign[T comparable](list []span[T], set *dirtylog.Set, value T) []span[T] {
	var chosen []span[bool]
	for r := range set.Runs() {
		chosen = push(chosen, r, true)
	}
	if len(chosen) == 0 {
		return list
	}
	return combine(list, chosen, func(old T, in bool) T {
		if in {
			return value
		}
		return old
	})
}
