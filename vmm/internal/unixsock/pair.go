package unixsock

import (
	"errors"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// Pair returns two sockets that are connected to each other. kind is such as unix.SOCK_STREAM.
func Pair(kind int) (a, b net.Conn, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	first, second := os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket")
	defer first.Close()
	defer second.Close()
	if a, err = net.FileConn(first); err != nil {
		return nil, nil, err
	}
	if b, err = net.FileConn(second); err != nil {
		return nil, nil, errors.Join(err, a.Close())
	}
	return a, b, nil
}
