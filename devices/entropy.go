package devices

import (
	"crypto/rand"

	"github.com/ramify-vmm/ramify/dirtylog"
)

const (
	entropyDeviceID = 4
	// A device may fill less than it is offered (virtio 5.4.6.2), which bounds a request.
	maxEntropyRequest = 4096
)

// EntropyState is the state of an [Entropy].
type EntropyState struct {
	Virtio VirtioState `json:"virtio"`
}

// Entropy is a virtio entropy source. It draws from the host for every request
// and keeps no pool, so copies of a machine get different bytes. It is a [Device].
type Entropy struct {
	transport
}

// NewEntropy returns a paused entropy device.
func NewEntropy(mem *dirtylog.Memory, line Line) *Entropy {
	e := &Entropy{}
	e.start(mem, line, model{
		name:   "entropy",
		id:     entropyDeviceID,
		queues: 1,
		serve:  func() error { return e.drain(&e.queue[0], always, fillRandom) },
	})
	return e
}

// Save returns the state of the paused device.
func (e *Entropy) Save() EntropyState {
	e.mu.Lock()
	defer e.mu.Unlock()
	return EntropyState{Virtio: e.save()}
}

// Restore loads a state into the paused device and sets the line to match.
func (e *Entropy) Restore(state EntropyState) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.restore(state.Virtio)
}

func fillRandom(c *chain) (int, error) {
	random := make([]byte, min(c.writable.size, maxEntropyRequest))
	_, _ = rand.Read(random) // documented never to fail
	return len(random), c.writable.writeAt(random, 0)
}
