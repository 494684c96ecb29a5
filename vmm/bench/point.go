package bench

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A point is one cell of a sweep: the values of its parameters.
type point []parameter

type parameter struct {
	name  string
	value any // a float64 or a string
}

// at makes a point of names and values, which alternate.
func at(pairs ...any) point { return point(nil).with(pairs...) }

func (p point) with(pairs ...any) point {
	p = slices.Clone(p)
	for pair := range slices.Chunk(pairs, 2) {
		var value any = fmt.Sprint(pair[1])
		switch v := pair[1].(type) {
		case int:
			value = float64(v)
		case int64:
			value = float64(v)
		case float64:
			value = v
		}
		p = append(p, parameter{fmt.Sprint(pair[0]), value})
	}
	return p
}

func (p point) String() string {
	var parts []string
	for _, q := range p {
		parts = append(parts, q.name+"="+cell(q.value))
	}
	return strings.Join(parts, " ")
}

// in reports whether a series' parameters include all of p's.
func (p point) in(parameters map[string]any) bool {
	return !slices.ContainsFunc(p, func(q parameter) bool { return parameters[q.name] != q.value })
}

// cell writes a parameter's value, or nothing if there is none.
func cell(value any) string {
	if f, ok := value.(float64); ok {
		return strconv.FormatFloat(f, 'f', -1, 64)
	}
	text, _ := value.(string)
	return text
}
