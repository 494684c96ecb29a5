package devices

import (
	"fmt"
	"math"
)

// The registers of virtio-mmio, version 2 (virtio 4.2.2).
const (
	regMagic               = 0x000
	regVersion             = 0x004
	regDeviceID            = 0x008
	regVendorID            = 0x00c
	regDeviceFeatures      = 0x010
	regDeviceFeatureSelect = 0x014
	regDriverFeatures      = 0x020
	regDriverFeatureSelect = 0x024
	regQueueSelect         = 0x030
	regQueueSizeMax        = 0x034
	regQueueSize           = 0x038
	regQueueReady          = 0x044
	regQueueNotify         = 0x050
	regInterruptStatus     = 0x060
	regInterruptAck        = 0x064
	regStatus              = 0x070
	regDescriptorsLow      = 0x080
	regDescriptorsHigh     = 0x084
	regAvailableLow        = 0x090
	regAvailableHigh       = 0x094
	regUsedLow             = 0x0a0
	regUsedHigh            = 0x0a4
	regSharedLengthLow     = 0x0b0
	regSharedLengthHigh    = 0x0b4
	regConfig              = 0x100
)

const (
	mmioMagic   = 0x74726976 // "virt"
	mmioVersion = 2
	mmioVendor  = 0x59464d52 // "RMFY"
	mmioWidth   = 4
)

// Read reads a register or the configuration space. Anything else reads as zero.
func (t *transport) Read(offset uint64, p []byte) {
	clear(p)
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case offset < regConfig && len(p) == mmioWidth:
		le.PutUint32(p, t.readRegister(offset))
	case offset >= regConfig && t.config != nil:
		if config := t.config(); offset-regConfig < uint64(len(config)) {
			copy(p, config[offset-regConfig:])
		}
	}
}

// Write writes a register or a word of the configuration space. Anything else is ignored.
func (t *transport) Write(offset uint64, p []byte) {
	if len(p) != mmioWidth {
		return
	}
	if offset == regQueueNotify {
		t.wake() // without the lock, so that a vCPU does not wait for the current batch
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if offset < regConfig {
		t.writeRegister(offset, le.Uint32(p))
	} else if t.configure != nil {
		t.configure(offset-regConfig, le.Uint32(p))
	}
	if offset != regInterruptAck {
		t.mirrorAll()
	}
	t.interrupt(offset == regQueueReady) // which may have been a fault
}

// Mirror has the device keep what each read of its window would return in page, until it is closed.
func (t *transport) Mirror(page []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.closed {
		t.mirror = page
		t.mirrorAll()
	}
}

func (t *transport) mirrorAll() {
	if t.mirror == nil {
		return
	}
	for offset := uint64(0); offset < regConfig; offset += mmioWidth {
		le.PutUint32(t.mirror[offset:], t.readRegister(offset))
	}
	if t.config != nil {
		copy(t.mirror[regConfig:], t.config())
	}
}

func (t *transport) readRegister(offset uint64) uint32 {
	switch offset {
	case regMagic:
		return mmioMagic
	case regVersion:
		return mmioVersion
	case regDeviceID:
		return t.id
	case regVendorID:
		return mmioVendor
	case regDeviceFeatures:
		if half := t.regs.DeviceFeatureSelect; half < 2 {
			return uint32(t.features >> (32 * half))
		}
	case regQueueSizeMax:
		if t.selected() != nil {
			return t.queueSize
		}
	case regQueueReady:
		if q := t.selected(); q != nil && q.Ready {
			return 1
		}
	case regInterruptStatus:
		return t.regs.InterruptStatus
	case regStatus:
		return uint32(t.regs.Status)
	case regSharedLengthLow, regSharedLengthHigh:
		return math.MaxUint32 // there is no shared memory region
	}
	return 0
}

func (t *transport) writeRegister(offset uint64, value uint32) {
	switch offset {
	case regDeviceFeatureSelect:
		t.regs.DeviceFeatureSelect = value
	case regDriverFeatureSelect:
		t.regs.DriverFeatureSelect = value
	case regDriverFeatures:
		if half := t.regs.DriverFeatureSelect; half < 2 && t.regs.Status&statusFeaturesOK == 0 {
			setHalf(&t.regs.Features, half == 1, value)
		}
	case regQueueSelect:
		t.regs.QueueSelect = value
	case regQueueReady:
		t.setQueueReady(value != 0)
	case regInterruptAck:
		t.regs.InterruptStatus &^= value
	case regStatus:
		t.setStatus(value)
	default:
		// A ready queue's layout has been checked, and so must not change.
		if q := t.selected(); q != nil && !q.Ready {
			q.writeLayout(offset, value)
		}
	}
}

func (q *QueueState) writeLayout(offset uint64, value uint32) {
	switch offset {
	case regQueueSize:
		q.Size = value
	case regDescriptorsLow, regDescriptorsHigh:
		setHalf(&q.Descriptors, offset == regDescriptorsHigh, value)
	case regAvailableLow, regAvailableHigh:
		setHalf(&q.Available, offset == regAvailableHigh, value)
	case regUsedLow, regUsedHigh:
		setHalf(&q.Used, offset == regUsedHigh, value)
	}
}

func (t *transport) selected() *queue {
	if int(t.regs.QueueSelect) >= len(t.queue) {
		return nil
	}
	return &t.queue[t.regs.QueueSelect]
}

func (t *transport) setQueueReady(ready bool) {
	q := t.selected()
	if q == nil || q.Ready == ready {
		return
	}
	state := q.QueueState
	state.Ready, state.Next = ready, 0
	if ready {
		if err := state.check(q.mem); err != nil {
			t.fail(fmt.Errorf("queue %d: %w", t.regs.QueueSelect, err))
			return
		}
	}
	q.load(state)
}

// setStatus only ever adds bits; a reset alone takes them away (virtio 2.1.1).
func (t *transport) setStatus(value uint32) {
	if value == 0 {
		t.reset()
		return
	}
	bits := uint8(value) &^ statusNeedsReset
	if !t.acceptable(t.regs.Features) {
		bits &^= statusFeaturesOK
	}
	t.regs.Status |= bits
	t.wake() // a driver may have filled its queues before it said that it is ready
}

func setHalf(word *uint64, high bool, value uint32) {
	if high {
		*word = *word&math.MaxUint32 | uint64(value)<<32
	} else {
		*word = *word&^math.MaxUint32 | uint64(value)
	}
}
