package folderrpc

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// A Socket waits in its system calls, so the kernel wakes the very thread that goes on. With the runtime's poller,
// each message would wake three. It also carries a file descriptor with a message, unless a relay drops that.
type Socket struct {
	file *os.File
	// received came with the latest message, or is zero.
	received int
	rights   []byte
}

// NewSocket takes over a Unix stream socket.
func NewSocket(f *os.File) (*Socket, error) {
	defer f.Close() // which takes it from the poller
	fd, err := unix.FcntlInt(f.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.SetNonblock(fd, false); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return &Socket{file: os.NewFile(uintptr(fd), "folder socket"), rights: make([]byte, unix.CmsgLen(4))}, nil
}

// use calls do with the file descriptor, which stays open meanwhile, until no signal interrupts it.
func (s *Socket) use(do func(fd int) error) (err error) {
	raw, closed := s.file.SyscallConn()
	if closed == nil {
		closed = raw.Control(func(fd uintptr) {
			for err = unix.EINTR; errors.Is(err, unix.EINTR); {
				err = do(int(fd))
			}
		})
	}
	return errors.Join(closed, err)
}

func (s *Socket) Read(p []byte) (n int, err error) {
	var rights int
	err = s.use(func(fd int) (err error) {
		n, rights, _, _, err = unix.Recvmsg(fd, p, s.rights, unix.MSG_CMSG_CLOEXEC)
		return err
	})
	if err == nil && rights == len(s.rights) {
		s.closeReceived()
		s.received = int(le.Uint32(s.rights[unix.CmsgLen(0):]))
	}
	if err == nil && n == 0 {
		err = io.EOF
	}
	return max(n, 0), err
}

func (s *Socket) closeReceived() {
	if s.received != 0 {
		_ = unix.Close(s.received) // its sender reports any failed write
		s.received = 0
	}
}

// write sends fd too, unless that is zero.
func (s *Socket) write(parts [][]byte, fd int) error {
	var rights []byte
	if fd != 0 {
		rights = unix.UnixRights(fd)
	}
	return s.use(func(socket int) error {
		for len(parts) > 0 {
			n, err := unix.SendmsgBuffers(socket, parts, rights, nil, 0)
			if err != nil {
				return err
			}
			for rights = nil; len(parts) > 0 && n >= len(parts[0]); parts = parts[1:] {
				n -= len(parts[0])
			}
			if len(parts) > 0 {
				parts[0] = parts[0][n:]
			}
		}
		return nil
	})
}

// Close ends a call that is in progress. It is the one method that another goroutine may call.
func (s *Socket) Close() error {
	return errors.Join(s.use(func(fd int) error { return unix.Shutdown(fd, unix.SHUT_RDWR) }), s.file.Close())
}
