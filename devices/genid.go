package devices

import (
	"crypto/rand"
	"fmt"

	"github.com/ramify-vmm/ramify/dirtylog"
)

const genIDSize = 16

// GenID is the virtual machine generation ID: 16 bytes of guest memory that
// differ in every copy of a machine. Linux reseeds its random generator when
// it is notified and finds them changed. The ID is saved with the memory that
// holds it, so the device has neither registers nor a state of its own.
type GenID struct {
	mem  *dirtylog.Memory
	gpa  uint64
	line Line
}

// NewGenID returns a device whose ID lies at gpa and whose line is edge-triggered.
// It writes nothing until Renew.
func NewGenID(mem *dirtylog.Memory, gpa uint64, line Line) *GenID {
	return &GenID{mem: mem, gpa: gpa, line: line}
}

// Renew writes a fresh ID. Call it while the vCPUs are stopped, so that the
// guest cannot read half of one.
func (g *GenID) Renew() error {
	var id [genIDSize]byte
	_, _ = rand.Read(id[:]) // documented never to fail
	if err := g.mem.Write(g.gpa, id[:]); err != nil {
		return fmt.Errorf("write the generation ID: %w", err)
	}
	return nil
}

// Notify pulses the line. Call it after the interrupt controllers are restored,
// or their saved state overwrites the edge.
func (g *GenID) Notify() {
	g.line(true)
	g.line(false)
}
