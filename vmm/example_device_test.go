package vmm_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/vmm"
)

// A dispenser has one register of 32 bits, and each read of it gives the next number.
type dispenser struct{ last atomic.Uint32 }

func (d *dispenser) Access(_ context.Context, offset uint64, p []byte, write bool) {
	switch {
	case write:
	case offset == 0 && len(p) == 4:
		binary.LittleEndian.PutUint32(p, d.last.Add(1))
	default:
		clear(p)
	}
}

func (d *dispenser) Save() []byte { return binary.LittleEndian.AppendUint32(nil, d.last.Load()) }

func (d *dispenser) Restore(state []byte) error {
	if len(state) != 4 {
		return errors.New("a dispenser's state has 4 bytes")
	}
	d.last.Store(binary.LittleEndian.Uint32(state))
	return nil
}

// A branch gets a device of its own, which goes on from the state of its source's.
func ExampleDevice() {
	ctx := context.Background()
	source, err := vmm.New(vmm.Config{
		Memory:  128 << 20,
		Devices: []func(*dirtylog.Memory) vmm.Device{func(*dirtylog.Memory) vmm.Device { return &dispenser{} }},
	})
	check(err)
	defer source.Close()
	check(source.Restore(ctx, booted()))

	draw := func(name string, m *vmm.Machine) {
		fmt.Print(name, " draws ")
		_, err := m.Agent().Exec(ctx, wire.Command{Args: []string{"devmem", fmt.Sprint(vmm.DeviceBase), "32"}, Stdout: os.Stdout, Stderr: os.Stderr})
		check(err)
	}
	draw("the source", source)
	child, err := source.Branch(ctx)
	check(err)
	defer child.Close()
	draw("the child", child)
	draw("the child", child)
	draw("the source", source)
	fmt.Println("the child's device stands at", child.Devices()[0].(*dispenser).last.Load())
}
