package sandbox

import (
	"bufio"
	"errors"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/vmm/api"
)

// A terminalUser is a user at a terminal of 100 by 30 on which ramify runs.
type terminalUser struct {
	t      *testing.T
	cmd    *exec.Cmd
	pty    *os.File
	screen *bufio.Reader
	modes  unix.Termios // before ramify started
}

func startInTerminal(t *testing.T, r harness.CLI, args ...string) *terminalUser {
	t.Helper()
	outer, inner, err := pty.Open()
	check(t, err)
	defer inner.Close()
	t.Cleanup(func() { _ = outer.Close() })
	s := &terminalUser{t: t, cmd: r.Command(harness.Context(t), args...), pty: outer, screen: bufio.NewReader(outer)}
	s.resize(100, 30)
	s.modes = s.currentModes()
	s.cmd.Stdin, s.cmd.Stdout, s.cmd.Stderr = inner, inner, inner
	s.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	check(t, s.cmd.Start())
	return s
}

func (s *terminalUser) currentModes() unix.Termios {
	s.t.Helper()
	modes, err := unix.IoctlGetTermios(int(s.pty.Fd()), unix.TCGETS)
	check(s.t, err)
	return *modes
}

func (s *terminalUser) resize(cols, rows uint16) {
	s.t.Helper()
	check(s.t, pty.Setsize(s.pty, &pty.Winsize{Cols: cols, Rows: rows}))
}

func (s *terminalUser) press(keys string) {
	s.t.Helper()
	_, err := s.pty.WriteString(keys)
	check(s.t, err)
}

// await reads the screen up to text, and returns what it has read.
func (s *terminalUser) await(text string) string {
	s.t.Helper()
	var seen strings.Builder
	for !strings.HasSuffix(seen.String(), text) {
		b, err := s.screen.ReadByte()
		if err != nil {
			s.t.Fatalf("the screen shows %q, and no %q: %v", seen.String(), text, err)
		}
		seen.WriteByte(b)
	}
	return seen.String()
}

// leave waits for ramify's end, and checks its code and the terminal's modes.
func (s *terminalUser) leave(code int) {
	s.t.Helper()
	rest, _ := io.ReadAll(s.screen) // it ends with EIO
	_ = s.cmd.Wait()                // the code is checked below
	if got := s.cmd.ProcessState.ExitCode(); got != code {
		s.t.Errorf("the exit code is %d, want %d, after %q", got, code, rest)
	}
	equal(s.t, "the terminal's mode", s.currentModes(), s.modes)
}

// keyReporter reports each key and signal that it gets.
const keyReporter = `
import os, signal, sys
heard = {signal.SIGWINCH, signal.SIGINT, signal.SIGUSR1}
signal.pthread_sigmask(signal.SIG_BLOCK, heard)
print("size", *os.get_terminal_size())
print("read", input().upper())
while (got := signal.sigwait(heard)) != signal.SIGUSR1:
    print(got.name, *os.get_terminal_size())
sys.exit(7)
`

func TestATerminalPassesKeysSizesAndSignals(t *testing.T) {
	s := startInTerminal(t, linux(t), "exec", "-it", linuxVM, "--", "python3", "-c", keyReporter)
	s.await("size 100 30\r\n")
	s.press("hellx\x7fo\r")
	// Only the guest's terminal may echo.
	equal(t, "the screen", s.await("read HELLO\r\n"), "hellx\b \bo\r\nread HELLO\r\n")
	s.resize(60, 20)
	s.await("SIGWINCH 60 20")
	s.press("\x03")
	s.await("SIGINT")
	check(t, s.cmd.Process.Signal(syscall.SIGUSR1))
	s.leave(7)
}

func TestATerminalIsRestoredHoweverTheCommandEnds(t *testing.T) {
	r := linux(t)
	startInTerminal(t, r, "exec", "-it", "missing", "--", "sh").leave(125)

	const name = "interactive"
	for _, c := range []struct {
		code int
		end  func(*terminalUser)
	}{
		{130, func(s *terminalUser) { check(t, s.cmd.Process.Signal(syscall.SIGHUP)) }},
		{125, func(*terminalUser) { r.Must("rm", name) }},
	} {
		s := startInTerminal(t, r, "run", "-it", "--name", name, "--mem", linuxMemory, "python", "--", "sh", "-c", "tty; exec cat")
		s.await("/dev/pts/")
		equal(t, "the terminal's line editing", s.currentModes().Lflag&unix.ICANON, 0)
		c.end(s)
		s.leave(c.code)
		if slices.ContainsFunc(harness.MustJSON[[]api.Sandbox](r, "ls"), func(vm api.Sandbox) bool { return vm.Name == name }) {
			t.Fatal("run left its VM")
		}
	}
}

func TestTheConsoleIsFollowedWithoutItsControlCodes(t *testing.T) {
	r := linux(t)
	s := startInTerminal(t, r, "logs", "-f", linuxVM)
	r.Sh(linuxVM, `printf 'first\n' >/dev/console`)
	s.await("first")
	r.Sh(linuxVM, `printf '\033]0;title\007last\n' >/dev/console`)
	contains(t, "the screen", s.await("last"), "�]0;title�last")
	s.press("\x03")
	s.leave(130)
}

func TestASignalReachesACommandWithoutATerminal(t *testing.T) {
	cmd := linux(t).Command(harness.Context(t), "exec", linuxVM, "--", "sh", "-c", "echo ready; exec sleep 9999")
	stdout, err := cmd.StdoutPipe()
	check(t, errors.Join(err, cmd.Start()))
	_, err = bufio.NewReader(stdout).ReadString('\n')
	check(t, errors.Join(err, cmd.Process.Signal(syscall.SIGUSR2)))
	_ = cmd.Wait() // the code is checked below
	equal(t, "the exit code", cmd.ProcessState.ExitCode(), 128+int(syscall.SIGUSR2))
}
