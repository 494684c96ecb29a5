package agent

import (
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/guest/wire"
)

const (
	bufferSize = 128 << 10
	// usualPipeSize is Linux's.
	usualPipeSize, largePipeSize = 64 << 10, 4 * bufferSize
)

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// expired is a deadline that interrupts a read or write at once.
var expired = time.Unix(1, 0)

// streams connect a command's standard file descriptors to its caller.
type streams struct {
	// child holds the command's ends. The agent keeps them open until the command exits, so that a
	// terminal that is closed and opened again does not read as finished.
	child    []int
	stdin    *os.File  // nil for a terminal, or with no input
	terminal *terminal // nil for pipes
	outputs  []*output
}

func openStreams(cmd wire.Command) (*streams, error) {
	s := new(streams)
	open := s.openPipes
	if cmd.Terminal != nil {
		open = s.openTerminal
	}
	if err := open(cmd); err != nil {
		s.closeUnstarted()
		return nil, err
	}
	return s, nil
}

func (s *streams) openPipes(cmd wire.Command) (err error) {
	const readEnd, writeEnd = 0, 1
	if cmd.Stdin == nil {
		null, err := unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return &os.PathError{Op: "open", Path: os.DevNull, Err: err}
		}
		s.child = append(s.child, null)
	} else if s.stdin, err = s.addPipe(writeEnd); err != nil {
		return err
	}
	// Streams that go to one writer share a pipe, which keeps them in order.
	for _, w := range slices.Compact([]io.Writer{cmd.Stdout, cmd.Stderr}) {
		pipe, err := s.addPipe(readEnd)
		if err != nil {
			return err
		}
		s.outputs = append(s.outputs, newOutput(pipe, w))
	}
	return nil
}

// addPipe gives the command its next file descriptor, and returns the other end. Only that end is
// non-blocking, which os.Pipe cannot arrange.
func (s *streams) addPipe(ours int) (*os.File, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, os.NewSyscallError("pipe", err)
	}
	if _, err := unix.FcntlInt(uintptr(ends[ours]), unix.F_SETFL, unix.O_NONBLOCK); err != nil {
		closeAll(ends[:]...)
		return nil, os.NewSyscallError("fcntl", err)
	}
	s.child = append(s.child, ends[1-ours])
	return os.NewFile(uintptr(ends[ours]), "pipe"), nil
}

func (s *streams) openTerminal(cmd wire.Command) error {
	t, device, err := openTerminal(cmd.Terminal.Size)
	if err != nil {
		return err
	}
	s.terminal, s.child, s.outputs = t, []int{device}, []*output{newOutput(t.master, cmd.Stdout)}
	return nil
}

// chown lets a user open its own streams again, as a program does that logs to /dev/stdout.
func (s *streams) chown(user *syscall.Credential) {
	for i, fd := range s.child {
		if isNull := i == 0 && s.stdin == nil && s.terminal == nil; user != nil && !isNull {
			_ = unix.Fchown(fd, int(user.Uid), int(user.Gid)) // the file descriptors work either way
		}
	}
}

func (s *streams) childFDs() []uintptr {
	fds := make([]uintptr, 3)
	for i := range fds {
		fds[i] = uintptr(s.child[min(i, len(s.child)-1)])
	}
	return fds
}

// closeUnstarted closes streams that were never started.
func (s *streams) closeUnstarted() {
	closeAll(s.child...)
	if s.stdin != nil {
		_ = s.stdin.Close()
	}
	for _, out := range s.outputs {
		_ = out.from.Close()
	}
}

// start sets the streams flowing. However the input ends, the command sees an end of file.
func (s *streams) start(cmd wire.Command, tasks *sync.WaitGroup) {
	for _, out := range s.outputs {
		tasks.Go(out.run)
	}
	switch _, open := cmd.Stdin.(openInput); {
	case open:
	case s.stdin != nil:
		tasks.Go(func() {
			enlargePipe(s.stdin)
			_ = copyStream(s.stdin, cmd.Stdin)
			_ = s.stdin.Close()
		})
	case cmd.Stdin != nil:
		tasks.Go(func() { s.terminal.writeInput(cmd.Stdin) })
	}
}

// finish tells the streams that the command has exited.
func (s *streams) finish() {
	closeAll(s.child...)
	if s.stdin != nil {
		_ = s.stdin.Close()
	}
	for _, out := range s.outputs {
		_ = out.from.SetDeadline(expired) // fails if the output has already seen its end
	}
}

// enlargePipe lets the agent and a command wake each other less often. It does nothing to a terminal.
func enlargePipe(f *os.File) {
	_ = control(f, func(fd int) error {
		_, err := unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, largePipeSize)
		return err
	})
}

// copyStream is io.Copy with a pooled buffer, and with no shortcut that would allocate another.
func copyStream(w io.Writer, r io.Reader) error {
	buf := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buf)
	_, err := io.CopyBuffer(struct{ io.Writer }{w}, struct{ io.Reader }{r}, buf[:])
	return err
}

// An output carries what a command writes to a pipe or terminal.
type output struct {
	from      *os.File
	to        io.Writer
	busy      bool          // the command has filled its pipe once
	delivered chan struct{} // closed after the last write to to
}

func newOutput(from *os.File, to io.Writer) *output {
	return &output{from: from, to: to, delivered: make(chan struct{})}
}

// Write drops everything once the reader has gone away, for the command has to go on.
func (o *output) Write(p []byte) (int, error) {
	if !o.busy && len(p) >= usualPipeSize {
		o.busy = true
		enlargePipe(o.from)
	}
	if _, err := o.to.Write(p); err != nil {
		o.to = io.Discard
	}
	return len(p), nil
}

// run reads for as long as any process holds the other end, so that none gets SIGPIPE.
func (o *output) run() {
	defer o.from.Close()
	held := errors.Is(copyStream(o, o.from), os.ErrDeadlineExceeded) && o.flush()
	o.to = nil
	close(o.delivered)
	if held && o.from.SetReadDeadline(time.Time{}) == nil {
		_, _ = io.Copy(io.Discard, struct{ io.Reader }{o.from})
	}
}

// flush delivers what was written before the command exited, and reports whether more may come.
// A background process may keep the pipe from ever being empty, so it stops after the pipe's capacity.
func (o *output) flush() (more bool) {
	const terminalCapacity = 1 << 20 // an upper bound; no ioctl tells
	buf := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buf)
	err := control(o.from, func(fd int) error {
		left, err := unix.FcntlInt(uintptr(fd), unix.F_GETPIPE_SZ, 0)
		if err != nil {
			left = terminalCapacity
		}
		for left > 0 {
			n, err := unix.Read(fd, buf[:])
			if n <= 0 {
				return err
			}
			_, _ = o.Write(buf[:n])
			left -= n
		}
		return unix.EAGAIN
	})
	return errors.Is(err, unix.EAGAIN)
}
