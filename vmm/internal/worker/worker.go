// Package worker is the daemon's handle on a worker process, which holds one VM.
package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/kvm"
	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/internal/control"
)

// A Worker is safe for concurrent use. End its use with Kill or Detach.
type Worker struct {
	socket   string
	store    *snapshot.Store
	process  *process
	lifeline *net.UnixConn // nil if adopted
	// greeting is the call of a Restore whose second answer is still to come.
	greeting atomic.Pointer[net.UnixConn]

	mu       sync.Mutex
	stderr   *os.File           // guarded by mu
	workload string             // guarded by mu
	latest   *snapshot.Snapshot // guarded by mu; keeps the VM's layers in the store
	inRAM    int64              // guarded by mu: how much of latest the worker holds in RAM
	released bool               // guarded by mu
}

// Options says what to start.
type Options struct {
	Program string // the path of ramify-worker
	Socket  string // a new path, which must stay valid
	Store   *snapshot.Store
	Memory  int64
	CPUs    int
	Tracker string
}

// Start starts a worker and waits for its empty machine.
func Start(ctx context.Context, o Options) (*Worker, error) {
	w := &Worker{socket: o.Socket, store: o.Store}
	if err := w.start(ctx, o); err != nil {
		return nil, errors.Join(fmt.Errorf("starting a worker: %w", err), w.Kill())
	}
	return w, nil
}

func (w *Worker) start(ctx context.Context, o Options) error {
	if err := w.spawn(o); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = w.lifeline.Close() })()
	_, _, err := w.exchange(ctx, w.lifeline, control.Shape{Memory: o.Memory, CPUs: o.CPUs, Tracker: o.Tracker}, control.Attachment{})
	return cmp.Or(err, ctx.Err())
}

func (w *Worker) spawn(o Options) error {
	program, err := filepath.Abs(o.Program)
	if err != nil {
		return err
	}
	system, err := kvm.Open()
	if err != nil {
		return err
	}
	defer system.Close()
	scratch, err := o.Store.TempFile()
	if err != nil {
		return err
	}
	defer scratch.Close()
	null, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	defer null.Close()
	listener, err := bind(o.Socket)
	if err != nil {
		return err
	}
	defer listener.Close()
	stderr, err := unix.MemfdCreate("ramify-worker-stderr", unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	w.stderr = os.NewFile(uintptr(stderr), "stderr")
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	theirs := os.NewFile(uintptr(pair[1]), "lifeline")
	defer theirs.Close()
	if w.lifeline, err = control.FileConn(os.NewFile(uintptr(pair[0]), "lifeline")); err != nil {
		return err
	}
	// With a scheduler slot to spare for each vCPU, none waits for one when it
	// leaves the guest. Huge pages would make 6 MiB of a heap of 1 MiB.
	env := []string{fmt.Sprintf("GOMAXPROCS=%d", o.CPUs+2), "GODEBUG=disablethp=1," + os.Getenv("GODEBUG")}
	w.process, err = spawn(program, env, null, w.stderr, w.stderr, theirs, listener, system.File(), scratch)
	return err
}

func bind(path string) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(unix.Fchmod(fd, 0o600), unix.Bind(fd, &unix.SockaddrUnix{Name: path})); err != nil {
		return nil, errors.Join(fmt.Errorf("making the socket %s: %w", path, err), unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), path), nil
}

// Adopt takes up the worker behind socket. One that is there but does not answer
// before ctx ends is returned too, so that it can be used later or killed.
func Adopt(ctx context.Context, socket string, store *snapshot.Store) (*Worker, error) {
	w := &Worker{socket: socket, store: store}
	conn, err := w.dial(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if w.process, err = peer(conn); err != nil {
		return nil, fmt.Errorf("finding the worker behind %s: %w", socket, err)
	}
	if err := w.describe(ctx); err != nil && ctx.Err() == nil {
		w.Detach()
		return nil, err
	}
	return w, nil
}

func peer(conn *net.UnixConn) (*process, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	var credentials *unix.Ucred
	controlErr := raw.Control(func(fd uintptr) {
		credentials, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	})
	if err := errors.Join(controlErr, err); err != nil {
		return nil, err
	}
	pidfd, err := unix.PidfdOpen(int(credentials.Pid), 0)
	if err != nil {
		return nil, err
	}
	return watch(int(credentials.Pid), pidfd)
}

func (w *Worker) describe(ctx context.Context) error {
	reply, a, err := w.call(ctx, control.Request{Op: control.Describe}, control.Attachment{})
	if err != nil {
		return err
	}
	w.mu.Lock()
	w.workload = reply.Workload
	if len(a.Files) == 1 {
		w.stderr, a.Files = a.Files[0], nil
	}
	w.mu.Unlock()
	a.Close()
	// A guest that has ended has no latest snapshot, which is no reason to fail.
	if reply, a, err = w.call(ctx, control.Request{Op: control.Latest}, control.Attachment{}); err != nil || len(a.Manifest) == 0 {
		return nil
	}
	defer a.Close()
	s, err := w.store.Unmarshal(a.Manifest, a.Files)
	if err != nil {
		return err
	}
	w.setLatest(s, reply.Unstored)
	return nil
}

// PID returns the process's id.
func (w *Worker) PID() int { return w.process.pid }

// End says how a VM ended.
type End struct {
	State   string // a [vmm.State]
	Reason  string
	Console []byte
}

// Wait returns when the guest or the worker has ended.
func (w *Worker) Wait(ctx context.Context) (End, error) {
	reply, a, err := w.call(ctx, control.Request{Op: control.Wait}, control.Attachment{})
	a.Close()
	if err == nil {
		return End{string(reply.End.State), reply.End.Reason, reply.Console}, nil
	}
	// A call can also fail for want of a descriptor. Only the kernel's word counts.
	select {
	case <-w.process.gone:
		return End{State: string(vmm.Dead), Reason: w.death().Error()}, nil
	case <-ctx.Done():
		return End{}, ctx.Err()
	}
}

// death says why the process is gone.
func (w *Worker) death() error {
	if !w.process.ended {
		return errors.New("the daemon has let go of its worker")
	}
	reason := "its worker " + cmp.Or(w.process.status, "ended")
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stderr != nil {
		if line := firstLine(w.stderr); line != "" {
			reason += ": " + line
		}
	}
	return errors.New(reason)
}

// Kill ends the process, waits for that, and removes its socket.
func (w *Worker) Kill() error {
	if w.process != nil {
		if err := w.process.kill(); err != nil {
			return err
		}
	}
	w.Detach()
	if err := os.Remove(w.socket); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Detach lets go of the worker. If it has a guest, that runs on.
func (w *Worker) Detach() {
	if w.process != nil {
		w.process.release()
	}
	if w.lifeline != nil {
		_ = w.lifeline.Close() // fails only if it is closed already
	}
	if conn := w.greeting.Swap(nil); conn != nil {
		_ = conn.Close() // likewise
	}
	w.mu.Lock()
	w.released = true
	if w.stderr != nil {
		_ = w.stderr.Close() // likewise
	}
	w.mu.Unlock()
	w.setLatest(nil, 0)
}
