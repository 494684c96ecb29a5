package dirty

import "github.com/ramify-vmm/ramify/dirtylog"

// growth finds the dirty sets of 1, 2, 4... intervals. It works as a binary
// counter: a level that has had two spans hands their union to the next.
type growth []*level

type level struct {
	// half is the latest span while it waits for its partner, and halfMicros its length.
	half       *dirtylog.Set
	halfMicros int64

	spans, pages int
	micros       int64
}

func (g *growth) add(span *dirtylog.Set, micros int64, newSet func() *dirtylog.Set) {
	for i := 0; ; i++ {
		if i == len(*g) {
			*g = append(*g, &level{half: newSet()})
		}
		l := (*g)[i]
		l.spans, l.pages, l.micros = l.spans+1, l.pages+span.Count(), l.micros+micros
		if l.spans%2 == 1 {
			l.half.Clear()
			l.half.Union(span)
			l.halfMicros = micros
			return
		}
		l.half.Union(span)
		span, micros = l.half, l.halfMicros+micros
	}
}

func (g growth) spans() []Span {
	spans := []Span{}
	for _, l := range g {
		spans = append(spans, Span{Micros: l.micros / int64(l.spans), Count: l.spans, Pages: float64(l.pages) / float64(l.spans)})
	}
	return spans
}
