package devices

import (
	"fmt"
	"math/bits"

	"github.com/ramify-vmm/ramify/dirtylog"
)

// The layout of a split virtqueue (virtio 2.7). Each ring is a word of flags,
// an index, the entries, and a last word for the other side's event index.
const (
	// maxQueueSize lets one chain hold a MiB in single pages, and its headers.
	maxQueueSize = 512

	ringIndex      = 2
	ringEntries    = 4
	ringEventSize  = 2
	availableEntry = 2
	usedEntry      = 8

	availableNoInterrupt = 1
)

// QueueState is the state of one virtqueue.
type QueueState struct {
	Ready       bool   `json:"ready"`
	Size        uint32 `json:"size"`
	Descriptors uint64 `json:"descriptors"`
	Available   uint64 `json:"available"`
	Used        uint64 `json:"used"`
	// Next indexes both rings. Chains complete in order and count as taken only
	// then, so no state can hold a chain that is taken but not yet used.
	Next uint16 `json:"next"`
}

func (q *QueueState) usedEvent() uint64 {
	return q.Available + ringEntries + availableEntry*uint64(q.Size)
}

func (q *QueueState) availableEvent() uint64 {
	return q.Used + ringEntries + usedEntry*uint64(q.Size)
}

func (q *QueueState) slot() uint64 { return uint64(q.Next) % uint64(q.Size) }

func (q *QueueState) check(mem *dirtylog.Memory) error {
	if q.Size > maxQueueSize || bits.OnesCount32(q.Size) != 1 {
		return fmt.Errorf("size %d is not a power of two up to %d", q.Size, maxQueueSize)
	}
	for _, part := range []struct {
		name              string
		gpa, size, stride uint64
	}{
		{"descriptor table", q.Descriptors, descriptorSize * uint64(q.Size), 16},
		{"available ring", q.Available, q.usedEvent() + ringEventSize - q.Available, 2},
		{"used ring", q.Used, q.availableEvent() + ringEventSize - q.Used, 4},
	} {
		if part.gpa%part.stride != 0 {
			return fmt.Errorf("the %s at %#x is not aligned to %d bytes", part.name, part.gpa, part.stride)
		}
		if err := checkRange(mem, part.gpa, part.size); err != nil {
			return fmt.Errorf("the %s: %w", part.name, err)
		}
	}
	return nil
}

func checkRange(mem *dirtylog.Memory, gpa, size uint64) error {
	return mem.Peek(gpa, size, func([]byte) error { return nil })
}

// queue is the device's end of a split virtqueue. Its transport's lock guards it.
type queue struct {
	QueueState
	mem       *dirtylog.Memory
	epoch     uint64 // counts the times that the rings were replaced
	announced uint16 // Next when an interrupt was last considered
	throttle  *throttle
	chain     chain // reused for every request
}

func (q *queue) load(state QueueState) {
	q.QueueState, q.announced = state, state.Next
	q.epoch++
}

// front returns the oldest available chain, which is valid until the next call.
// If there is none it returns nil, having asked the driver to notify of the next.
func (q *queue) front(features uint64) (*chain, error) {
	waiting, err := q.waiting()
	if err == nil && waiting == 0 && features&featureEventIndex != 0 {
		// The driver publishes its index and then reads our event; we publish the
		// event and then read its index again. With a full fence between the two
		// steps on each side, at least one of us sees the other.
		if err = q.requestNotification(); err == nil {
			waiting, err = q.waiting()
		}
	}
	if err != nil || waiting == 0 {
		return nil, err
	}
	head, err := q.mem.Load16(q.Available + ringEntries + availableEntry*q.slot())
	if err != nil {
		return nil, err
	}
	if err := q.chain.parse(q, head, features&featureIndirect != 0); err != nil {
		return nil, fmt.Errorf("chain %d: %w", head, err)
	}
	return &q.chain, nil
}

// waiting counts the available chains. The atomic load orders the reads of them after it.
func (q *queue) waiting() (uint16, error) {
	index, err := q.mem.Load16(q.Available + ringIndex)
	if err != nil {
		return 0, err
	}
	n := index - q.Next
	if uint32(n) > q.Size {
		return 0, fmt.Errorf("%d chains are available in a ring of %d", n, q.Size)
	}
	return n, nil
}

// requestNotification leaves an event index that is already right alone, so
// that polling an idle queue adds no page to the next snapshot.
func (q *queue) requestNotification() error {
	event, err := q.mem.Load16(q.availableEvent())
	if err != nil || event == q.Next {
		return err
	}
	return q.mem.Store16(q.availableEvent(), q.Next)
}

// complete returns the front chain to the driver.
func (q *queue) complete(c *chain, written int) error {
	if err := q.record(c, written); err != nil {
		return err
	}
	return q.publish()
}

// record enters the front chain in the used ring, where the driver does not see it yet.
func (q *queue) record(c *chain, written int) error {
	var entry [usedEntry]byte
	le.PutUint32(entry[:], uint32(c.head))
	le.PutUint32(entry[4:], uint32(written))
	if err := q.mem.Write(q.Used+ringEntries+usedEntry*q.slot(), entry[:]); err != nil {
		return err
	}
	q.Next++
	return nil
}

// publish is a fence: a driver that sees the index sees the entries and the data.
func (q *queue) publish() error { return q.mem.Store16(q.Used+ringIndex, q.Next) }

// interruptDue reports whether the driver wants to hear of the chains completed
// since the last call (virtio 2.7.7). The fence in publish keeps these loads
// behind the store of the used index.
func (q *queue) interruptDue(features uint64) (bool, error) {
	completed := q.Next - q.announced
	if completed == 0 {
		return false, nil
	}
	q.announced = q.Next
	if features&featureEventIndex == 0 {
		flags, err := q.mem.Load16(q.Available)
		return flags&availableNoInterrupt == 0, err
	}
	event, err := q.mem.Load16(q.usedEvent())
	return q.Next-event-1 < completed, err
}
