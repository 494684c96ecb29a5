package kvm

// RunningRequests returns the numbers of the ioctls that a machine needs once its
// slots and vCPUs exist, for a seccomp filter. The most frequent come first.
func RunningRequests() []uintptr {
	running := []request{
		runVCPU, irqLine, getDirtyLog, clearDirtyLog, resetDirtyRings, preFaultMemory, ioEventFD, setUserMemoryRegion,
		getRegs, setRegs, getSregs, setSregs, getMSRs, setMSRs, getLAPIC, setLAPIC, getMPState, setMPState,
		getVCPUEvents, setVCPUEvents, getDebugRegs, setDebugRegs, getXSave, getXSave2, setXSave, getXCRs, setXCRs,
		setCPUID2, setTSCKHz, getDeviceAttr, setDeviceAttr, kvmclockCtrl,
		getIRQChip, setIRQChip, getClock, setClock,
	}
	numbers := make([]uintptr, len(running))
	for i, r := range running {
		numbers[i] = r.number
	}
	return numbers
}
