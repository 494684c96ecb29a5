package bench

import (
	"fmt"
	"os"
	"runtime"
	"strings"

	"github.com/ramify-vmm/ramify/vmm/api"
)

// Host says where a suite's VMs ran.
type Host struct {
	// Kind is "kvm" or "emulated".
	Kind    string `json:"kind"`
	Version string `json:"version"`
	// Machine names the processor and the kernel, or else the remote daemon.
	Machine string `json:"machine"`
}

func (h Host) String() string {
	kind := "direct KVM"
	if h.Kind == api.HostEmulated {
		kind = "EMULATED (QEMU emulates the CPU, so times are far longer than on hardware)"
	}
	return fmt.Sprintf("%s on %s; ramify %s", kind, h.Machine, h.Version)
}

func describeHost(kind, version, remote string) Host {
	h := Host{Kind: kind, Version: version, Machine: "the machine at " + remote}
	if remote == "" {
		h.Machine = thisMachine()
	}
	return h
}

// thisMachine leaves out what it cannot read, which is no reason not to measure.
func thisMachine() string {
	parts := []string{fmt.Sprintf("%d CPUs", runtime.NumCPU())}
	cpuinfo, _ := os.ReadFile("/proc/cpuinfo")
	for line := range strings.Lines(string(cpuinfo)) {
		if key, model, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == "model name" {
			parts = append(parts, strings.TrimSpace(model))
			break
		}
	}
	if release, err := os.ReadFile("/proc/sys/kernel/osrelease"); err == nil {
		parts = append(parts, "Linux "+strings.TrimSpace(string(release)))
	}
	return strings.Join(parts, ", ")
}
