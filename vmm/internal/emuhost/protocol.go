package emuhost

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"syscall"
)

// Both sides are the same executable, so the protocol needs no version.

// A request opens every connection on the channel.
type request struct {
	Op  operation
	Arg string `json:",omitempty"`
}

type operation string

const (
	opConnect operation = "connect" // inwards; Arg names the listener, and the client's bytes follow unframed
	opControl operation = "control" // the response is a hello; the relay's end of file asks the server to stop
	opReady   operation = "ready"   // the server is about to serve
	opFinish  operation = "finish"  // the server has returned; its outcome follows
	opTime    operation = "time"    // the response to each byte is the wall clock
	opFree    operation = "free"    // the outcome is the bytes that are free beside the disk image

	// The methods of hostio.Host.
	opPrepare   operation = "prepare"
	opOpen      operation = "open"
	opMakeImage operation = "make-image"
	opOpenFile  operation = "open-file"
)

// A hello is what the server needs to know of the relay.
type hello struct {
	Listeners []string
	Settings  []byte
}

// A frame is a kind, a 32-bit length and that many bytes.
type frameKind byte

const (
	frameRequest  frameKind = iota + 1 // a request, as JSON
	frameHello                         // a hello, as JSON
	frameProgress                      // a line for the user
	frameOutcome                       // an outcome, as JSON; ends a call or a run of content
	frameData                          // content
	frameZeros                         // content that is all zeros; the bytes are left out
)

const (
	headerSize = 5
	maxMessage = 16 << 20
	chunkSize  = 128 << 10
)

var errBroken = errors.New("the channel between the emulated host and its relay broke")

func putHeader(p []byte, kind frameKind, size int) {
	p[0] = byte(kind)
	binary.BigEndian.PutUint32(p[1:], uint32(size))
}

func readHeader(r io.Reader) (frameKind, int, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return 0, 0, errBroken
	}
	size := binary.BigEndian.Uint32(header[1:])
	if size > maxMessage {
		return 0, 0, fmt.Errorf("%w: a frame of %d bytes", errBroken, size)
	}
	return frameKind(header[0]), int(size), nil
}

func writeJSON(w io.Writer, kind frameKind, v any) error {
	body, err := json.Marshal(v)
	if err != nil {
		return err
	}
	frame := make([]byte, headerSize, headerSize+len(body))
	putHeader(frame, kind, len(body))
	_, err = w.Write(append(frame, body...))
	return err
}

func readJSON(r io.Reader, want frameKind, v any) error {
	kind, size, err := readHeader(r)
	if err != nil {
		return err
	}
	if kind != want {
		return fmt.Errorf("%w: a frame of kind %d in place of %d", errBroken, kind, want)
	}
	return readBody(r, size, v)
}

func readBody(r io.Reader, size int, v any) error {
	// The size is only a claim, so memory is taken as the bytes arrive.
	body, err := io.ReadAll(io.LimitReader(r, int64(size)))
	if err != nil || len(body) < size {
		return errBroken
	}
	return json.Unmarshal(body, v)
}

// An outcome is how a call ended.
type outcome struct {
	Value   string `json:",omitempty"`
	Failed  bool   `json:",omitempty"`
	Message string `json:",omitempty"`
	Matches []int  `json:",omitempty"` // indices into sentinels
}

// sentinels are the errors that errors.Is still finds on the other side.
var sentinels = []error{
	fs.ErrNotExist, fs.ErrPermission, fs.ErrInvalid, errors.ErrUnsupported, syscall.ENOSPC,
	context.Canceled, context.DeadlineExceeded,
}

func writeOutcome(w io.Writer, value string, err error) error {
	o := outcome{Value: value}
	if err != nil {
		o.Failed, o.Message = true, err.Error()
		for i, sentinel := range sentinels {
			if errors.Is(err, sentinel) {
				o.Matches = append(o.Matches, i)
			}
		}
	}
	return writeJSON(w, frameOutcome, o)
}

func (o outcome) err() error {
	if !o.Failed {
		return nil
	}
	e := &remoteError{message: o.Message}
	for _, i := range o.Matches {
		if i >= 0 && i < len(sentinels) {
			e.matches = append(e.matches, sentinels[i])
		}
	}
	return e
}

type remoteError struct {
	message string
	matches []error
}

func (e *remoteError) Error() string   { return e.message }
func (e *remoteError) Unwrap() []error { return e.matches }

// readOutcome passes on lines of progress until the call ends. progress may be nil.
func readOutcome(r io.Reader, progress func(string)) (string, error) {
	for {
		kind, size, err := readHeader(r)
		if err != nil {
			return "", err
		}
		switch kind {
		case frameProgress:
			var line string
			if err := readBody(r, size, &line); err != nil {
				return "", err
			}
			if progress != nil {
				progress(line)
			}
		case frameOutcome:
			var o outcome
			if err := readBody(r, size, &o); err != nil {
				return "", err
			}
			return o.Value, o.err()
		default:
			return "", fmt.Errorf("%w: a frame of kind %d in a reply", errBroken, kind)
		}
	}
}

var zeroChunk [chunkSize]byte

// writeContent sends all of src and then how reading it ended, so that content cut short never passes for whole.
// It returns src's error too. File system images are largely zeros, which are only counted.
func writeContent(w io.Writer, src io.Reader) error {
	frame := make([]byte, headerSize+chunkSize)
	for {
		n, readErr := src.Read(frame[headerSize:])
		if n > 0 {
			kind, end := frameData, headerSize+n
			if bytes.Equal(frame[headerSize:end], zeroChunk[:n]) {
				kind, end = frameZeros, headerSize
			}
			putHeader(frame, kind, n)
			if _, err := w.Write(frame[:end]); err != nil {
				return err
			}
		}
		if errors.Is(readErr, io.EOF) {
			return writeOutcome(w, "", nil)
		}
		if readErr != nil {
			return errors.Join(readErr, writeOutcome(w, "", readErr))
		}
	}
}

// A contentReader reads what writeContent sent.
type contentReader struct {
	r    io.Reader
	kind frameKind
	left int // bytes of the current frame
	err  error
}

func (c *contentReader) Read(p []byte) (int, error) {
	for c.left == 0 && c.err == nil {
		c.err = c.next()
	}
	if c.err != nil {
		return 0, c.err
	}
	n := min(len(p), c.left)
	if c.kind == frameZeros {
		clear(p[:n])
	} else {
		var err error
		if n, err = c.r.Read(p[:n]); err != nil {
			c.err = errBroken
		}
	}
	c.left -= n
	return n, c.err
}

func (c *contentReader) next() error {
	kind, size, err := readHeader(c.r)
	if err != nil {
		return err
	}
	switch kind {
	case frameData, frameZeros:
		c.kind, c.left = kind, size
		return nil
	case frameOutcome:
		var o outcome
		if err := readBody(c.r, size, &o); err != nil {
			return err
		}
		if o.Failed {
			return o.err()
		}
		return io.EOF
	default:
		return fmt.Errorf("%w: a frame of kind %d amid content", errBroken, kind)
	}
}
