package emuhost

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/kvm"
	"github.com/ramify-vmm/ramify/vmm/internal/osutil"
)

// partVariable gives the test binary a part other than running tests.
const partVariable = "EMULATED_TEST_PART"

func TestMain(m *testing.M) {
	if IsInit() {
		panic(Init(serveTests))
	}
	switch os.Getenv(partVariable) {
	case "parent":
		if _, err := syscall.ForkExec("/init", nil, &syscall.ProcAttr{Env: []string{partVariable + "=orphan"}, Files: []uintptr{0, 1}}); err != nil {
			panic(err)
		}
		os.Exit(7)
	case "orphan":
		fmt.Print(os.Getpid())
		os.Exit(0)
	case "relay":
		playRelay(os.Args[1], os.Args[2])
	}
	goleak.VerifyTestMain(m)
}

// serveTests is the server on the emulated host. Each connection brings one order, which is a word and an argument.
func serveTests(ctx context.Context, in Inside) error {
	listener := in.Listeners["api"]
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	for {
		c, err := listener.Accept()
		if err != nil {
			fmt.Fprintln(in.Log, "stopped in order")
			return os.WriteFile(filepath.Join(in.Dir, "unsynced"), []byte("last words"), 0o600)
		}
		var order [2]string
		if err := readJSON(c, frameRequest, &order); err != nil {
			return err
		}
		if order[0] == "quit" {
			fmt.Fprint(c, "bye")
			return errors.New(order[1])
		}
		if err := runOrder(ctx, in, c, order[0], order[1]); err != nil {
			fmt.Fprint(c, "error: ", err)
		}
		_ = c.Close()
	}
}

func runOrder(ctx context.Context, in Inside, c net.Conn, order, arg string) error {
	path := filepath.Join(in.Dir, arg)
	switch order {
	case "facts":
		return withVCPU(func(vm *kvm.VM, cpu *kvm.VCPU) error { return printFacts(c, vm, cpu) })
	case "race":
		return raceGuests()
	case "echo":
		return copyLarge(c, c)
	case "fetch":
		f, err := in.Host.Open(ctx, arg)
		if err != nil {
			return err
		}
		defer f.Close()
		return copyLarge(io.Discard, f)
	case "write":
		return osutil.WriteFile(path, func(f *os.File) error { return copyLarge(f, c) })
	case "read":
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		defer f.Close()
		return copyLarge(c, f)
	case "remove":
		return os.Remove(path)
	case "orphan":
		return leaveOrphan()
	case "limits":
		return flipCPULimit()
	case "crash":
		panic(arg)
	}
	return errors.New("no such order")
}

type facts struct {
	Now         time.Time
	ClockSource string
	TSCKHz      uint32
	MasterClock bool
	Descriptors uint64
	UsesCPU0    bool
}

func printFacts(w io.Writer, vm *kvm.VM, cpu *kvm.VCPU) error {
	var (
		clock kvm.Clock
		limit unix.Rlimit
		cpus  unix.CPUSet
	)
	khz, khzErr := cpu.TSCKHz()
	source, sourceErr := os.ReadFile("/sys/devices/system/clocksource/clocksource0/current_clocksource")
	// Setting the clock makes KVM decide anew whether it can use its master clock.
	err := errors.Join(khzErr, sourceErr, vm.SetClock(&clock), vm.Clock(&clock), unix.Getrlimit(unix.RLIMIT_NOFILE, &limit),
		unix.SchedGetaffinity(0, &cpus))
	if err != nil {
		return err
	}
	return json.NewEncoder(w).Encode(facts{
		Now: time.Now(), ClockSource: strings.TrimSpace(string(source)), TSCKHz: khz,
		MasterClock: clock.Flags&kvm.ClockHostTSC != 0, Descriptors: limit.Cur, UsesCPU0: cpus.IsSet(0),
	})
}

// flipCPULimit sets and lifts a limit while the other CPUs are in the scheduler, which crashes a kernel that patches itself for it.
func flipCPULimit() error {
	var (
		done     atomic.Bool
		sleepers sync.WaitGroup
	)
	for range 2 {
		sleepers.Go(func() {
			for !done.Load() {
				_ = unix.Nanosleep(&unix.Timespec{Nsec: 50_000}, nil)
			}
		})
	}
	err := errors.Join(os.WriteFile("/sys/fs/cgroup/cgroup.subtree_control", []byte("+cpu"), 0), os.Mkdir("/sys/fs/cgroup/test", 0o755))
	for i := 0; i < 4000 && err == nil; i++ {
		err = os.WriteFile("/sys/fs/cgroup/test/cpu.max", []byte([]string{"50000", "max"}[i%2]), 0)
	}
	done.Store(true)
	sleepers.Wait()
	return err
}

// leaveOrphan fails unless a child's status reaches os/exec and the child's orphan is reaped.
func leaveOrphan() error {
	cmd := exec.Command("/init")
	cmd.Env = append(os.Environ(), partVariable+"=parent")
	out, err := cmd.Output()
	if cmd.ProcessState.ExitCode() != 7 {
		return fmt.Errorf("the child's status was lost: %w", err)
	}
	pid, err := strconv.Atoi(string(out))
	if err != nil {
		return err
	}
	fd, err := unix.PidfdOpen(pid, 0)
	if errors.Is(err, unix.ESRCH) {
		return nil
	}
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	// A pidfd hangs up when its process is reaped, but only from Linux 6.9 on.
	for err == nil {
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLHUP}}, 100) // the signal decides
		err = unix.PidfdSendSignal(fd, 0, nil, 0)
	}
	if errors.Is(err, unix.ESRCH) {
		return nil
	}
	return err
}

// playRelay is a relay that a test can kill. It takes no notice of an interrupt.
func playRelay(dir, socket string) {
	signal.Notify(make(chan os.Signal, 1), os.Interrupt)
	listener, err := net.Listen("unix", socket)
	if err == nil {
		err = Relay(context.Background(), Options{
			Dir: dir, Listeners: map[string]net.Listener{"api": listener}, Memory: testMemory, Log: os.Stderr,
			Ready: func() { fmt.Println("ready") },
		})
	}
	panic(err)
}
