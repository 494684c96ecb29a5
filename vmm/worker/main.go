// Package worker is the inside of ramify-worker, the process that holds one
// VM for the daemon and outlives it. It is of no use to other programs.
//
// The package is for ramify's own programs, and makes no promise to others.
package worker

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/guest/program"
	"github.com/ramify-vmm/ramify/guest/workload"
	"github.com/ramify-vmm/ramify/kvm"
	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/internal/accept"
	"github.com/ramify-vmm/ramify/vmm/internal/broker"
	"github.com/ramify-vmm/ramify/vmm/internal/folderrpc"
	"github.com/ramify-vmm/ramify/vmm/internal/machine/cpu"
	"github.com/ramify-vmm/ramify/vmm/internal/unixsock"
	"github.com/ramify-vmm/ramify/vmm/internal/workerrpc"
	"github.com/ramify-vmm/ramify/vmm/worker/internal/confine"
	"github.com/ramify-vmm/ramify/vmm/worker/internal/netstack"
)

// A server serves the daemon's calls about one machine.
type server struct {
	config  workerrpc.Config
	machine *vmm.Machine
	mailbox *workload.Device
	broker  broker.Client
	link    *netstack.Link
	// folderServer is the socket of the process that holds the guest's host folders.
	folderServer atomic.Pointer[folderrpc.Socket]

	handlers handlers

	guest  atomic.Int32 // its [guestkind.Kind]
	paused atomic.Bool
	// stalling keeps the end of a stall from ending the pause of a capture.
	stalling   sync.RWMutex
	handshakes handshakes
	overlays   overlays
	absent     absentBlocks
	// dialled holds connections to the agent that no call has used yet.
	dialled chan io.ReadWriteCloser
}

var errStartedByHand = errors.New("this program is started by the ramify daemon; run ramify instead")

// Main serves on the file descriptors that the daemon passed. The daemon ends a
// worker by killing it; Main returns only if the daemon goes away before there is
// a guest, or on a failure.
func Main() error {
	if cpu.Software() {
		program.RelaxSysmon(10 * time.Millisecond)
	}
	if len(os.Args) == 2 && os.Args[1] == folderrpc.Argument {
		return serveFolders()
	}
	control, err := workerrpc.FileConn(os.NewFile(workerrpc.ControlFD, "control"))
	if err != nil {
		return errStartedByHand
	}
	s := &server{dialled: make(chan io.ReadWriteCloser, dialsAhead)}
	s.handlers = s.newHandlers()
	if _, err := workerrpc.Receive(control, &s.config, workerrpc.Brief); err != nil {
		return err
	}
	var fileLimit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &fileLimit); err != nil {
		return err
	}
	listener, err := s.start()
	if err == nil && !s.config.Unconfined {
		err = confine.Enter(confine.Needs{Memory: s.config.Memory, MovesThreads: s.config.CPUs > 1 && cpu.Software()})
	}
	started := workerrpc.DescribeResponse{Status: workerrpc.StatusOf(err), Version: workerrpc.Current}
	if err := errors.Join(err, workerrpc.Send(control, started, workerrpc.Attachment{})); err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(io.Discard, control) // however it ends, the daemon has let go
		if s.empty() {
			_ = listener.Close() // which ends the loop below
		}
	}()
	// A call may hold a second file descriptor, and the machine needs some too.
	calls := make(chan struct{}, min(fileLimit.Cur, confine.MaxOpenFiles)/4)
	for {
		calls <- struct{}{}
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return nil
		} else if err != nil {
			return err
		}
		go func() {
			s.handlers.serve(conn.(*net.UnixConn))
			<-calls
		}()
	}
}

func (s *server) start() (net.Listener, error) {
	system, err := kvm.FromFile(os.NewFile(workerrpc.KVMFD, "/dev/kvm"))
	if err != nil {
		return nil, err
	}
	tracker, err := dirtylog.MethodNamed(s.config.Tracker)
	if err != nil {
		return nil, err
	}
	s.link, s.absent.wanted = netstack.New(&s.broker), make(chan snapshot.AbsentError)
	s.machine, err = vmm.New(vmm.Config{
		Memory: s.config.Memory, CPUs: s.config.CPUs, Tracker: tracker, KVM: system, Folders: true, FastPaths: true,
		Network:  func() vmm.Link { return s.link },
		TempFile: takeFiles(nil), AwaitBlock: s.absent.await,
		Devices: []func(*dirtylog.Memory) vmm.Device{func(mem *dirtylog.Memory) vmm.Device {
			s.mailbox = workload.NewDevice(mem)
			return s.mailbox
		}},
	})
	if err != nil {
		return nil, err
	}
	if err := s.warmUp(); err != nil {
		return nil, err
	}
	if err := unix.Listen(workerrpc.ListenerFD, unix.SOMAXCONN); err != nil {
		return nil, fmt.Errorf("listening for the daemon: %w", err)
	}
	socket := os.NewFile(workerrpc.ListenerFD, "listener")
	defer socket.Close()
	listener, err := net.FileListener(socket)
	if err != nil {
		return nil, err
	}
	return accept.Retrying(listener), nil
}

// warmUp serves a call of its own. A process's first takes four times as long as
// the next, and a spare worker has the time now.
func (s *server) warmUp() error {
	caller, callee, err := unixsock.Pair(unix.SOCK_STREAM)
	if err != nil {
		return err
	}
	defer caller.Close()
	go s.handlers.serve(callee.(*net.UnixConn))
	if err := workerrpc.Describe.Send(caller.(*net.UnixConn), workerrpc.Empty{}, workerrpc.Attachment{}); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, caller)
	return err
}

// limitFiles is called once the disk's size is known, and before the guest runs.
func (s *server) limitFiles(disk int64) error {
	if s.config.Unconfined || !s.empty() {
		return nil
	}
	return confine.LimitFiles(max(s.config.Memory, disk))
}

var errNoFile = errors.New("the daemon sent too few files")

// takeFiles returns a function that yields each of the files once, and sets its element to nil.
func takeFiles(files []*os.File) func() (*os.File, error) {
	return func() (*os.File, error) {
		for i, f := range files {
			if f != nil {
				files[i] = nil
				return f, nil
			}
		}
		return nil, errNoFile
	}
}
