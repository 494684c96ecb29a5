package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/snapshot/repair"
	"github.com/ramify-vmm/ramify/vmm/daemon/control"
	"github.com/ramify-vmm/ramify/vmm/internal/home"
	"github.com/ramify-vmm/ramify/vmm/internal/osutil"
	"github.com/ramify-vmm/ramify/vmm/internal/unixsock"
)

// errTaken means that another daemon serves the home, and is ready.
var errTaken = errors.New("a daemon already serves the home")

// draftSocket is the socket's name until the daemon is ready, so that no
// command connects to one that may yet fail to start.
const draftSocket = home.SocketName + ".new"

// A homeLock is two locks. The lock file is held for the daemon's life. The
// directory itself is locked while a daemon starts or ends. So whoever locks the
// directory finds either a daemon that responds or a free home, and nobody has to poll.
type homeLock struct {
	repairs *repair.Report
	dir     *os.File
	lock    *os.File
	retract func() error // locks the directory and removes the socket, once
}

func lockHome(ctx context.Context, path string, notify func(string)) (_ *homeLock, err error) {
	if err := makeDurably(path); err != nil {
		return nil, fmt.Errorf("make the home: %w", err)
	}
	dir, err := lockDir(ctx, path, notify)
	if err != nil {
		return nil, err
	}
	h := &homeLock{dir: dir, repairs: &repair.Report{Root: path}}
	if h.lock, err = h.lockFile(ctx, path); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	h.repairs.Socket(home.Socket(path))
	h.repairs.Socket(filepath.Join(path, draftSocket))
	h.retract = sync.OnceValue(func() error {
		return errors.Join(osutil.Flock(dir, unix.LOCK_EX), h.remove(draftSocket), h.remove(home.SocketName))
	})
	return h, nil
}

// lockFile needs the directory's lock. It probes the socket too, since either file may have been removed under a daemon.
func (h *homeLock) lockFile(ctx context.Context, path string) (*os.File, error) {
	taken := fmt.Errorf("%w %s; `ramify shutdown` ends it", errTaken, path)
	_, probeErr := control.Probe(ctx, path)
	if probeErr == nil {
		return nil, taken
	}
	file := filepath.Join(path, lockName)
	h.repairs.Output(file)
	lock, err := os.OpenFile(file, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("lock the home: %w", err)
	}
	const pidFormat = "%-10d\n"
	switch err = osutil.Flock(lock, unix.LOCK_EX|unix.LOCK_NB); {
	case err == nil:
		if _, err := fmt.Fprintf(lock, pidFormat, os.Getpid()); err != nil {
			_ = lock.Truncate(0) // it serves only the message below
		}
		return lock, nil
	case !errors.Is(err, unix.EWOULDBLOCK):
	case errors.Is(probeErr, control.ErrNotRunning):
		remedy, pid := "send its process SIGTERM", 0
		if _, err := fmt.Fscan(lock, &pid); err == nil {
			remedy = fmt.Sprintf("end it with `kill %d`", pid)
		}
		err = fmt.Errorf("a daemon runs in %s, but its socket has been removed; %s, which loses no VM, and try again", path, remedy)
	default:
		err = taken
	}
	return nil, errors.Join(err, lock.Close())
}

// lockDir waits until no other daemon is starting or ending in the home.
func lockDir(ctx context.Context, path string, notify func(string)) (*os.File, error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("open the home: %w", err)
	}
	if osutil.Flock(dir, unix.LOCK_EX|unix.LOCK_NB) == nil {
		return dir, nil
	}
	notify("waiting for another daemon to start or end")

	// flock cannot be interrupted. If the caller gives up, the goroutine ends
	// when it gets the lock, and releases it.
	taken := make(chan error)
	go func() {
		select {
		case taken <- osutil.Flock(dir, unix.LOCK_EX):
		case <-ctx.Done():
			_ = dir.Close() // nothing was written
		}
	}()
	select {
	case err := <-taken:
		if err != nil {
			return nil, errors.Join(fmt.Errorf("lock the home: %w", err), dir.Close())
		}
		return dir, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (h *homeLock) path(name string) string { return unixsock.Path(h.dir, name) }

func (h *homeLock) remove(name string) error { return osutil.RemoveFile(h.path(name)) }

// listen makes the socket, under its draft name.
func (h *homeLock) listen(ctx context.Context) (net.Listener, error) {
	if err := errors.Join(h.remove(draftSocket), h.remove(home.SocketName)); err != nil {
		return nil, err
	}
	// bind gives the file the socket's own mode, so it is private from the start.
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		var chmodErr error
		err := raw.Control(func(fd uintptr) { chmodErr = unix.Fchmod(int(fd), 0o600) })
		return errors.Join(err, chmodErr)
	}}
	l, err := config.Listen(ctx, "unix", h.path(draftSocket))
	if err != nil {
		return nil, fmt.Errorf("make the socket in %s: %w", h.dir.Name(), err)
	}
	return &listener{Listener: l, lock: h}, nil
}

// publish gives the socket its name and lets others look.
func (h *homeLock) publish() error {
	if err := os.Rename(h.path(draftSocket), h.path(home.SocketName)); err != nil {
		return err
	}
	return osutil.Flock(h.dir, unix.LOCK_UN)
}

// release frees the home. The directory is unlocked last.
func (h *homeLock) release() error {
	// Unlocking, unlike closing, also covers a child between its fork and its exec.
	return errors.Join(h.retract(), osutil.Flock(h.lock, unix.LOCK_UN), h.lock.Close(), osutil.Flock(h.dir, unix.LOCK_UN), h.dir.Close())
}

// A listener locks the directory before it stops accepting.
type listener struct {
	net.Listener
	lock *homeLock
}

func (l *listener) Close() error { return errors.Join(l.lock.retract(), l.Listener.Close()) }
