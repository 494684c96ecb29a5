package vmm

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"testing"

	"github.com/ramify-vmm/ramify/devices"
)

// addSlots adds devices to the table for one test, which must not be parallel.
func addSlots(t *testing.T, more ...slot) (first int) {
	old := slots
	slots = slices.Concat(old, more)
	t.Cleanup(func() { slots = old })
	return len(old)
}

func extraEntropy(name string) slot {
	return newSlot(name, func(w wiring) *devices.Entropy { return devices.NewEntropy(w.mem, w.line) })
}

func savedState(b *board) boardState {
	s := newBoardState()
	b.save(&s)
	return s
}

func TestStoredGuestsKeepTheirSlotsAndKeys(t *testing.T) {
	for i, name := range []string{"vsock", "entropy", "block", "net", "balloon", "fs"} {
		if got := virtioResources(i); slots[i].name != name || got.Addr != 0xd000_0000+0x1000*uint64(i) || got.GSI != 18+uint32(i) {
			t.Errorf("slot %d holds %s at %+v", i, slots[i].name, got)
		}
	}
	if got := virtioResources(modulesSlot); got.Addr != 0xd000_6000 || got.GSI != 15 {
		t.Errorf("the modules are at %+v", got)
	}
	b, _ := bareBoard(t)
	state := savedState(b)
	text, err := state.encode()
	var members map[string]any
	must(t, errors.Join(err, json.Unmarshal(text, &members)))
	for _, key := range []string{"serial", "vsock", "entropy", "block", "net", "balloon", "modules", "custom", "announced", "generator"} {
		if _, ok := members[key]; !ok {
			t.Errorf("%q is not among %q", key, slices.Sorted(maps.Keys(members)))
		}
	}
}

func TestMalformedBoardStateIsRejected(t *testing.T) {
	for _, text := range []string{``, `[]`, `{`, `{"announced":true`, `{"announced":true]`, `{"announced":1}`, `{"vsock" {}}`, `{1:2}`, `{}{}`, `{}x`} {
		if _, err := decodeBoardState([]byte(text)); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
	if s, err := decodeBoardState([]byte(`{"later":[{}], "announced":true} `)); err != nil || !s.announced {
		t.Errorf("got %+v, %v", s, err)
	}
}

func TestSavingTheBoardAllocatesOnlyWhatItsDevicesDo(t *testing.T) {
	b, _ := bareBoard(t)
	b.custom = nil
	var kept struct {
		serial  devices.SerialState
		vsock   devices.VsockState
		entropy devices.EntropyState
		block   devices.BlockState
		net     devices.NetState
		balloon devices.BalloonState
	}
	direct := testing.AllocsPerRun(100, func() {
		kept.serial, kept.vsock, kept.block, kept.balloon = b.serial.Save(), b.vsock.Save(), b.block.Save(), b.balloon.Save()
		kept.entropy, kept.net = b.virtio[entropySlot].(*devices.Entropy).Save(), b.virtio[netSlot].(*devices.Net).Save()
	})
	defer func(all []virtioDevice) { b.virtio = all }(b.virtio)
	b.virtio = b.virtio[:balloonSlot+1]
	state := newBoardState()
	if got := testing.AllocsPerRun(100, func() { b.save(&state) }); got > direct {
		t.Errorf("%v allocations, of which the devices make %v", got, direct)
	}
}

func TestASnapshotFromBeforeADeviceIsRestored(t *testing.T) {
	source := bootWorkload(t, "touch:1M", Config{Memory: 64 << 20})
	s, _ := source.snapshot(SnapshotOptions{})
	must(t, source.Close())
	addSlots(t, extraEntropy("later"))
	child := resume(t, s)
	child.do("verify")
	if again, _ := child.snapshot(SnapshotOptions{}); !bytes.Contains(again.State(), []byte(`"later":{"virtio"`)) {
		t.Error("the new device is not saved")
	}
}
