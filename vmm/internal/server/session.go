package server

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/coder/websocket"

	"github.com/ramify-vmm/ramify/vmm/api"
)

// A runner runs the command of a session.
type runner func(context.Context, api.ExecRequest, streams) (api.Exit, error)

// A session carries one command over a WebSocket, as api.ExecRequest describes.
type session struct {
	conn *websocket.Conn
	// link outlasts the command's context, so that the caller can be told why
	// that ended. Its own end closes the connection.
	link  context.Context
	input chan []byte
}

// serveSession returns an error only if the request is not for a WebSocket.
func serveSession(w http.ResponseWriter, r *http.Request, run runner) error {
	if !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
		return refuse(http.StatusBadRequest, "a GET of this route needs a WebSocket; a POST collects the output instead")
	}
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return nil // Accept has answered
	}
	defer func() { _ = conn.CloseNow() }()
	link, cut := context.WithCancel(context.WithoutCancel(r.Context()))
	defer cut()
	defer context.AfterFunc(r.Context(), func() { time.AfterFunc(farewell, cut) })()

	s := &session{conn: conn, link: link, input: make(chan []byte, api.StdinWindow)}
	req, err := s.readRequest()
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		defer cancel()
		s.readInput(ctx)
	}()

	var end api.ExecEnd
	if err == nil {
		ends := streams{stdout: output{s, api.Stdout}, stderr: output{s, api.Stderr}}
		if req.Stdin {
			ends.stdin = &input{session: s, done: ctx.Done()}
		}
		end.Exit, err = run(ctx, req, ends)
	}
	cancel()
	if err != nil {
		end.Error, end.Status = err.Error(), statusOf(err)
	}
	_ = conn.Write(link, websocket.MessageText, encode(end)) // the caller may have gone

	// Closing first, with input still arriving, could reset the connection and
	// lose the output that the caller has yet to read.
	defer time.AfterFunc(requestTimeout, cut).Stop()
	<-gone
	return nil
}

func (s *session) readRequest() (api.ExecRequest, error) {
	ctx, cancel := context.WithTimeout(s.link, requestTimeout)
	defer cancel()
	s.conn.SetReadLimit(api.MaxRequestBytes)
	defer s.conn.SetReadLimit(1 + api.MaxChunk)
	_, message, err := s.conn.Read(ctx)
	if err != nil {
		return api.ExecRequest{}, err
	}
	return decode[api.ExecRequest](bytes.NewReader(message))
}

// readInput queues input while the command runs, and returns when the caller has gone.
func (s *session) readInput(command context.Context) {
	for {
		kind, message, err := s.conn.Read(s.link)
		if err != nil {
			return
		}
		if kind == websocket.MessageBinary && len(message) > 0 && message[0] == api.Stdin {
			select {
			case s.input <- message[1:]:
			case <-command.Done():
			}
		}
	}
}

func (s *session) send(stream byte, data []byte) error {
	return s.conn.Write(s.link, websocket.MessageBinary, append([]byte{stream}, data...))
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
	rest    []byte
	ended   bool
}

func (in *input) Read(p []byte) (int, error) {
	if len(in.rest) == 0 && !in.ended {
		select {
		case in.rest = <-in.session.input:
		case <-in.done:
			// Not io.EOF: the command must not take cut input for the whole.
			return 0, errors.New("the caller has gone")
		}
		in.ended = len(in.rest) == 0
		if err := in.session.send(api.StdinTaken, nil); err != nil {
			return 0, err
		}
	}
	if in.ended {
		return 0, io.EOF
	}
	n := copy(p, in.rest)
	in.rest = in.rest[n:]
	return n, nil
}
