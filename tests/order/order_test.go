// Package order checks the order in which a real worker calls KVM. Breaking one
// of these rules loses state only in a rare race, or only on some hosts, so no
// guest can be relied on to show it.
package order

import (
	"encoding/binary"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/tests/internal/inject"
)

func TestMain(m *testing.M) {
	inject.Main()
	os.Exit(m.Run())
}

// ioctls names KVM's requests by the low byte of their number.
var ioctls = map[byte]string{
	0x42: "GET_DIRTY_LOG", 0x61: "IRQ_LINE", 0x62: "GET_IRQCHIP", 0x63: "SET_IRQCHIP", 0x7b: "SET_CLOCK", 0x7c: "GET_CLOCK",
	0x80: "RUN", 0x81: "GET_REGS", 0x82: "SET_REGS", 0x83: "GET_SREGS", 0x84: "SET_SREGS", 0x88: "GET_MSRS", 0x89: "SET_MSRS",
	0x8e: "GET_LAPIC", 0x8f: "SET_LAPIC", 0x90: "SET_CPUID", 0x98: "GET_MP_STATE", 0x99: "SET_MP_STATE",
	0x9f: "GET_EVENTS", 0xa0: "SET_EVENTS", 0xa1: "GET_DEBUGREGS", 0xa2: "SET_DEBUGREGS", 0xa4: "GET_XSAVE", 0xcf: "GET_XSAVE",
	0xa5: "SET_XSAVE", 0xa6: "GET_XCRS", 0xa7: "SET_XCRS", 0xad: "KVMCLOCK_CTRL", 0xe1: "SET_TSC",
}

func name(c inject.Call) string {
	const kvm, tscDeadline, tsc = 0xae, 0x6e0, 0x10
	if byte(c.Request>>8) != kvm {
		return ""
	}
	name := ioctls[byte(c.Request)]
	if strings.HasSuffix(name, "_MSRS") && len(c.Argument) == 16 && binary.LittleEndian.Uint32(c.Argument) == 1 {
		switch binary.LittleEndian.Uint32(c.Argument[8:]) {
		case tscDeadline:
			return name[:4] + "DEADLINE"
		case tsc:
			if name == "SET_MSRS" {
				return "SET_TSC" // on a host without offsets
			}
			return ""
		}
	}
	return name
}

// A trace is the calls of one process.
type trace []string

// stopped returns the calls around mark during which the guest did not run.
func (calls trace) stopped(t *testing.T, mark string) trace {
	t.Helper()
	at := slices.Index(calls, mark)
	if at < 0 {
		t.Fatalf("there is no %s in %v", mark, calls)
	}
	start, end := at, at
	for start > 0 && calls[start-1] != "RUN" {
		start--
	}
	for end < len(calls) && calls[end] != "RUN" {
		end++
	}
	return calls[start:end]
}

// inOrder checks that each of the names occurs, and only after all of the one before.
func (calls trace) inOrder(t *testing.T, names ...string) {
	t.Helper()
	last := -1
	for _, name := range names {
		if slices.Index(calls, name) <= last {
			t.Errorf("want %v in that order, but %s is early or missing in\n%v", names, name, calls)
			return
		}
		for i, call := range calls {
			if call == name {
				last = i
			}
		}
	}
}

func TestKVMIsCalledInOrder(t *testing.T) {
	supervisor, err := inject.New()
	if err != nil {
		t.Fatal(err)
	}
	supervisor.AllIoctls = true
	t.Cleanup(func() {
		if err := supervisor.Close(); err != nil {
			t.Error(err)
		}
	})
	r := harness.New(t, harness.Workload)
	if _, err := r.Serve(t.Context(), func(cmd *exec.Cmd) error { return supervisor.Start(cmd) }); err != nil {
		t.Fatal(err)
	}
	r.Must("boot", "--workload", "idle", "--mem", "64M", "--name", "source")

	// record returns the calls around mark of the worker that makes that one during a command.
	record := func(mark string, args ...string) trace {
		var mu sync.Mutex
		var worker int
		calls := map[int]trace{}
		supervisor.Handle(func(c inject.Call) unix.Errno {
			mu.Lock()
			defer mu.Unlock()
			if name := name(c); name != "" {
				if calls[c.PID] = append(calls[c.PID], name); name == mark && worker == 0 {
					worker = c.PID
				}
			}
			return 0
		})
		r.Must(args...)
		supervisor.Handle(nil)
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(calls[worker]).stopped(t, mark)
	}

	save := record("GET_REGS", "snapshot", "create", "source", "t")
	save = save[max(slices.Index(save, "GET_CLOCK"), 0):]
	for _, part := range []string{"GET_REGS", "GET_SREGS", "GET_XSAVE", "GET_XCRS", "GET_DEBUGREGS", "GET_MSRS", "GET_LAPIC", "GET_EVENTS"} {
		save.inOrder(t, "GET_MP_STATE", part, "GET_IRQCHIP", "GET_DIRTY_LOG")
	}
	save.inOrder(t, "GET_CLOCK", "GET_DEADLINE", "GET_LAPIC")

	resume := record("SET_REGS", "resume", "t")
	resume.inOrder(t, "SET_CPUID", "SET_MSRS")
	resume.inOrder(t, "SET_CPUID", "SET_SREGS")
	r.Must("rollback", "source", "t") // the first one loads the state twice, to try it
	rollback := record("SET_REGS", "rollback", "source", "t")
	if flushes := slices.Index(rollback, "SET_SREGS"); flushes > slices.Index(rollback, "SET_REGS") {
		t.Errorf("a used vCPU's translations were not flushed first in\n%v", rollback)
	}
	for _, load := range []trace{resume, rollback} {
		load.inOrder(t, "SET_REGS", "SET_EVENTS", "SET_MP_STATE")
		load.inOrder(t, "SET_SREGS", "SET_EVENTS")
		load.inOrder(t, "SET_SREGS", "SET_LAPIC", "SET_IRQCHIP", "IRQ_LINE")
		load.inOrder(t, "SET_LAPIC", "SET_DEADLINE")
		load.inOrder(t, "SET_CLOCK", "SET_TSC", "SET_DEADLINE")
		load.inOrder(t, "SET_MSRS", "KVMCLOCK_CTRL")
		load.inOrder(t, "SET_XCRS", "SET_XSAVE")
		load.inOrder(t, "SET_DEBUGREGS")
	}
}
