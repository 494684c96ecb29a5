package harness

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A Process is a live process on this machine.
type Process struct {
	PID int
	// Name is that of its executable, such as "ramify" or "ramify-worker".
	Name string
}

// Processes lists the home's commands, daemon, workers and emulator. Workers on
// the emulated host are not visible.
func (h *Home) Processes() ([]Process, error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	var found []Process
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if name, ok := h.owns(pid); ok {
				found = append(found, Process{PID: pid, Name: name})
			}
		}
	}
	return found, nil
}

// owns is true of a process that runs one of the home's programs or descends
// from one. Workers inherit no environment, so it takes both signs.
func (h *Home) owns(pid int) (name string, ok bool) {
	exe, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
	if err != nil {
		return "", false // it has ended, or is another user's
	}
	if filepath.Dir(exe) == h.bin() {
		return filepath.Base(exe), true
	}
	env, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
	return filepath.Base(exe), err == nil && slices.Contains(strings.Split(string(env), "\x00"), h.homeVariable())
}

// Kill sends SIGKILL to each of the home's processes, and waits until none is left.
func (h *Home) Kill() error {
	for {
		left, err := h.Processes()
		if err != nil || len(left) == 0 {
			return err
		}
		for _, p := range left {
			if err := h.KillProcess(p.PID); err != nil {
				return err
			}
		}
	}
}

// KillProcess sends SIGKILL to a process and waits until it has ended. It does
// nothing unless the process is the home's.
func (h *Home) KillProcess(pid int) error {
	fd, err := unix.PidfdOpen(pid, 0)
	if errors.Is(err, unix.ESRCH) {
		return nil
	} else if err != nil {
		return fmt.Errorf("open process %d: %w", pid, err)
	}
	pidfd := os.NewFile(uintptr(fd), "pidfd")
	defer pidfd.Close()
	// Checked while the pidfd is open, so the signal cannot reach a later process with its number.
	if _, ok := h.owns(pid); !ok {
		return nil
	}
	if err := unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0); err != nil && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("kill process %d: %w", pid, err)
	}
	for {
		if _, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, -1); !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("poll", err)
		}
	}
}
