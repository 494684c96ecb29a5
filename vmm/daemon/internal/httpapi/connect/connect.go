// Package connect serves the Connect protocol (connectrpc.com/docs/protocol) with its JSON codec, over HTTP/1.1.
// It works on an [httpapi.Reply], so that the daemon's limits hold, and needs no generated code.
package connect

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

// MaxMessage bounds each message of a request.
const MaxMessage = 8 << 20

const (
	streamType = "application/connect+json"
	// A frame begins with its flags and its length.
	headerSize = 5
	endFlag    = 2
)

// A Code is the kind of an error.
type Code string

// The codes that the daemon gives.
const (
	InvalidArgument   Code = "invalid_argument"
	Unauthenticated   Code = "unauthenticated"
	NotFound          Code = "not_found"
	AlreadyExists     Code = "already_exists"
	ResourceExhausted Code = "resource_exhausted"
	DeadlineExceeded  Code = "deadline_exceeded"
	Unimplemented     Code = "unimplemented"
	Unavailable       Code = "unavailable"
	Internal          Code = "internal"
)

var statuses = map[Code]int{
	InvalidArgument: http.StatusBadRequest, Unauthenticated: http.StatusUnauthorized, NotFound: http.StatusNotFound,
	AlreadyExists: http.StatusConflict, ResourceExhausted: http.StatusTooManyRequests, DeadlineExceeded: http.StatusGatewayTimeout,
	Unimplemented: http.StatusNotImplemented, Unavailable: http.StatusServiceUnavailable, Internal: http.StatusInternalServerError,
}

// An Error is the protocol's form of one.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an [*Error].
func Errorf(code Code, format string, args ...any) error {
	return &Error{code, fmt.Sprintf(format, args...)}
}

// describe gives any error a code, by the status that it would have in another dialect.
func describe(err error) *Error {
	described := httpapi.Describe(err)
	e := &Error{Internal, described.Message}
	if own, ok := errors.AsType[*Error](err); ok {
		e.Code = own.Code
	} else if described.Status == http.StatusRequestEntityTooLarge {
		e.Code = InvalidArgument
	} else if described.Status == http.StatusBadGateway {
		e.Code = Unavailable
	} else {
		for code, status := range statuses {
			if status == described.Status {
				e.Code = code
			}
		}
	}
	return e
}

// UnaryError returns err as the response to a call that is no stream.
func UnaryError(err error) error {
	e := describe(err)
	return httpapi.WithBody(statuses[e.Code], e.Message, e)
}

// Timeout returns the time that the caller gives a call, or zero for no limit.
func Timeout(r *http.Request) (time.Duration, error) {
	const maxDigits = 10
	text := r.Header.Get("Connect-Timeout-Ms")
	if text == "" {
		return 0, nil
	}
	ms, err := strconv.ParseUint(text, 10, 64)
	if err != nil || len(text) > maxDigits {
		return 0, Errorf(InvalidArgument, "Connect-Timeout-Ms must be a number of up to %d digits", maxDigits)
	}
	return time.Duration(ms) * time.Millisecond, nil
}

// Receive reads the next message of a request's stream. At its end the error is [io.EOF].
func Receive[T any](body io.Reader) (message T, _ error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(body, header[:]); errors.Is(err, io.EOF) {
		return message, io.EOF
	} else if err != nil {
		return message, Errorf(InvalidArgument, "the request ends within a frame's header: %v", err)
	}
	length := binary.BigEndian.Uint32(header[1:])
	switch {
	case header[0] != 0:
		return message, Errorf(InvalidArgument, "a frame has the flags %#x; send messages in JSON, with no compression", header[0])
	case length > MaxMessage:
		return message, Errorf(InvalidArgument, "a frame has %d bytes, and may have %d; send the data in smaller pieces", length, MaxMessage)
	}
	var data bytes.Buffer // grows with what arrives, not with what the header claims
	if _, err := io.CopyN(&data, body, int64(length)); err != nil {
		return message, Errorf(InvalidArgument, "the request ends within a frame of %d bytes", length)
	}
	return httpapi.Parse[T](data.Bytes())
}

// ReceiveOnly reads a request that has one message.
func ReceiveOnly[T any](r *http.Request) (T, error) {
	message, err := Receive[T](r.Body)
	if errors.Is(err, io.EOF) {
		return message, Errorf(InvalidArgument, "the request has no message")
	} else if err != nil {
		return message, err
	}
	// Only at the body's end does net/http begin to notice a caller that goes away.
	if _, err := Receive[struct{}](r.Body); !errors.Is(err, io.EOF) {
		return message, Errorf(InvalidArgument, "the request must end after one message")
	}
	return message, nil
}

// A Sender writes a response's messages. It is safe for concurrent use.
type Sender struct {
	mu   sync.Mutex
	out  io.Writer // guarded by mu
	last time.Time // guarded by mu; zero before the first message
}

// Send sends a message at once.
func (s *Sender) Send(message any) error { return s.send(0, message) }

func (s *Sender) send(flags byte, message any) error {
	frame := bytes.NewBuffer([]byte{flags, 0, 0, 0, 0})
	if err := json.NewEncoder(frame).Encode(message); err != nil {
		return err
	}
	binary.BigEndian.PutUint32(frame.Bytes()[1:], uint32(frame.Len()-headerSize))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.last = time.Now()
	_, err := s.out.Write(frame.Bytes())
	return err
}

// KeepAlive sends a message after each interval without one, from the first message on and until stop is called.
func (s *Sender) KeepAlive(interval time.Duration, message any) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var sending sync.WaitGroup
	sending.Go(func() {
		for wait := interval; syncutil.Sleep(ctx, wait); {
			s.mu.Lock()
			last := s.last
			s.mu.Unlock()
			if wait = interval - time.Since(last); wait <= 0 {
				if wait = interval; !last.IsZero() {
					_ = s.Send(message) // a caller that has gone ends the call
				}
			}
		}
	})
	return func() {
		cancel()
		sending.Wait()
	}
}

// Stream responds with what produce sends, and then with its error.
func Stream(w *httpapi.Reply, produce func(*Sender) error) error {
	return w.Stream(streamType, func(out io.Writer) error {
		var end struct {
			Error *Error `json:"error,omitempty"`
		}
		s := &Sender{out: out}
		if err := produce(s); err != nil {
			end.Error = describe(err)
		}
		_ = s.send(endFlag, end) // a caller that has gone needs none
		return nil
	})
}
