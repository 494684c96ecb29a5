package emuhost

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// The kernel passes a parameter that it does not know to init as a variable.
	roleVariable = "RAMIFY_EMULATED_ROLE"
	roleInit     = "init"
	roleServer   = "server"

	binDir  = "/bin"
	diskDir = "/data"

	// channelFD is where the server finds the channel's port.
	channelFD = 3
)

// IsInit reports whether this process was started by an emulated host, and so must call Init before it does anything else.
func IsInit() bool {
	switch os.Getenv(roleVariable) {
	case roleInit:
		return os.Getpid() == 1
	case roleServer:
		return os.Getppid() == 1
	}
	return false
}

// Init prepares the emulated host, runs serve, and powers off. serve's context ends when Relay's does, and Relay returns
// serve's error. Init returns only if the host is too broken for that; the caller then prints the error and exits.
//
// PID 1 must wait for every orphan, which would take the exit statuses that os/exec waits for. So it runs this executable again,
// and serve is called in that process.
func Init(serve func(context.Context, Inside) error) error {
	if !IsInit() {
		return errors.New("this process is not the init of an emulated host")
	}
	if os.Getpid() != 1 {
		if err := runServer(serve); err != nil {
			return err
		}
		syscall.Exit(0)
	}
	if err := runHost(); err != nil {
		// Exiting would panic the kernel, whose backtrace would hide this line.
		fmt.Fprintf(os.Stderr, "emulated host: %v\n", err)
		_ = unix.IoctlSetInt(unix.Stderr, unix.TCSBRK, 1) // tcdrain
	}
	// Silences the kernel's last message, which would end up in the log.
	_ = setConsoleLevel(0)
	return fmt.Errorf("power off: %w", unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF))
}

func runServer(serve func(context.Context, Inside) error) error {
	// A program that the server starts is not the server, even once it is an orphan.
	if err := os.Unsetenv(roleVariable); err != nil {
		return err
	}
	unix.CloseOnExec(channelFD)
	if err := unix.SetNonblock(channelFD, true); err != nil {
		return fmt.Errorf("open the channel: %w", err)
	}
	s := server{inside: Inside{Dir: diskDir, Log: os.Stderr}, setTime: stepWallClock, serve: serve}
	return s.run(os.NewFile(channelFD, "channel"))
}

// runHost is the life of PID 1.
func runHost() error {
	if err := prepareSystem(); err != nil {
		return err
	}
	channel, log, err := openPorts()
	if err != nil {
		return err
	}
	defer channel.Close()
	defer log.Close()
	if err := mountDisk(); err != nil {
		return err
	}
	// Linux caches a drive's content only while someone holds it open.
	kernel, err := openDrive(kernelDrive)
	if err != nil {
		return err
	}
	defer kernel.Close()
	pins, err := pinKVM()
	if err != nil {
		return err
	}
	// Closing them would have the kernel patch itself after all.
	defer runtime.KeepAlive(pins)
	pinCgroups()
	// The server inherits its CPUs from the thread that starts it.
	runtime.LockOSThread()
	if err := startCPUs(); err != nil {
		return err
	}
	err = superviseServer(channel, log)
	endProcesses()
	return errors.Join(err, unmountDisk())
}

// superviseServer starts the server and reaps orphans until it has exited.
func superviseServer(channel, log *os.File) error {
	null, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	defer null.Close()
	server, err := syscall.ForkExec("/init", []string{"/init"}, &syscall.ProcAttr{
		Env:   []string{roleVariable + "=" + roleServer, "PATH=" + binDir, "HOME=/run"},
		Files: []uintptr{null.Fd(), log.Fd(), log.Fd(), channelFD: channel.Fd()},
	})
	if err != nil {
		return fmt.Errorf("start the server: %w", err)
	}
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, 0, nil)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return fmt.Errorf("wait for the server: %w", err)
		case pid != server:
		case status.Signaled():
			return fmt.Errorf("the server was ended by %s", unix.SignalName(status.Signal()))
		case status.ExitStatus() != 0:
			return fmt.Errorf("the server exited with status %d", status.ExitStatus())
		default:
			return nil
		}
	}
}

// endProcesses ends whatever the server left running on the emulated host, since that may hold files on the disk.
func endProcesses() {
	_ = unix.Kill(-1, unix.SIGKILL)
	for {
		if _, err := unix.Wait4(-1, nil, 0, nil); errors.Is(err, unix.ECHILD) {
			return
		}
	}
}
