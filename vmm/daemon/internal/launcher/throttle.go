package launcher

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

const throttlePeriod = 16 * time.Millisecond

// Throttled calls do while the guest gets only a half, a quarter and so on of its time, by level.
// It returns for how long the guest was stopped, by which its wall clock is then behind.
func (i *Instance) Throttled(ctx context.Context, level int, do func() error) (stalled time.Duration, _ error) {
	if level == 0 {
		return 0, do()
	}
	working, finish := context.WithCancel(ctx)
	defer finish()
	result := make(chan error, 1)
	go func() {
		defer finish()
		result <- do()
	}()
	running := throttlePeriod >> level
	for working.Err() == nil {
		bounded, cancel := i.l.WithGuestTimeout(ctx)
		err := i.Snapshots.Stall(bounded, throttlePeriod-running)
		if cancel(); err != nil {
			return stalled, errors.Join(<-result, fmt.Errorf("slow the guest down: %w", err))
		}
		stalled += throttlePeriod - running
		syncutil.Sleep(working, running)
	}
	return stalled, <-result
}
