package workload

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/ramify-vmm/ramify/dirtylog"
)

// A Repeater takes the place of a [Device] where a guest is to do one command after each rollback. It wakes no
// goroutine, and so suits package vmm's ResetLoop.
type Repeater struct {
	mem     *dirtylog.Memory
	command command
	done    func(error)
}

// NewRepeater returns a device that calls done, on the vCPU's thread, when the guest has done the command.
func NewRepeater(mem *dirtylog.Memory, done func(error)) *Repeater {
	return &Repeater{mem: mem.As("mailbox"), done: done}
}

// Set chooses the command.
func (r *Repeater) Set(name string, args ...string) (err error) {
	r.command, err = parseCommand(append([]string{name}, args...), usableArea(r.mem.Size()))
	return err
}

// Post gives the command to a guest whose mailbox is empty.
func (r *Repeater) Post() error { return r.mem.Store64(mailboxAddr, uint64(r.command)) }

// Access serves the guest, as [Device.Access] does, but never lets it wait.
func (r *Repeater) Access(_ context.Context, offset uint64, p []byte, write bool) {
	switch {
	case !write:
		clear(p)
	case offset == regStatus && len(p) == 8:
		err := r.mem.Store64(mailboxAddr, opNone)
		if status := binary.LittleEndian.Uint64(p); status != statusOK {
			err = errors.Join(err, fmt.Errorf("the workload guest responded with status %d", status))
		}
		r.done(err)
	}
}

// Save returns nothing.
func (r *Repeater) Save() []byte { return nil }

// Restore does nothing.
func (r *Repeater) Restore([]byte) error { return nil }
