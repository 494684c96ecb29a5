package workerclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/kvm"
	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/disks"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/lazy"
	"github.com/ramify-vmm/ramify/vmm/internal/workerrpc"
)

// Stores are where a worker's layers and overlays are kept.
type Stores struct {
	Store *snapshot.Store
	Disks *disks.Service
	Pulls *lazy.Service
}

// Options says what to start.
type Options struct {
	Program string // the path of ramify-worker
	Socket  string // a new path, which must stay valid
	Stores
	Memory  int64
	CPUs    int
	Tracker string
	// Unconfined leaves the worker all of its user's rights.
	Unconfined bool
}

// Start starts a worker and waits for its empty machine.
func Start(ctx context.Context, o Options) (*Worker, error) {
	w := newWorker(o.Socket, o.Stores)
	w.size = Size{Memory: o.Memory, CPUs: o.CPUs}
	if err := w.start(ctx, o); err != nil {
		return nil, errors.Join(fmt.Errorf("starting a worker: %w", err), w.Kill())
	}
	return w, nil
}

func (w *Worker) start(ctx context.Context, o Options) error {
	if err := w.spawn(o); err != nil {
		return err
	}
	config := workerrpc.Config{Memory: o.Memory, CPUs: o.CPUs, Tracker: o.Tracker, Unconfined: o.Unconfined}
	if err := workerrpc.Send(w.control, config, noFiles); err != nil {
		return w.process.explain(ctx, err)
	}
	response, err := awaitResponse[workerrpc.DescribeResponse](ctx, w, w.control)
	w.setVersion(response)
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
	marker, err := o.Store.TempFile()
	if err != nil {
		return err
	}
	defer marker.Close()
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
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	theirs := os.NewFile(uintptr(pair[1]), "control")
	defer theirs.Close()
	if w.control, err = workerrpc.FileConn(os.NewFile(uintptr(pair[0]), "control")); err != nil {
		return err
	}
	// With a scheduler slot to spare for each vCPU and for the two devices with an ioeventfd, none waits for one
	// when it leaves the kernel. Huge pages would make 6 MiB of a heap of 1 MiB.
	env := []string{fmt.Sprintf("GOMAXPROCS=%d", o.CPUs+4), "GODEBUG=disablethp=1," + os.Getenv("GODEBUG")}
	fd, err := unix.MemfdCreate("ramify-worker-stderr", unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	stderr := os.NewFile(uintptr(fd), "stderr")
	if w.process, err = spawn(program, env, null, stderr, stderr, theirs, listener, system.File(), marker); err != nil {
		return errors.Join(err, stderr.Close())
	}
	w.process.stderr.Store(stderr)
	return nil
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
