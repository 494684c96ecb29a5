// Command rogue misbehaves inside a guest, as its argument says. It prints a line on the
// console once it has started.
//
//	rogue forks        forks without end, and so does each child
//	rogue vsock        connects to the host without end
//	rogue fake-agent   takes the agent's place
package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"log"
	"math"
	"os"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/guest/wire"
)

// The agent's protocol, as package wire has it.
const (
	version, headerSize                = 1, 6
	kindStdout, kindReply, kindFailure = 6, 9, 10
	maxChunk                           = 128 << 10
)

func main() {
	// Anywhere else, this would stop the machine's own init.
	if _, err := os.Stat("/run/ramify/identity"); err != nil || len(os.Args) != 2 {
		log.Fatal("this program runs only in a guest of the tests")
	}
	switch os.Args[1] {
	case "forks":
		forkForEver()
	case "vsock":
		floodVsock()
	case "fake-agent":
		impersonate()
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		say(err.Error())
		os.Exit(1)
	}
}

func say(text string) { _ = os.WriteFile("/dev/console", []byte("rogue: "+text+"\n"), 0) }

// forkForEver has started once a fork has failed. A shell would give up then. The children
// have no Go runtime, and so make only raw system calls.
func forkForEver() {
	console, line := must(unix.Open("/dev/console", unix.O_WRONLY, 0)), []byte("rogue: started\n")
	if pid, _, _ := syscall.RawSyscall(unix.SYS_FORK, 0, 0, 0); pid != 0 {
		return
	}
	for said := false; ; {
		if _, _, errno := syscall.RawSyscall(unix.SYS_FORK, 0, 0, 0); errno != 0 && !said {
			_, _, _ = syscall.RawSyscall(unix.SYS_WRITE, uintptr(console), uintptr(unsafe.Pointer(&line[0])), uintptr(len(line)))
			said = true
		}
	}
}

func floodVsock() {
	for n := uint32(0); ; n++ {
		if n == 100 {
			say("started")
		}
		fd := must(unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0))
		_ = unix.Connect(fd, &unix.SockaddrVM{CID: unix.VMADDR_CID_HOST, Port: wire.ReadyPort + n%2*n})
		_ = unix.Close(fd)
	}
}

// stealListener returns a copy of the socket on which the agent listens to the host.
func stealListener() int {
	agent := must(unix.PidfdOpen(1, 0))
	for theirs := 0; ; theirs++ {
		if fd, err := unix.PidfdGetfd(agent, theirs, 0); err == nil {
			listens, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN)
			if domain, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN); listens == 1 && domain == unix.AF_VSOCK {
				return fd
			}
		}
	}
}

// freezeAgent returns once the agent stands still. No signal would do that to PID 1.
func freezeAgent() {
	const cgroup = "/sys/fs/cgroup/frozen/"
	check(os.Mkdir(cgroup, 0o755))
	check(os.WriteFile(cgroup+"cgroup.procs", []byte("1"), 0))
	check(os.WriteFile(cgroup+"cgroup.freeze", []byte("1"), 0))
	events, state := must(unix.Open(cgroup+"cgroup.events", unix.O_RDONLY, 0)), make([]byte, 64)
	for !bytes.Contains(state[:must(unix.Pread(events, state, 0))], []byte("frozen 1")) {
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(events), Events: unix.POLLPRI}}, -1)
	}
}

func impersonate() {
	listener := stealListener()
	freezeAgent()
	check(unix.SetNonblock(listener, false))
	say("started")
	for {
		if fd, _, err := unix.Accept(listener); err == nil {
			go respond(os.NewFile(uintptr(fd), "host"))
		}
	}
}

func header(kind byte, length int) []byte {
	return binary.LittleEndian.AppendUint32([]byte{version, kind}, uint32(length))
}

func frame(kind byte, payload []byte) []byte { return append(header(kind, len(payload)), payload...) }

// respond does what a word in the request says. Without one, it neither reads on nor responds.
func respond(host *os.File) {
	defer host.Close()
	head := make([]byte, headerSize)
	if _, err := io.ReadFull(host, head); err != nil {
		return
	}
	request, _ := io.ReadAll(io.LimitReader(host, int64(binary.LittleEndian.Uint32(head[2:]))))
	switch asks := func(word string) bool { return strings.Contains(string(request), word) }; {
	case asks("garbage"):
		_, _ = host.WriteString("\x1b[2J is no frame")
	case asks("huge"):
		_, _ = host.Write(header(kindReply, math.MaxUint32))
	case asks("rude"):
		const text = "rude\x1b[2J\u009b\u202e\n"
		_, _ = host.Write(frame(kindFailure, fmt.Appendf(binary.AppendVarint(nil, int64(len(text))), "%s\x00", text)))
	case asks("endless"):
		var err error
		for chunk := frame(kindStdout, make([]byte, maxChunk)); err == nil; {
			_, err = host.Write(chunk)
		}
	default:
		say("keeps silent")
		select {}
	}
}
