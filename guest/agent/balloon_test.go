package agent

import (
	"slices"
	"testing"
	"time"
)

func TestBalloonIsAwaitedOnlyWhileCommandsRun(t *testing.T) {
	b := newBalloon()
	var waits []time.Duration
	b.used <- struct{}{}
	b.await(func() bool { return len(waits) == 8 }, func() bool {
		if len(waits) != 2 {
			return true
		}
		b.used <- struct{}{} // the first command has ended, and a second comes later
		return false
	}, func(d time.Duration) { waits = append(waits, d/time.Second) })
	if want := []time.Duration{1, 2, 1, 2, 4, 8, 16, 16}; !slices.Equal(waits, want) {
		t.Errorf("it waited %d seconds, want %d", waits, want)
	}
}
