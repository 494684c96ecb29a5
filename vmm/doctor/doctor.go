// Package doctor finds out what this machine can do for ramify, and picks the host to run on.
//
// It trusts no CPU flag and no module's name. It runs guests of a few instructions and branches the workload guest,
// which takes milliseconds.
//
// The package is for ramify's own programs, and makes no promise to others.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/kvm"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/internal/emuhost"
)

// The kinds of host, and Auto for the best one that works.
const (
	Auto     = "auto"
	KVM      = api.HostKVM
	Emulated = api.HostEmulated
)

// A Level is how much this machine's own KVM can do. Each is more than the one before.
type Level int

// The levels.
const (
	Absent Level = iota // there is no /dev/kvm
	Denied              // this user may not open it
	Broken              // it runs no guest
	Ring3               // it runs guests that stay in ring 3, such as the workload guest
	Linux               // it runs Linux
)

// A Result is what Probe found.
type Result struct {
	Level  Level
	Reason string // a clause that says what KVM does here
	Remedy string // how to get to the level Linux; empty at that level
}

// These remedies take effect at once, since a CI job cannot log in again and WSL2 may have no udev.
const (
	needHardware = "turn on VT-x or AMD-V in the firmware, or nested virtualisation if this machine is a VM " +
		"(WSL2: nestedVirtualization=true in .wslconfig)"
	needModule = "run `sudo modprobe kvm_intel` or `sudo modprobe kvm_amd`, or give a container --device /dev/kvm; if that fails, " + needHardware
	needAccess = "run `sudo chown \"$(id -u)\" /dev/kvm`, which lasts until the next boot; `sudo usermod -aG kvm \"$(id -un)\"` covers later logins"
)

// Probe runs a tiny guest on /dev/kvm. If ctx ends first, the result is too low.
func Probe(ctx context.Context) Result { return probe(ctx, kvm.Open) }

func probe(ctx context.Context, open func() (*kvm.System, error)) Result {
	system, err := open()
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.ENODEV), errors.Is(err, unix.ENXIO):
		return Result{Absent, "there is no /dev/kvm", needModule}
	case errors.Is(err, fs.ErrPermission):
		return Result{Denied, "this user has no right to /dev/kvm", needAccess}
	case err != nil:
		return Result{Broken, fmt.Sprintf("/dev/kvm does not work (%v)", err), needHardware}
	}
	defer system.Close()

	switch level, err := tryRings(ctx, system, ringsGuest); level {
	case Linux:
		return Result{Linux, "KVM runs Linux guests", ""}
	case Ring3:
		return Result{Ring3, "this machine's KVM runs guests only in ring 3, so it cannot run Linux", needHardware}
	default:
		return Result{Broken, fmt.Sprintf("KVM cannot run a tiny guest (%v)", err), "stop any other hypervisor, and " + needHardware}
	}
}

// RunsLinux returns nil if this machine's KVM runs Linux guests, and otherwise the reason and the remedy.
func RunsLinux(ctx context.Context) error {
	r := Probe(ctx)
	if r.Level == Linux {
		return nil
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return r.err()
}

func (r Result) err() error {
	return fmt.Errorf("%s: use RAMIFY_HOST=emulated, or %s", r.Reason, r.Remedy)
}

// Choose returns the kind of host to run on, KVM or Emulated, and a clause that says why. want is one of those, or Auto or
// empty for KVM where it runs Linux and the emulated host elsewhere.
//
// KVM is granted wherever the workload guest runs. RunsLinux tells whether Linux does too.
func Choose(ctx context.Context, want string) (kind, why string, err error) {
	kind, why, err = choose(want, func() Result { return Probe(ctx) }, emuhost.Check)
	if ctx.Err() != nil {
		return "", "", ctx.Err()
	}
	return kind, why, err
}

func choose(want string, probe func() Result, checkEmulator func() error) (kind, why string, err error) {
	switch strings.ToLower(strings.TrimSpace(want)) {
	case Auto, "":
		r := probe()
		if r.Level == Linux {
			return KVM, r.Reason, nil
		}
		if err := checkEmulator(); err != nil {
			return "", "", fmt.Errorf("%s, and %w", r.Reason, err)
		}
		return Emulated, r.Reason, nil
	case KVM:
		r := probe()
		if r.Level < Ring3 {
			return "", "", r.err()
		}
		return KVM, r.Reason, nil
	case Emulated:
		if err := checkEmulator(); err != nil {
			return "", "", err
		}
		return Emulated, "the emulated host was asked for", nil
	}
	return "", "", fmt.Errorf("there is no kind of host called %q: use %s, %s or %s", want, Auto, KVM, Emulated)
}
