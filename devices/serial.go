package devices

import (
	"errors"
	"fmt"
	"slices"
	"sync"
)

// Registers of the 16550A. With lcrDivisor set, the first two hold the divisor.
const (
	uartData = iota
	uartIER
	uartIIR // FCR when written
	uartLCR
	uartMCR
	uartLSR
	uartMSR
	uartScratch
)

const (
	ierReceived   = 0x01
	ierEmpty      = 0x02
	ierLineStatus = 0x04
	ierModem      = 0x08
	ierMask       = 0x0f

	iirModem      = 0x00
	iirNone       = 0x01
	iirEmpty      = 0x02
	iirReceived   = 0x04
	iirLineStatus = 0x06
	iirTimeout    = 0x0c
	iirFIFO       = 0xc0

	fcrEnable        = 0x01
	fcrClearReceived = 0x02
	fcrMask          = 0xc1 // the bits that stay: enable and trigger level
	fcrTriggerShift  = 6

	lcrDivisor = 0x80

	mcrDTR  = 0x01
	mcrRTS  = 0x02
	mcrOut1 = 0x04
	mcrOut2 = 0x08
	mcrLoop = 0x10
	mcrMask = 0x1f

	lsrReceived = 0x01
	lsrOverrun  = 0x02
	lsrIdle     = 0x60 // the holding and shift registers are both empty

	msrCTS     = 0x10
	msrDSR     = 0x20
	msrRing    = 0x40
	msrCarrier = 0x80
	msrChanges = 0x0f

	uartFIFOSize = 16
)

// SerialState is the whole state of a [Serial]. The console log is not part of it.
type SerialState struct {
	IER          uint8  `json:"ier"`
	FCR          uint8  `json:"fcr"`
	LCR          uint8  `json:"lcr"`
	MCR          uint8  `json:"mcr"`
	Scratch      uint8  `json:"scratch"`
	DivisorLow   uint8  `json:"divisor_low"`
	DivisorHigh  uint8  `json:"divisor_high"`
	ModemChanges uint8  `json:"modem_changes"` // the low half of the MSR
	Overrun      bool   `json:"overrun"`
	Emptied      bool   `json:"emptied"` // the guest has yet to see the transmitter-empty interrupt
	Received     []byte `json:"received,omitempty"`
}

// Serial is a 16550A with eight byte-wide registers and a level-triggered line.
// It transmits at once, to a [Console], and receives only its own loopback.
// It is a [Device].
type Serial struct {
	console *Console

	mu      sync.Mutex  // taken before the console's lock
	state   SerialState // guarded by mu
	pin     pin         // guarded by mu
	resumed bool        // guarded by mu
}

// NewSerial returns a port set to 115200 baud that writes to console.
func NewSerial(line Line, console *Console) *Serial {
	return &Serial{console: console, state: SerialState{DivisorLow: 1}, pin: pin{line: line}}
}

// Read reads a register into p[0]. Any further bytes read as zero.
func (s *Serial) Read(offset uint64, p []byte) {
	if len(p) == 0 {
		return
	}
	clear(p)
	s.mu.Lock()
	defer s.mu.Unlock()
	p[0] = s.state.read(offset)
	s.pin.set(s.state.interrupt() != iirNone)
}

// Write writes p[0] to a register.
func (s *Serial) Write(offset uint64, p []byte) {
	if len(p) == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if transmit := s.state.write(offset, p[0]); transmit {
		_, _ = s.console.Write(p[:1]) // never fails
	}
	s.pin.set(s.state.interrupt() != iirNone)
}

// Pause has nothing to wait for: the port works only within register accesses.
func (s *Serial) Pause() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.resumed = false
}

// Resume ends a pause.
func (s *Serial) Resume() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.resumed = true
}

// Save returns the port's state.
func (s *Serial) Save() SerialState {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state.clone()
}

// Restore loads a state into a paused port and sets the line to match.
func (s *Serial) Restore(state SerialState) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := state.check()
	if s.resumed {
		err = errNotPaused
	}
	if err != nil {
		return fmt.Errorf("restore the serial port: %w", err)
	}
	s.state = state.clone()
	s.pin.force(s.state.interrupt() != iirNone)
	return nil
}

// Close disconnects the line. The console stays open; it belongs to the caller.
func (s *Serial) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pin.disconnect()
}

func (s *SerialState) clone() SerialState {
	c := *s
	c.Received = append([]byte(nil), s.Received...)
	return c
}

func (s *SerialState) check() error {
	if s.IER&^ierMask|s.FCR&^fcrMask|s.MCR&^mcrMask|s.ModemChanges&^msrChanges != 0 {
		return errors.New("a register has bits that a 16550A lacks")
	}
	if len(s.Received) > s.capacity() {
		return fmt.Errorf("%d bytes were received, but only %d fit", len(s.Received), s.capacity())
	}
	return nil
}

func (s *SerialState) read(offset uint64) (value uint8) {
	divisor := s.LCR&lcrDivisor != 0
	switch {
	case offset == uartData && divisor:
		value = s.DivisorLow
	case offset == uartIER && divisor:
		value = s.DivisorHigh
	case offset == uartData && len(s.Received) > 0:
		value = s.Received[0]
		s.Received = slices.Delete(s.Received, 0, 1)
	case offset == uartIER:
		value = s.IER
	case offset == uartIIR:
		value = s.interrupt()
		if value == iirEmpty {
			s.Emptied = false
		}
		value |= bitsIf(s.FCR&fcrEnable != 0, iirFIFO)
	case offset == uartLCR:
		value = s.LCR
	case offset == uartMCR:
		value = s.MCR
	case offset == uartLSR:
		value = lsrIdle | bitsIf(len(s.Received) > 0, lsrReceived) | bitsIf(s.Overrun, lsrOverrun)
		s.Overrun = false
	case offset == uartMSR:
		value = s.modemInputs() | s.ModemChanges
		s.ModemChanges = 0
	case offset == uartScratch:
		value = s.Scratch
	}
	return value
}

// write reports whether value goes out on the wire.
func (s *SerialState) write(offset uint64, value uint8) (transmit bool) {
	divisor := s.LCR&lcrDivisor != 0
	switch {
	case offset == uartData && divisor:
		s.DivisorLow = value
	case offset == uartIER && divisor:
		s.DivisorHigh = value
	case offset == uartData:
		s.Emptied = true
		if s.MCR&mcrLoop == 0 {
			return true
		}
		s.receive(value)
	case offset == uartIER:
		// Enabling the interrupt on an empty transmitter raises it anew. Linux
		// tests for that, and polls a port that fails the test.
		if value&^s.IER&ierEmpty != 0 {
			s.Emptied = true
		}
		s.IER = value & ierMask
	case offset == uartIIR:
		if value&fcrClearReceived != 0 || (value^s.FCR)&fcrEnable != 0 {
			s.Received = nil
		}
		s.FCR = value & fcrMask
	case offset == uartLCR:
		s.LCR = value
	case offset == uartMCR:
		before := s.modemInputs()
		s.MCR = value & mcrMask
		after := s.modemInputs()
		// The ring indicator reports only its trailing edge.
		s.ModemChanges |= ((before ^ after) &^ (after & msrRing)) >> 4
	case offset == uartScratch:
		s.Scratch = value
	}
	return false
}

func (s *SerialState) receive(value uint8) {
	if len(s.Received) < s.capacity() {
		s.Received = append(s.Received, value)
		return
	}
	s.Overrun = true
	if s.FCR&fcrEnable == 0 {
		s.Received[0] = value // a full FIFO drops the new byte, a lone register the old
	}
}

func (s *SerialState) capacity() int {
	if s.FCR&fcrEnable != 0 {
		return uartFIFOSize
	}
	return 1
}

// modemInputs shows a peer that is always ready or, in loopback, the port's own outputs.
func (s *SerialState) modemInputs() uint8 {
	if s.MCR&mcrLoop == 0 {
		return msrCTS | msrDSR | msrCarrier
	}
	return bitsIf(s.MCR&mcrRTS != 0, msrCTS) | bitsIf(s.MCR&mcrDTR != 0, msrDSR) |
		bitsIf(s.MCR&mcrOut1 != 0, msrRing) | bitsIf(s.MCR&mcrOut2 != 0, msrCarrier)
}

// interrupt identifies the pending interrupt of the highest priority.
func (s *SerialState) interrupt() uint8 {
	switch {
	case s.IER&ierLineStatus != 0 && s.Overrun:
		return iirLineStatus
	case s.IER&ierReceived != 0 && len(s.Received) > 0:
		trigger := [...]int{1, 4, 8, 14}[s.FCR>>fcrTriggerShift]
		if s.FCR&fcrEnable != 0 && len(s.Received) < trigger {
			return iirTimeout // characters take no time here, so neither does their timeout
		}
		return iirReceived
	case s.IER&ierEmpty != 0 && s.Emptied:
		return iirEmpty
	case s.IER&ierModem != 0 && s.ModemChanges != 0:
		return iirModem
	}
	return iirNone
}

func bitsIf(condition bool, bits uint8) uint8 {
	if condition {
		return bits
	}
	return 0
}
