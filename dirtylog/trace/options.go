package trace

import (
	"errors"
	"fmt"
	"time"
)

// The defaults and limits of [Options].
const (
	DefaultInterval = time.Second
	MinInterval     = 10 * time.Millisecond
	MaxInterval     = time.Hour

	DefaultCompareBytes = 16 << 20
	MaxCompareBytes     = 256 << 20
)

// Options say what to put in a trace.
type Options struct {
	// Interval is the time between samples.
	Interval time.Duration
	// Duration ends the trace, with a last sample. Zero sets no end.
	Duration time.Duration
	// CompareBytes is the room for copies of pages, from which [Changes] are
	// found. With less than a page there are none.
	CompareBytes int64
	// Estimate asks for [Costs] and each sample's [Pause]. To measure the costs,
	// the guest is paused a few times at the start, as briefly as for a live snapshot.
	Estimate bool
}

// Check refuses options that are past their limits.
func (o Options) Check() error {
	switch {
	case o.Interval < MinInterval || o.Interval > MaxInterval:
		return fmt.Errorf("the interval must be from 10ms to 1h, not %s", o.Interval)
	case o.Duration < 0 || o.Duration.Microseconds() > maxMicros:
		return errors.New("the duration must be from nothing to ten years")
	case o.CompareBytes < 0 || o.CompareBytes > MaxCompareBytes:
		return fmt.Errorf("the room for comparing pages must be from 0 to %d MiB", MaxCompareBytes>>20)
	}
	return nil
}
