//go:build linuxguest

package vmm

import (
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/devices"
)

// A lost interrupt would leave one of the readers waiting for ever.
func TestLinuxDrivesDevicesOnTheLowerLines(t *testing.T) {
	// The second disk is that of the modules.
	addSlots(t, newSlot("third", func(w wiring) *devices.Block { return devices.NewBlock(w.mem, w.line, w.disk) }))
	r := bootLinux(t, Config{Memory: 128 << 20}, "")
	r.sh(`for d in vdb vdc; do
		(until [ -e /tmp/stop ]; do dd if=/dev/$d of=/dev/null bs=4k count=100 iflag=direct && touch /tmp/$d; done; touch /tmp/$d.done) >/dev/null 2>&1 &
	done
	until [ -e /tmp/vdb ] && [ -e /tmp/vdc ]; do sleep 0.1; done`)
	for range 3 {
		r = r.hop(SnapshotOptions{})
		r.sh("true")
	}
	lines := r.sh(`touch /tmp/stop
		until [ -e /tmp/vdb.done ] && [ -e /tmp/vdc.done ]; do sleep 0.1; done
		grep -E ' 1[45]-fasteoi' /proc/interrupts`)
	if strings.Count(lines, "virtio") != 2 {
		t.Errorf("lines 14 and 15 are %q", lines)
	}
	r.wantHealthy()
}
