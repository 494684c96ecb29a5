package v1

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync"
	"syscall"

	"github.com/coder/websocket"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
	"github.com/ramify-vmm/ramify/vmm/internal/wsio"
)

// A runner runs the command of a session. streams holds its input and output, its terminal and its signals.
type runner func(ctx context.Context, req api.ExecRequest, streams wire.Command) (api.Exit, error)

// A session carries one command over a WebSocket, as api.ExecRequest describes.
type session struct {
	socket  *httpapi.WebSocket
	input   chan *bytes.Buffer
	signals chan syscall.Signal
	resizes chan wire.WindowSize
}

var messageBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// serveSession returns an error only if the request is not for a WebSocket.
func serveSession(w *httpapi.Reply, r *http.Request, run runner) error {
	socket, err := w.Upgrade(r)
	if err != nil {
		return err
	}
	s := &session{
		socket: socket, input: make(chan *bytes.Buffer, api.StdinWindow),
		signals: make(chan syscall.Signal, api.MaxSignal), resizes: make(chan wire.WindowSize, 1),
	}
	req, err := s.readRequest()
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		defer cancel(nil)
		s.listen(ctx, cancel)
	}()

	var end api.ExecEnd
	if err == nil {
		end.Exit, err = run(ctx, req, s.streams(ctx, req))
		err = syncutil.Cause(ctx, err)
	}
	cancel(nil)
	if err != nil {
		e := httpapi.Describe(err)
		end.Error, end.Status, end.Code = e.Message, e.Status, e.Code
	}
	_ = socket.Write(socket.Context, websocket.MessageText, httpapi.Encode(end)) // the caller may have gone

	// Closing first, with input still arriving, could reset the connection and
	// lose the output that the caller has yet to read.
	socket.Await(gone)
	return nil
}

func (s *session) readRequest() (api.ExecRequest, error) {
	s.socket.SetReadLimit(api.MaxRequestBytes)
	defer s.socket.SetReadLimit(1 + api.MaxChunk)
	message, err := s.socket.First()
	if err != nil {
		return api.ExecRequest{}, err
	}
	return httpapi.Parse[api.ExecRequest](message)
}

func (s *session) streams(ctx context.Context, req api.ExecRequest) wire.Command {
	streams := wire.Command{Stdout: output{s, api.Stdout}, Stderr: output{s, api.Stderr}, Signals: s.signals}
	if req.Stdin {
		streams.Stdin = &input{session: s, done: ctx.Done()}
	}
	if req.Terminal != nil {
		streams.Terminal = &wire.Terminal{Size: wire.WindowSize(*req.Terminal), Resizes: s.resizes}
	}
	return streams
}

// listen passes on what the caller sends, and returns when the caller has gone.
// A control message that makes no sense ends the command, with the reason.
func (s *session) listen(command context.Context, cancel context.CancelCauseFunc) {
	for {
		buffer := messageBuffers.Get().(*bytes.Buffer)
		kind, err := wsio.ReadMessage(s.socket.Context, s.socket.Conn, buffer)
		switch message := buffer.Bytes(); {
		case err != nil:
			return
		case kind == websocket.MessageText:
			if err := s.control(message); err != nil {
				cancel(err)
			}
		case len(message) > 0 && message[0] == api.Stdin:
			buffer.Next(1)
			select {
			case s.input <- buffer:
			case <-command.Done():
			}
		}
	}
}

// control never waits, so that a guest which takes nothing cannot hide the caller's going away.
func (s *session) control(message []byte) error {
	c, err := httpapi.Parse[api.ExecControl](message)
	if err != nil {
		return err
	}
	if c.Signal < 0 || c.Signal > api.MaxSignal {
		return errs.Invalid("signal must be from 1 to %d", api.MaxSignal)
	}
	if c.Resize != nil {
		select {
		case <-s.resizes: // only the latest size matters
		default:
		}
		s.resizes <- wire.WindowSize(*c.Resize)
	}
	if c.Signal != 0 {
		select {
		case s.signals <- syscall.Signal(c.Signal):
		default:
		}
	}
	return nil
}

func (s *session) send(stream byte, data []byte) error {
	buffer := messageBuffers.Get().(*bytes.Buffer)
	defer messageBuffers.Put(buffer)
	buffer.Reset()
	buffer.WriteByte(stream)
	buffer.Write(data)
	return s.socket.Write(s.socket.Context, websocket.MessageBinary, buffer.Bytes())
}

// An output is one of a command's two output streams.
type output struct {
	session *session
	stream  byte
}

func (o output) Write(p []byte) (n int, err error) {
	for chunk := range slices.Chunk(p, api.MaxChunk) {
		if err := o.session.send(o.stream, chunk); err != nil {
			return n, err
		}
		n += len(chunk)
	}
	return n, nil
}

// An input is a command's standard input.
type input struct {
	session *session
	done    <-chan struct{}
	rest    *bytes.Buffer // nil between messages
	ended   bool
}

// Read joins the messages that have arrived, since each piece wakes the guest.
func (in *input) Read(p []byte) (n int, _ error) {
	for n < len(p) && !in.ended && (n == 0 || in.rest != nil || len(in.session.input) > 0) {
		if in.rest == nil {
			select {
			case in.rest = <-in.session.input:
			case <-in.done:
				// Not io.EOF: the command must not take cut input for the whole.
				return n, errors.New("the caller has gone")
			}
			in.ended = in.rest.Len() == 0
			if err := in.session.send(api.StdinTaken, nil); err != nil {
				return n, err
			}
		}
		if n += copy(p[n:], in.rest.Next(len(p)-n)); in.rest.Len() == 0 {
			messageBuffers.Put(in.rest)
			in.rest = nil
		}
	}
	if n == 0 && in.ended {
		return 0, io.EOF
	}
	return n, nil
}
