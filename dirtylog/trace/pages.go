package trace

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/ramify-vmm/ramify/dirtylog"
)

// Pages is a set of pages as ascending runs, which do not touch. In JSON each
// run is [first,count].
type Pages []dirtylog.Run

// PagesOf returns the pages of a set.
func PagesOf(set *dirtylog.Set) Pages { return slices.Collect(set.Runs()) }

// Count returns the number of pages.
func (p Pages) Count() (n int) {
	for _, r := range p {
		n += r.Count
	}
	return n
}

// AddTo adds the pages to a set.
func (p Pages) AddTo(set *dirtylog.Set) {
	for _, r := range p {
		set.Add(r)
	}
}

// MarshalJSON implements [json.Marshaler].
func (p Pages) MarshalJSON() ([]byte, error) {
	text := []byte{'['}
	for i, r := range p {
		if i > 0 {
			text = append(text, ',')
		}
		text = strconv.AppendInt(append(text, '['), int64(r.First), 10)
		text = append(strconv.AppendInt(append(text, ','), int64(r.Count), 10), ']')
	}
	return append(text, ']'), nil
}

// UnmarshalJSON implements [json.Unmarshaler]. Package json would take a list of
// any length for a pair, and needs several times as long.
func (p *Pages) UnmarshalJSON(text []byte) error {
	errRuns := errors.New("pages must be a list of [first,count]")
	list, ok := inBrackets(text)
	if !ok {
		return errRuns
	}
	*p = nil
	for run := range bytes.SplitAfterSeq(list, []byte("]")) {
		if len(run) == 0 {
			break
		}
		pair, ok := inBrackets(bytes.TrimPrefix(bytes.TrimSpace(run), []byte(",")))
		left, right, _ := bytes.Cut(pair, []byte(","))
		first, errFirst := strconv.Atoi(string(bytes.TrimSpace(left)))
		count, errCount := strconv.Atoi(string(bytes.TrimSpace(right)))
		if !ok || errFirst != nil || errCount != nil {
			return errRuns
		}
		*p = append(*p, dirtylog.Run{First: first, Count: count})
	}
	return nil
}

func inBrackets(text []byte) (inside []byte, ok bool) {
	text, opens := bytes.CutPrefix(bytes.TrimSpace(text), []byte("["))
	text, closes := bytes.CutSuffix(text, []byte("]"))
	return bytes.TrimSpace(text), opens && closes
}

// UnmarshalJSON implements [json.Unmarshaler]. It stops at the limit, since a
// round takes far more room in memory than the least that it takes in a file.
func (r *Rounds) UnmarshalJSON(text []byte) error {
	var rounds [maxRounds + 1]*Round
	if err := json.Unmarshal(text, &rounds); err != nil {
		return err
	}
	if rounds[maxRounds] != nil {
		return fmt.Errorf("a snapshot has more than %d rounds", maxRounds)
	}
	*r = nil
	for _, round := range rounds[:slices.Index(rounds[:], nil)] {
		*r = append(*r, *round)
	}
	return nil
}
