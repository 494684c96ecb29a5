package devices

import (
	"errors"
	"sync/atomic"
	"testing"
)

// A lateDisk fails each read until its data has arrived.
type lateDisk struct {
	*fakeDisk
	arrived atomic.Bool
}

func (d *lateDisk) ReadCached([][]byte, int64) bool { return false }

func (d *lateDisk) ReadAt(p []byte, offset int64) (int, error) {
	if !d.arrived.Load() {
		return 0, errors.New("not yet")
	}
	return d.fakeDisk.ReadAt(p, offset)
}

func TestARequestThatIsRetriedWaitsWithoutHoldingUpAPause(t *testing.T) {
	d, disk, again := newDriver(t), &lateDisk{fakeDisk: &fakeDisk{data: noise(1, page)}}, make(chan struct{})
	b := plugBlock(d, disk).RetryWith(func(error) func() { return func() { <-again } })
	d.initialize(16)
	b.Resume()
	r := d.rings[0]
	data := r.room(sectorSize)
	status := r.startRequest(blockRead, data)
	again <- struct{}{}
	await(t, "Pause", background(func() bool { b.Pause(); return true }))
	equal(t, "requests completed before the data", r.completed(), 0)
	disk.arrived.Store(true)
	close(again)
	b.Resume()
	r.next()
	equal(t, "status", r.contents(status)[0], blockOK)
	sameBytes(t, "data", r.contents(data), disk.data[:sectorSize])
}
