package emulated

import (
	"errors"
	"io"
	"net"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// proxy joins a client's connection to one on the channel until either side has gone, and closes both.
func proxy(client net.Conn, inner *conn) {
	var inwards sync.WaitGroup
	inwards.Go(func() {
		// Whatever stopped the copy, the server may still have a reply on its way, so only a client's departure closes.
		_ = pour(inner, client)
		_ = inner.CloseWrite()
		if awaitDeparture(client) {
			_ = inner.Close()
		}
	})

	if pour(client, inner) == nil {
		if half, ok := client.(interface{ CloseWrite() error }); ok {
			_ = half.CloseWrite()
			inner.awaitHangUp(inner.closed)
		}
	}
	_ = client.Close()
	_ = inner.Close()
	inwards.Wait()
}

// pour copies until the end of src. Its buffer is large because each write costs the emulated CPU an interrupt.
func pour(dst io.Writer, src io.Reader) error {
	_, err := io.CopyBuffer(struct{ io.Writer }{dst}, struct{ io.Reader }{src}, make([]byte, 64<<10))
	return err
}

// awaitDeparture tells a client's close from its half-close, which both read as an end of file. It returns true once both
// directions have ended, and false if that cannot be known or the connection is closed here.
func awaitDeparture(client net.Conn) bool {
	socket, ok := client.(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return false
	}
	// The runtime calls this again at each change of the socket's state.
	return raw.Read(func(fd uintptr) bool {
		state := []unix.PollFd{{Fd: int32(fd)}}
		for {
			if _, err := unix.Poll(state, 0); !errors.Is(err, unix.EINTR) {
				return state[0].Revents&(unix.POLLHUP|unix.POLLERR) != 0
			}
		}
	}) == nil
}
