package vmm

import "slices"

// Devices returns the custom devices that [Config.Devices] made for this machine.
func (m *Machine) Devices() []Device { return slices.Clone(m.board.custom) }
