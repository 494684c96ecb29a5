package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/mdlayher/vsock"
	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/guest/program"
	"github.com/ramify-vmm/ramify/guest/wire"
)

const (
	// memoryTarget is the size at which the agent collects its garbage.
	memoryTarget = 16 << 20
	// acceptBackoff is the wait after a failed accept. No event says that memory or file descriptors
	// are to be had again.
	acceptBackoff = 100 * time.Millisecond
)

// Run boots the guest and serves the host until the machine stops. If the boot fails, it writes
// the cause to console and powers off. It returns only where it cannot be, or cannot stop, a
// guest's first process.
//
// The kernel's OOM killer never picks PID 1, so the agent leaves oom_score_adj alone: every
// command would inherit the exemption.
func Run(console io.Writer) error {
	serveModuleRequest()
	if os.Getpid() != 1 || !inInitramfs() {
		return errors.New("this program runs only as /init of a guest; start one with `ramify boot`")
	}
	runtime.GOMAXPROCS(1)
	// With a percentage set, the runtime collects every two minutes even when idle.
	debug.SetGCPercent(-1)
	debug.SetMemoryLimit(memoryTarget)

	signals := watchPowerSignals()
	children := newReaper()
	warn := func(err error) { fmt.Fprintln(console, "ramify-agent:", err) }
	a, listener, err := boot(children, warn)
	if shell := os.Getenv(wire.ShellVariable); err == nil && shell != "" {
		err = becomeShell(console, shell)
	}
	if err != nil {
		warn(fmt.Errorf("cannot start the guest: %w", err))
		return stopMachine(unix.LINUX_REBOOT_CMD_POWER_OFF)
	}
	a.tasks.Go(func() { a.serve(listener) })
	announce()

	var request shutdown
	select {
	case s := <-signals:
		request = shutdown{powerSignals[s], defaultGrace}
	case request = <-a.shutdowns:
	}
	a.stopEntrypoint(request.grace)
	_ = listener.Close()
	_ = unix.Kill(-1, unix.SIGTERM) // fails only if there is no other process
	children.awaitNone(killDelay)
	_ = unix.Kill(-1, unix.SIGKILL)
	children.awaitNone(killDelay)
	a.awaitCalls(killDelay)
	return stopMachine(request.how)
}

// awaitCalls lets the host learn how its commands ended, not least the one that asked for the stop.
func (a *agent) awaitCalls(limit time.Duration) {
	done := make(chan struct{})
	go func() {
		a.tasks.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(limit):
	}
}

func boot(children *reaper, warn func(error)) (*agent, *vsock.Listener, error) {
	balloon := newBalloon()
	if err := loadModules(moduleList, balloon.deferLoad(insertModule)); err != nil {
		return nil, nil, err
	}
	if err := switchRoot(warn); err != nil {
		return nil, nil, err
	}
	if err := prepareSystem(warn); err != nil {
		return nil, nil, err
	}
	program.RelaxSysmon(10 * time.Millisecond) // over one tick of the kernel, so that a tick serves the timer
	machine, err := openKernel()
	if err != nil {
		return nil, nil, err
	}
	names, err := openIdentity(identityDir)
	if err != nil {
		return nil, nil, err
	}
	if err := errors.Join(offerModules(), names.bind(), configureNetwork()); err != nil {
		warn(err)
	}
	groups, err := openCgroups()
	if err != nil {
		return nil, nil, err
	}
	listener, err := listen()
	if err != nil {
		return nil, nil, fmt.Errorf("listen for the host (the kernel needs virtio vsock): %w", err)
	}
	a := newAgent(machine, names, children, balloon.start(groups.newGroup, warn))
	if a.image, err = readImage(); err != nil {
		warn(err)
	}
	return a, listener, nil
}

// listen gives the connections, which inherit it, a buffer that holds all the input that may be on its way.
func listen() (*vsock.Listener, error) {
	fd, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	socket := os.NewFile(uintptr(fd), "vsock")
	defer socket.Close()
	if err := cmp.Or(
		unix.SetsockoptUint64(fd, unix.AF_VSOCK, unix.SO_VM_SOCKETS_BUFFER_MAX_SIZE, wire.MaxInputWindow),
		unix.SetsockoptUint64(fd, unix.AF_VSOCK, unix.SO_VM_SOCKETS_BUFFER_SIZE, wire.MaxInputWindow),
		unix.Bind(fd, &unix.SockaddrVM{CID: unix.VMADDR_CID_ANY, Port: wire.Port}), unix.Listen(fd, unix.SOMAXCONN),
	); err != nil {
		return nil, err
	}
	return vsock.FileListener(socket)
}

func announce() {
	if conn, err := vsock.Dial(vsock.Host, wire.ReadyPort, nil); err == nil {
		_ = conn.Close()
	}
}

func (a *agent) serve(listener *vsock.Listener) {
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(acceptBackoff)
			continue
		}
		// Through vsock's loopback, any user of the guest could run commands as root.
		if peer, ok := conn.RemoteAddr().(*vsock.Addr); !ok || peer.ContextID != vsock.Host {
			_ = conn.Close()
			continue
		}
		a.tasks.Go(func() {
			_ = wire.Serve(context.Background(), conn, a) // every branch breaks connections
		})
	}
}
