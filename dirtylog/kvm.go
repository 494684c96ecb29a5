package dirtylog

import (
	"fmt"

	"github.com/ramify-vmm/ramify/kvm"
)

// Attach makes m the RAM of vm, with one slot for each region, and has the
// shadow track KVM's dirty log. Logging is on from the start and the slots never
// change, because either change would drop the log. Close vm before m.
func (m *Memory) Attach(vm *kvm.VM) error {
	log := &kvmLog{vm: vm}
	for slot, region := range m.Regions() {
		err := m.Peek(region.Addr, region.Size, func(ram []byte) error {
			return vm.SetMemory(uint32(slot), region.Addr, ram, true)
		})
		if err != nil {
			return fmt.Errorf("giving the machine its memory: %w", err)
		}
		log.slots = append(log.slots, make([]uint64, (region.Size/PageSize+63)/64))
	}
	m.shadow.Track(log)
	return nil
}

// kvmLog is the only reader of KVM_GET_DIRTY_LOG.
type kvmLog struct {
	vm    *kvm.VM
	slots [][]uint64
}

func (l *kvmLog) Harvest(dirty *Set) error {
	// A slot counts its pages from its own start. The first ends on a whole word.
	base := 0
	for slot, bitmap := range l.slots {
		if err := l.vm.DirtyLog(uint32(slot), bitmap); err != nil {
			return err
		}
		dirty.orWords(base, bitmap)
		base += len(bitmap)
	}
	return nil
}
