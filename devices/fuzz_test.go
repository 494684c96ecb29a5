package devices

import (
	"encoding/json"
	"slices"
	"testing"
)

// survives checks what must hold whatever a guest did: each write is marked, the
// line shows the interrupt status, and the state can be saved and restored.
func survives[S any](d *driver, device Device[S]) {
	d.t.Helper()
	d.written()
	equal(d.t, "line", d.wire.level.Load(), d.get(regInterruptStatus) != 0)
	state := throughJSON(d.t, device.Save())
	must(d.t, device.Restore(state))
	equal(d.t, "restored state", device.Save(), state)
}

// FuzzRings gives every queue of every device the same table, ring and data.
func FuzzRings(f *testing.F) {
	one := []byte{0, 0, 1, 0, 0, 0}
	status := descriptor{0x800, 513, descriptorWrite, 0}
	f.Add(encodeTable(descriptor{0, 16, descriptorNext, 1}, status), one, blockHeader(blockRead, 1))
	f.Add(encodeTable(descriptor{0, 528, descriptorNext, 1}, status), one, blockHeader(blockWrite, 1))
	f.Add(encodeTable(descriptor{0, 44, descriptorNext, 1}, status), one, wireFormat(fromGuest(VsockPorts{1, 2}, opRequest), nil))
	f.Add(encodeTable(descriptor{0, 32, descriptorIndirect, 0}), one, encodeTable(descriptor{0, 44, descriptorNext, 1}, status))
	f.Add(encodeTable(descriptor{0, 1, descriptorNext, 0}), one, []byte{})
	f.Fuzz(func(t *testing.T, descriptors, available, data []byte) {
		load := func(d *driver) *driver {
			d.initialize(8)
			d.poke(0, data[:min(len(data), page)])
			for _, r := range d.rings {
				d.poke(r.Descriptors, descriptors[:min(len(descriptors), page)])
				d.poke(r.Available, available[:min(len(available), page)])
			}
			return d
		}
		e, b, v := newDriver(t), newDriver(t), newDriver(t)
		entropy, block, vsock := plugEntropy(e), plugBlock(b, &fakeDisk{data: noise(1, page)}), plugVsock(v).vsock
		survives(load(e), entropy)
		survives(load(b), block)
		survives(load(v), vsock)
	})
}

// FuzzRegisters writes registers of a running device: a byte of offset, then four of value.
func FuzzRegisters(f *testing.F) {
	f.Add([]byte{regQueueReady, 0, 0, 0, 0, regQueueSize, 3, 0, 0, 0, regQueueReady, 1, 0, 0, 0})
	f.Add([]byte{regStatus, 0, 0, 0, 0, regDriverFeatures, 9, 9, 9, 9, regStatus, 0xff, 0, 0, 0})
	f.Add([]byte{regQueueSelect, 0xff, 0xff, 0xff, 0xff, regUsedHigh, 1, 0, 0, 0, regQueueNotify, 7, 0, 0, 0})
	f.Fuzz(func(t *testing.T, script []byte) {
		b, r, _ := pausedBlock(t, page)
		r.add(r.give(blockHeader(blockRead, 0)), r.room(sectorSize+1))
		b.Resume()
		for step := range slices.Chunk(script, 5) {
			b.Write(uint64(step[0]), step[1:])
			b.Read(2*uint64(step[0]), make([]byte, len(step)-1))
		}
		b.Pause()
		survives(r.driver, b)
	})
}

// FuzzVsockPackets aims packets at an open connection, which has data to send.
func FuzzVsockPackets(f *testing.F) {
	seed := func(ops ...uint16) (script []byte) {
		for _, op := range ops {
			p := fromGuest(VsockPorts{firstHostPort, agentPort}, op)
			p.flags = shutSend
			script = append(script, wireFormat(p, []byte("data"))...)
		}
		return script
	}
	f.Add(seed(opData, opCreditRequest, opCreditUpdate, opShutdown, opData))
	f.Add(seed(opReset, opRequest, opResponse))
	f.Fuzz(func(t *testing.T, script []byte) {
		g := runningGuest(t)
		conn, _ := g.connect(1)
		must(t, write(conn, noise(1, 3*guestBuffer)))
		const size = packetHeaderSize + 4
		for raw := range slices.Chunk(script[:min(len(script)/size, guestRing)*size], size) {
			g.tx().call(g.give(raw))
		}
		must(t, g.vsock.Fault())
		g.vsock.Pause()
		survives(g.driver, g.vsock)
	})
}

func FuzzRestore(f *testing.F) {
	g := runningGuest(f)
	g.connect(page)
	g.vsock.Pause()
	b, _, _ := pausedBlock(f, page)
	for _, state := range []any{g.vsock.Save(), b.Save(), SerialState{IER: 15, FCR: 1, Received: []byte("abc")}} {
		text, err := json.Marshal(state)
		must(f, err)
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		if g := plugVsock(newDriver(t)); restored(g.vsock, text) {
			survives(g.driver, g.vsock)
		}
		if b, r, _ := pausedBlock(t, page); restored(b, text) {
			survives(r.driver, b)
		}
		if p := newPort(t); restored(p.Serial, text) {
			p.out(uartData, p.in(uartData), p.in(uartIIR))
			must(t, p.Restore(p.Save()))
		}
	})
}

func restored[S any](device Device[S], text []byte) bool {
	var state S
	return json.Unmarshal(text, &state) == nil && device.Restore(state) == nil
}

// FuzzSerial alternates offsets and values; the top bit of an offset makes it a read.
func FuzzSerial(f *testing.F) {
	f.Add([]byte{uartMCR, mcrLoop, uartIIR, 1, uartData, 1, uartData, 2, uartIIR, 0, uartIER, 15, 0x80, 0})
	f.Fuzz(func(t *testing.T, script []byte) {
		p, copied := newPort(t), newPort(t)
		for ; len(script) >= 2; script = script[2:] {
			must(t, copied.Restore(p.Save()))
			if offset := uint64(script[0] & 0x0f); script[0]&0x80 != 0 {
				copied.want(offset, p.in(offset))
			} else {
				p.out(offset, script[1])
				copied.out(offset, script[1])
			}
			copied.wantLine(p.wire.level.Load())
		}
	})
}
