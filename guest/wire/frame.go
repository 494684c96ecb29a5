package wire

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
)

const (
	// version changes only when old peers would misread a frame. Snapshots keep old agents
	// alive, so prefer a new request kind with a [Capability], or new fields at the end of a message.
	version = 1

	headerSize  = 6
	maxPayload  = 4 << 20
	maxChunk    = 128 << 10 // of a stream, in one frame
	maxResponse = 64 << 10  // of a guest's last frame, unless its call has a large response
	readAhead   = 512       // enough to take a small call's frames in one read
)

type kind byte

// The values of these constants are part of the protocol: add at the end of a block.
const (
	// From the host.
	kindInput kind = 1 + iota
	kindInputEnd
	kindSignal
	kindResize
	kindCancel

	// From the guest.
	kindStdout
	kindStderr
	kindCredit
	kindResponse
	kindFailure
	kindItems
)

// Requests.
const (
	kindPing kind = 32 + iota
	kindSetClock
	kindRenew
	kindExec
	kindEval
	kindStartJob
	kindJobs
	kindJobOutput
	kindKillJob
	kindReadFile
	kindWriteFile
	kindReadTar
	kindWriteTar
	kindChmod
	kindChown
	kindMkdir
	kindTruncate
	kindRename
	kindCopy
	kindSymlink
	kindReadlink
	kindListDir
	kindStop
	kindCheckpoint
	kindStartEntrypoint
	kindEntrypointOutput
	kindPut
	kindListTree
	kindReadTree
	kindWriteTree
	kindFreeze
	kindMountFolders
	kindStartProcess
	kindAttachProcess
	kindListProcesses
	kindWriteProcess
	kindSignalProcess
	kindResizeProcess
	kindStatPlace
	kindMakeDir
	kindMovePlace
	kindRemovePlace
	kindListPlace
	kindReadPlace
	kindWritePlace
	kindWatchPlace
	kindUsage
)

// A framer carries frames over one connection. Any goroutine may send; one at a time may receive.
type framer struct {
	r          *bufio.Reader
	header     [headerSize]byte
	payload    []byte
	checkFrame func(k kind, length int) error // if set, checks a frame before its payload is read

	mu  sync.Mutex
	w   io.Writer // guarded by mu
	out []byte    // guarded by mu
}

func newFramer(conn io.ReadWriter) *framer {
	return &framer{r: bufio.NewReaderSize(conn, readAhead), w: conn}
}

// send uses a single write, since each one costs the guest an interrupt or an exit.
func (f *framer) send(k kind, payload []byte) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.out = append(f.out[:0], version, byte(k))
	f.out = binary.LittleEndian.AppendUint32(f.out, uint32(len(payload)))
	f.out = append(f.out, payload...)
	_, err := f.w.Write(f.out)
	return err
}

// sendEmpty sends n frames that have no payload.
func (f *framer) sendEmpty(k kind, n int) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	header := [headerSize]byte{version, byte(k)}
	_, err := f.w.Write(slices.Repeat(header[:], n))
	return err
}

// receive returns the next frame, whose payload is valid until the next call.
func (f *framer) receive() (kind, []byte, error) {
	if err := f.fill(f.header[:]); err != nil {
		return 0, nil, err
	}
	if v := f.header[0]; v != version {
		return 0, nil, fmt.Errorf("%w: the peer speaks version %d, not %d; `ramify restart VM` boots its disk with the current agent",
			ErrProtocol, v, version)
	}
	length := binary.LittleEndian.Uint32(f.header[2:])
	if length > maxPayload {
		return 0, nil, frameTooLong(int(length), maxPayload)
	}
	k := kind(f.header[1])
	if f.checkFrame != nil {
		if err := f.checkFrame(k, int(length)); err != nil {
			return 0, nil, err
		}
	}
	// The buffer grows with what arrives, not with what the header claims.
	f.payload = f.payload[:0]
	for have := 0; have < int(length); have = len(f.payload) {
		n := min(int(length)-have, maxChunk)
		f.payload = slices.Grow(f.payload, n)[:have+n]
		if err := f.fill(f.payload[have:]); err != nil {
			return 0, nil, err
		}
	}
	return k, f.payload, nil
}

func frameTooLong(length, limit int) error {
	return fmt.Errorf("%w: a frame of %d bytes is over the limit of %d", ErrProtocol, length, limit)
}

func (f *framer) fill(p []byte) error {
	_, err := io.ReadFull(f.r, p)
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrBroken, err)
	}
	return nil
}

// A frameWriter sends a stream as frames of one kind.
type frameWriter struct {
	frames *framer
	kind   kind
}

func (w frameWriter) Write(p []byte) (int, error) {
	sent := 0
	for chunk := range slices.Chunk(p, maxChunk) {
		if err := w.frames.send(w.kind, chunk); err != nil {
			return sent, fmt.Errorf("%w: %w", ErrBroken, err)
		}
		sent += len(chunk)
	}
	return sent, nil
}
