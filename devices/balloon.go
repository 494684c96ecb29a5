package devices

import (
	"runtime"

	"github.com/ramify-vmm/ramify/dirtylog"
)

// The memory balloon (virtio 5.5).
const (
	balloonDeviceID = 5

	balloonFeaturePoison    = 1 << 4
	balloonFeatureReporting = 1 << 5

	// Drivers number only the queues whose features they were offered.
	inflateQueue   = 0
	deflateQueue   = 1
	reportingQueue = 2
	balloonQueues  = 3

	balloonPoisonOffset = 12 // in the configuration space
)

// BalloonState is the state of a [Balloon].
type BalloonState struct {
	Virtio VirtioState `json:"virtio"`
	// Poison is the word with which the guest fills its free pages.
	Poison uint32 `json:"poison,omitempty"`
}

// Balloon is a virtio balloon that gives the host back the pages that the guest
// reports as free. It never asks the guest to give up memory that it is using.
// It is a [Device].
type Balloon struct {
	transport
	poison uint32 // guarded by mu
}

// NewBalloon returns a paused balloon.
func NewBalloon(mem *dirtylog.Memory, line Line) *Balloon {
	b := &Balloon{}
	b.start(mem, line, model{
		name:      "balloon",
		id:        balloonDeviceID,
		features:  balloonFeaturePoison | balloonFeatureReporting,
		queues:    balloonQueues,
		serve:     b.serveQueues,
		config:    func() []byte { return le.AppendUint32(make([]byte, balloonPoisonOffset), b.poison) },
		configure: b.setPoison,
	})
	return b
}

// Save returns the state of the paused device.
func (b *Balloon) Save() BalloonState {
	b.mu.Lock()
	defer b.mu.Unlock()
	return BalloonState{Virtio: b.save(), Poison: b.poison}
}

// Restore loads a state into the paused device and sets the line to match.
func (b *Balloon) Restore(state BalloonState) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.restore(state.Virtio); err != nil {
		return err
	}
	b.poison = state.Poison
	b.mirrorAll()
	return nil
}

func (b *Balloon) setPoison(offset uint64, value uint32) {
	if offset == balloonPoisonOffset {
		b.poison = value
	}
}

func (b *Balloon) serveQueues() error {
	// A device need not act on pages that a driver puts in the balloon unasked.
	for _, i := range [...]int{inflateQueue, deflateQueue} {
		if err := b.drain(&b.queue[i], always, func(*chain) (int, error) { return 0, nil }); err != nil {
			return err
		}
	}
	return b.drain(&b.queue[reportingQueue], always, b.release)
}

func (b *Balloon) release(c *chain) (written int, err error) {
	// Such a guest checks its free pages, and zeros would fail that (virtio 5.5.6.7.2).
	if b.regs.Features&balloonFeaturePoison != 0 && b.poison != 0 {
		return 0, nil
	}
	for _, part := range c.writable.Parts {
		_ = c.writable.Memory.Release(part.Addr, part.Size) // the range was checked, and a page may stay as it is
		// A pause need not wait for the rest: the report stays in the queue, and
		// releasing its pages a second time changes nothing.
		if err := b.unlocked(&b.queue[reportingQueue], runtime.Gosched); err != nil {
			return 0, err
		}
		if !b.running() {
			return 0, errWithdrawn
		}
	}
	return 0, nil
}
