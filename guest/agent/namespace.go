package agent

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

var errNamespaceEnded = errors.New("process 1 of the namespace has exited")

// A namespace is a PID namespace. When its process 1 exits, the kernel kills all others in it.
type namespace interface {
	// fork starts another process in it, or fails with errNamespaceEnded.
	fork(spec forkSpec) (pid int, err error)
	// idle reports whether all its threads sleep.
	idle() bool
	// drops reports whether the kernel would discard a signal, since process 1 has no handler for it.
	drops(s unix.Signal) bool
	// ended reports whether process 1 has exited, or is exiting.
	ended() bool
	close()
}

// A forkSpec holds the arguments of [syscall.ForkExec].
type forkSpec struct {
	program string
	args    []string
	attr    *syscall.ProcAttr
}

func (s forkSpec) fork() (int, error) { return syscall.ForkExec(s.program, s.args, s.attr) }

// A pidNamespace is the real [namespace]. Its processes share a mount namespace too, which differs
// from the agent's only in /proc: every other mount propagates both ways.
type pidNamespace struct {
	proc   string      // the directory of process 1 in the agent's /proc
	calls  chan func() // run by the one thread whose children are born in the namespace
	closed chan struct{}
}

func (kernel) newNamespace(spec forkSpec, power func(how int)) (_ namespace, pid int, err error) {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""); err != nil {
		return nil, 0, fmt.Errorf("share the mounts: %w", err)
	}
	if program, _ := filepath.EvalSymlinks(spec.program); filepath.Base(program) == "systemd" {
		delegateControllers()
	}
	ns := &pidNamespace{calls: make(chan func()), closed: make(chan struct{})}
	go ns.serve(make(chan struct{}))
	var requests *powerRequests
	ns.call(func() {
		if err = unshareThread(); err == nil {
			requests = interceptPowerRequests()
			pid, err = forkInit(spec)
		}
	})
	ns.proc = "/proc/" + strconv.Itoa(pid)
	if requests != nil {
		go requests.serve(ns, power)
	}
	if err != nil {
		ns.close()
		return nil, 0, err
	}
	return ns, pid, nil
}

func unshareThread() error {
	if err := unix.Unshare(unix.CLONE_NEWNS | unix.CLONE_NEWPID); err != nil {
		return fmt.Errorf("make a PID namespace (the kernel needs CONFIG_PID_NS): %w", err)
	}
	return os.NewSyscallError("make /proc private", unix.Mount("", "/proc", "", unix.MS_PRIVATE, ""))
}

// serve runs the calls on a thread that ends with it. That cannot be the main thread, for which
// /proc/1 stands, and which the runtime would keep.
func (ns *pidNamespace) serve(locked chan<- struct{}) {
	runtime.LockOSThread()
	close(locked)
	if unix.Gettid() == os.Getpid() {
		next := make(chan struct{})
		go ns.serve(next)
		<-next
		runtime.UnlockOSThread()
		return
	}
	for {
		select {
		case do := <-ns.calls:
			do()
		case <-ns.closed:
			return
		}
	}
}

// call does nothing once the namespace is closed.
func (ns *pidNamespace) call(do func()) {
	done := make(chan struct{})
	select {
	case ns.calls <- func() { do(); close(done) }:
		<-done
	case <-ns.closed:
	}
}

func (ns *pidNamespace) close() { close(ns.closed) }

func (ns *pidNamespace) fork(spec forkSpec) (int, error) {
	pid, err := 0, errNamespaceEnded
	ns.call(func() { pid, err = spec.fork() })
	// See pid_namespaces(7).
	if errors.Is(err, unix.ENOMEM) && ns.ended() {
		return 0, errNamespaceEnded
	}
	return pid, err
}

// ended relies on a process giving up its namespaces before the kernel kills the others.
func (ns *pidNamespace) ended() bool {
	_, err := os.Readlink(ns.proc + "/ns/mnt")
	return err != nil
}

func (ns *pidNamespace) idle() bool {
	threads, _ := filepath.Glob(ns.proc + "/root/proc/[0-9]*/task/*/stat")
	for _, path := range threads {
		// The state follows the name, which may hold anything. A thread that is gone was busy exiting.
		stat, _ := os.ReadFile(path)
		state := string(stat[strings.LastIndexByte(string(stat), ')')+1:])
		if len(state) < 2 || state[1] == 'R' || state[1] == 'D' {
			return false
		}
	}
	return len(threads) > 0
}

func (ns *pidNamespace) drops(s unix.Signal) bool {
	// A signal that sigtimedwait(2) waits for shows as not blocked. tini spends its life there.
	waits := func() bool {
		function, _ := os.ReadFile(ns.proc + "/wchan")
		return strings.Contains(string(function), "sigtimedwait")
	}
	if s == unix.SIGKILL || waits() {
		return false
	}
	for _, set := range []string{"SigBlk", "SigIgn", "SigCgt"} {
		if mask, err := strconv.ParseUint(statusField(ns.proc, set), 16, 64); err != nil || mask>>uint(s-1)&1 != 0 {
			return false
		}
	}
	return !waits()
}

// statusField returns the value of a line of proc_pid_status(5), or "".
func statusField(proc, key string) string {
	status, _ := os.ReadFile(proc + "/status")
	_, rest, _ := strings.Cut(string(status), "\n"+key+":\t")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}
