package devices

import "errors"

// Flushing the block device (virtio 5.2.6.2).
const (
	blockFeatureFlush = 1 << 9
	blockFlush        = 4
)

// errPending leaves a request in its queue until the device is woken.
var errPending = errors.New("the request is waiting")

// A flush is the wait of one request for the disk. That request stays at the front of its
// queue, so a pause need not wait for it, and a snapshot's child simply serves it again.
type flush struct {
	// epoch and request say which request it is for.
	epoch   uint64
	request uint16
	done    bool
	err     error
}

// flushing reports whether the device must wait before it looks at its queue. That holds
// after a reset too, so a driver cannot pile flushes up.
func (b *Block) flushing() bool { return b.flush != nil && !b.flush.done }

// startWait returns errPending unless wait is nil. If wait returns that too, the request is served again.
func (b *Block) startWait(wait func() error) error {
	if wait == nil {
		return nil
	}
	f := &flush{epoch: b.queue[0].epoch, request: b.queue[0].Next}
	b.flush = f
	go func() {
		err := wait()
		b.mu.Lock()
		defer b.mu.Unlock()
		f.done, f.err = true, err
		b.wake()
	}()
	return errPending
}

// finishFlush returns the status of the front request, if that has waited for a flush.
func (b *Block) finishFlush() (status uint8, waited bool) {
	f, q := b.flush, &b.queue[0]
	if b.flush = nil; f == nil || f.epoch != q.epoch || f.request != q.Next || errors.Is(f.err, errPending) {
		return blockOK, false
	}
	if f.err != nil {
		return blockIOError, true
	}
	return blockOK, true
}

// needsFlush reports whether a request that has succeeded must be durable before it completes.
// A driver that has not accepted flushes takes each completed write to be so.
func (b *Block) needsFlush(kind uint32) bool {
	return kind == blockFlush || b.regs.Features&blockFeatureFlush == 0 && (kind == blockWrite || kind == blockWriteZeroes)
}
