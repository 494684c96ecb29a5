package devices

import "testing"

type port struct {
	*Serial
	t    testing.TB
	wire *wire
}

func newPort(t testing.TB) port {
	w := newWire()
	return port{NewSerial(w.set, NewConsole(64)), t, w}
}

func (p port) out(offset uint64, values ...byte) {
	for _, value := range values {
		p.Write(offset, []byte{value})
	}
}

func (p port) in(offset uint64) byte {
	var value [1]byte
	p.Read(offset, value[:])
	return value[0]
}

func (p port) want(offset uint64, value byte) {
	p.t.Helper()
	if got := p.in(offset); got != value {
		p.t.Fatalf("register %d reads %#02x, want %#02x", offset, got, value)
	}
}

func (p port) wantLine(level bool) {
	p.t.Helper()
	equal(p.t, "line", p.wire.level.Load(), level)
}

func TestSerialPassesTheProbesOfLinux(t *testing.T) {
	p := newPort(t)
	p.out(uartIER, 0)
	p.want(uartIER, 0)
	p.out(uartIER, 0xff) // bit 6 sticks only on an XScale
	p.want(uartIER, 0x0f)
	p.out(uartIER, 0)

	p.out(uartMCR, 0x1a)
	equal(t, "modem inputs in loopback", p.in(uartMSR)&0xf0, 0x90)
	p.out(uartMCR, 0)
	equal(t, "modem inputs", p.in(uartMSR)&0xf0, 0xb0)

	p.want(uartIIR, 0x01)
	p.out(uartLCR, 0xbf)
	p.out(uartIIR, 0x21) // bit 5 sticks only on a 16750
	p.want(uartIIR, 0xc1)
	p.out(uartData, 12)
	p.out(uartIER, 3)
	p.want(uartData, 12)
	p.want(uartIER, 3)
	p.out(uartLCR, 0x03)
	p.want(uartIER, 0)

	p.out(uartScratch, 0xa5)
	p.want(uartScratch, 0xa5)
	p.want(uartLSR, 0x60)
	equal(t, "console", string(p.console.Bytes()), "")
}

func TestSerialTransmitterInterrupt(t *testing.T) {
	p := newPort(t)
	p.out(uartData, 'a')
	equal(t, "calls of the line while polled", p.wire.calls.Load(), 0)
	for range 2 {
		p.out(uartIER, 0, ierEmpty)
		p.wantLine(true)
		p.want(uartIIR, 0x02)
		p.wantLine(false)
		p.want(uartIIR, 0x01)
	}
	p.out(uartData, 'b', 'c')
	p.wantLine(true)
	p.out(uartIER, 0)
	p.wantLine(false)
	equal(t, "console", string(p.console.Bytes()), "abc")

	p.Close()
	p.out(uartIER, ierEmpty)
	p.wantLine(false)
}

func TestSerialLoopbackAndInterruptPriorities(t *testing.T) {
	p := newPort(t)
	p.out(uartIIR, 0xc1)
	p.out(uartMCR, mcrLoop)
	p.out(uartIER, 0x0f)
	p.out(uartData, []byte("0123456789abcdefX")...)
	p.want(uartIIR, 0xc6)
	p.want(uartLSR, 0x63)
	p.want(uartIIR, 0xc4)
	for _, c := range []byte("012") {
		p.want(uartData, c)
	}
	p.want(uartIIR, 0xcc)
	p.out(uartIIR, 0xc3)
	p.want(uartLSR, 0x60)
	p.want(uartIIR, 0xc2)
	p.want(uartIIR, 0xc0)
	p.want(uartMSR, 0x0b)
	p.wantLine(false)

	p.out(uartIIR, 0)
	p.out(uartData, 'a', 'b')
	p.want(uartLSR, 0x63)
	p.want(uartData, 'b')
	equal(t, "console", string(p.console.Bytes()), "")
}

func TestSerialRestoresItsWholeState(t *testing.T) {
	p, copied := newPort(t), newPort(t)
	p.out(uartIIR, 0x41)
	p.out(uartMCR, 0x13)
	p.out(uartIER, 0x0f)
	p.out(uartData, noise(1, 17)...)
	p.out(uartScratch, 7)
	p.out(uartLCR, 0x83)
	p.out(uartData, 3)
	p.out(uartIER, 4)
	must(t, copied.Restore(throughJSON(t, p.Save())))
	copied.wantLine(true)
	for range 20 {
		for offset := range uint64(8) {
			copied.want(offset, p.in(offset))
		}
		p.out(uartLCR, 3)
		copied.out(uartLCR, 3)
	}

	copied.wire.level.Store(true)
	must(t, copied.Restore(SerialState{}))
	copied.wantLine(false)
}

func TestHostileSerialStateIsRefused(t *testing.T) {
	p := newPort(t)
	good := p.Save()
	for _, state := range []SerialState{
		{IER: 0x10}, {FCR: 0x20}, {MCR: 0x20}, {ModemChanges: 0x10},
		{Received: make([]byte, 2)}, {FCR: 1, Received: make([]byte, 17)},
	} {
		if p.Restore(state) == nil {
			t.Errorf("restored %+v", state)
		}
	}
	equal(t, "state", p.Save(), good)
	p.Resume()
	wantError(t, p.Restore(good), errNotPaused)
	p.Pause()
	must(t, p.Restore(good))
}
