package devices

import (
	"os"
	"sync/atomic"
)

// The registers in a virtio device's window by which its driver announces requests, and acknowledges an interrupt.
// A device whose line is edge-triggered works without the latter.
const (
	NotifyOffset      = regQueueNotify
	AcknowledgeOffset = regInterruptAck
)

// A wakeup tells a device's worker that there may be work. Those that come while it works count as one.
type wakeup struct {
	channel chan struct{}
	eventFD atomic.Pointer[os.File] // takes the channel's place, once it is set
}

var eventIncrement = [8]byte{1}

func (w *wakeup) send() {
	if f := w.eventFD.Load(); f != nil {
		_, _ = f.Write(eventIncrement[:]) // fails only once the worker has ended
		return
	}
	w.sendOnChannel()
}

func (w *wakeup) sendOnChannel() {
	select {
	case w.channel <- struct{}{}:
	default:
	}
}

func (w *wakeup) wait() {
	if f := w.eventFD.Load(); f != nil {
		var count [8]byte
		_, _ = f.Read(count[:]) // only the worker closes it
		return
	}
	<-w.channel
}

func (w *wakeup) close() {
	if f := w.eventFD.Load(); f != nil {
		_ = f.Close() // an eventfd has nothing to lose
	}
}

// UseEventFD takes over a blocking eventfd that is signalled in place of each write to [NotifyOffset]. From then on the
// device's worker keeps a thread, which the kernel wakes with no help from the Go scheduler. Call it once at most.
func (t *transport) UseEventFD(f *os.File) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		_ = f.Close() // likewise
		return
	}
	t.wakeup.eventFD.Store(f)
	t.wakeup.sendOnChannel()
}
