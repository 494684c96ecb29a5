package capped

import (
	"fmt"
	"runtime"
	"runtime/metrics"
	"testing"
	"time"
)

const (
	guardBytes = 1 << 30
	// guardTime is by the clock, and allows for a loaded emulated host.
	guardTime = 5 * time.Minute
)

// Guard ends the process if the heap grows by more than 1 GiB during the test, or if that
// takes more than five minutes. It is looser than [Run], but counts no guest's memory and
// passes nothing on to other processes, so it suits any test.
func Guard(t *testing.T) { guard(t, guardBytes, guardTime) }

func guard(t *testing.T, bytes uint64, limit time.Duration) {
	// A test that runs away would take no notice of t.Error.
	watchdog := time.AfterFunc(limit, func() { panic(fmt.Sprintf("%s takes more than %s", t.Name(), limit)) })
	t.Cleanup(func() { watchdog.Stop() })
	most := liveHeap() + bytes
	afterEachCollection(t.Context().Done(), func() {
		if liveHeap() > most {
			panic(fmt.Sprintf("%s holds more than %d MiB", t.Name(), bytes>>20))
		}
	})
}

func liveHeap() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// afterEachCollection leaves a piece of garbage whose removal calls do, and leaves the next.
func afterEachCollection(until <-chan struct{}, do func()) {
	runtime.AddCleanup(new(*byte), func(struct{}) {
		select {
		case <-until:
		default:
			do()
			afterEachCollection(until, do)
		}
	}, struct{}{})
}
