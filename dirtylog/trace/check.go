package trace

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/ramify-vmm/ramify/dirtylog"
)

// The limits of a trace.
const (
	maxLine    = 64 << 20
	maxPages   = 64 << 30 / dirtylog.PageSize
	maxWriters = 64
	maxRounds  = 64
	maxText    = 1024
	maxMicros  = 10 * 366 * 24 * 3600 * 1_000_000
)

// A checker holds each record to the limits, and to the records before it.
type checker struct {
	pages   int // of memory; zero until the start
	at      int64
	writers map[string]bool
	ended   bool
}

func (c *checker) check(r Record) error {
	kinds := 0
	for _, is := range []bool{r.Start != nil, r.Sample != nil, r.Snapshot != nil, r.End != nil} {
		if is {
			kinds++
		}
	}
	switch {
	case kinds != 1:
		return errors.New("a record must be one of start, sample, snapshot and end")
	case c.ended:
		return errors.New("a record follows the end")
	case (c.pages == 0) != (r.Start != nil):
		return errors.New("the first record, and no other, must be the start")
	case r.Start != nil:
		return c.start(r.Start)
	case r.Sample != nil:
		return c.sample(r.Sample)
	case r.Snapshot != nil:
		return c.snapshot(r.Snapshot)
	}
	c.ended = true
	return short(r.End.Reason)
}

func (c *checker) start(s *Start) error {
	c.pages, c.writers = s.MemoryPages, map[string]bool{}
	costs := cmp.Or(s.Costs, &Costs{})
	return cmp.Or(
		short(s.VM, s.ID, s.Guest, s.Host, s.Tracker),
		within("memory_pages", 1, maxPages, s.MemoryPages),
		within("interval_us", MinInterval.Microseconds(), MaxInterval.Microseconds(), s.IntervalMicros),
		times(costs.StopNanos, costs.CopyNanos, costs.SyncNanos, costs.WriteNanos, costs.SeekNanos, costs.ScanNanos),
	)
}

func (c *checker) sample(s *Sample) error {
	for writer, pages := range s.Written {
		if c.writers[writer] = true; len(c.writers) > maxWriters {
			return fmt.Errorf("there are more than %d writers", maxWriters)
		}
		if err := cmp.Or(short(writer), c.inMemory(pages)); err != nil {
			return err
		}
	}
	previous := c.at
	c.at = s.AtMicros
	changes, pause := cmp.Or(s.Changes, &Changes{OneIn: 1}), cmp.Or(s.Pause, &Pause{})
	return cmp.Or(
		within("at_us", previous+1, maxMicros, s.AtMicros),
		within("a count of pages", 0, c.pages, append(changes.Pages[:], s.SinceSnapshot, changes.Compared())...),
		within("one_in", 1, 1<<32, changes.OneIn),
		within("bytes", 0, int64(changes.Changed())*dirtylog.PageSize, changes.Bytes),
		within("missed_snapshots", 0, 1<<32, s.MissedSnapshots),
		times(pause.LiveMicros, pause.DiffMicros, pause.FullMicros),
	)
}

func (c *checker) snapshot(s *Snapshot) error {
	for _, round := range s.Rounds {
		if err := cmp.Or(times(round.Micros), c.inMemory(round.Copied)); err != nil {
			return err
		}
	}
	return cmp.Or(
		short(s.Mode),
		within("the count of rounds", 1, maxRounds, len(s.Rounds)),
		times(s.AtMicros, s.PauseMicros, s.ThrottledMicros, s.TotalMicros),
	)
}

func (c *checker) inMemory(pages Pages) error {
	least := 0
	for _, r := range pages {
		if r.First < least || r.Count < 1 || r.Count > c.pages-r.First {
			return fmt.Errorf("the run [%d,%d] is empty, out of order or outside memory", r.First, r.Count)
		}
		least = r.End() + 1
	}
	return nil
}

func within[T int | int64](what string, least, most T, values ...T) error {
	for _, v := range values {
		if v < least || v > most {
			return fmt.Errorf("%s is %d, and must be from %d to %d", what, v, least, most)
		}
	}
	return nil
}

func times(values ...int64) error { return within("a time", 0, maxMicros, values...) }

func short(texts ...string) error {
	for _, text := range texts {
		if len(text) > maxText {
			return fmt.Errorf("a text is longer than %d bytes", maxText)
		}
	}
	return nil
}
