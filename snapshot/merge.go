package snapshot

import (
	"cmp"
	"maps"
	"slices"

	"github.com/ramify-vmm/ramify/dirtylog"
)

const (
	// A layer is emptied once under a quarter of it is in use, which bounds a
	// snapshot's layers to four times its size.
	leastUse = 4

	// Past maxLayers in one space the smallest are merged, down to half as
	// many. Each costs a file descriptor in every process that holds the snapshot.
	maxLayers = 24

	// Each extent of RAM costs every child a mapping, which takes as long as
	// copying a few pages. Up to fewMappings nothing is done about that.
	// Beyond it short extents are merged, and longer ones as far as is needed
	// to stay within maxMappings.
	fewMappings = 128
	maxMappings = 12288
	shortExtent = 2
	// Zeros between extents are holes in the file and need no copying.
	shortZeros = 512
)

// A mergePolicy decides which unchanged pages move into a new layer, so that a
// machine that branches without end keeps few layers, few mappings and little
// dead data.
type mergePolicy struct {
	all    bool // leave nothing in older layers, but for the image
	dead   bool // leave nothing in one that has a dead page
	mapped bool // the space is RAM
}

// merge returns extents with the chosen pages given to own.
func (p mergePolicy) merge(extents []span[*layer], own *layer) []span[*layer] {
	emptied := p.layersToEmpty(extents, own)
	merged := make([]span[*layer], 0, len(extents))
	for _, e := range extents {
		if emptied[e.value] {
			e.value = own
		}
		merged = push(merged, e.Run, e.value)
	}
	if !p.mapped || len(merged) <= fewMappings {
		return merged
	}
	for short := shortExtent; ; short *= 2 {
		if joined := join(merged, own, short); len(joined) <= maxMappings {
			return joined
		}
	}
}

func (p mergePolicy) layersToEmpty(extents []span[*layer], own *layer) map[*layer]bool {
	used := map[*layer]int{}
	for _, e := range extents {
		if e.value != own && !e.value.image {
			used[e.value] += e.Count
		}
	}
	maps.DeleteFunc(used, func(l *layer, _ int) bool { return !p.all && !l.isWhole() })
	emptied := map[*layer]bool{}
	var kept []*layer
	for l, pages := range used {
		if p.all || p.dead && pages < l.pages || pages*leastUse < l.pages {
			emptied[l] = true
		} else {
			kept = append(kept, l)
		}
	}
	if len(kept) >= maxLayers {
		slices.SortFunc(kept, func(a, b *layer) int { return cmp.Compare(used[a], used[b]) })
		for _, l := range kept[:len(kept)-maxLayers/2] {
			emptied[l] = true
		}
	}
	return emptied
}

// join gives own each group of neighbouring extents that are its own or short,
// with the zeros between them.
func join(extents []span[*layer], own *layer, short int) []span[*layer] {
	movable := func(e span[*layer]) bool { return e.value == own || e.Count <= short }
	joined := make([]span[*layer], 0, len(extents))
	for len(extents) > 0 {
		n := 1
		for n < len(extents) && movable(extents[n-1]) && movable(extents[n]) &&
			extents[n].First-extents[n-1].End() <= max(short, shortZeros) {
			n++
		}
		group := extents[0]
		if n > 1 {
			group = span[*layer]{dirtylog.Run{First: group.First, Count: extents[n-1].End() - group.First}, own}
		}
		joined = push(joined, group.Run, group.value)
		extents = extents[n:]
	}
	return joined
}
