package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/internal/sandbox"
)

// progressInterval is the least time between two reports on the same work.
const progressInterval = 100 * time.Millisecond

// A handler answers a request, or returns the error to answer with.
type handler func(*reply, *http.Request) error

func (s *server) serve(h handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reply := s.reply(w, r)
		if err := h(reply, r); err != nil {
			if r.Context().Err() != nil {
				err = context.Cause(r.Context())
			}
			status := reply.fail(err)
			if status == http.StatusInternalServerError && r.Context().Err() == nil {
				s.Log.Error("a request failed", "method", r.Method, "path", r.URL.Path, "error", err)
			}
		}
	})
}

func refuse(status int, format string, args ...any) error {
	return &api.Error{Status: status, Message: fmt.Sprintf(format, args...)}
}

func statusOf(err error) int {
	if e, ok := errors.AsType[*api.Error](err); ok {
		return e.Status
	}
	switch {
	case errors.Is(err, sandbox.ErrInvalid):
		return http.StatusBadRequest
	case errors.Is(err, sandbox.ErrNotFound):
		return http.StatusNotFound
	case errors.Is(err, sandbox.ErrConflict):
		return http.StatusConflict
	case errors.Is(err, sandbox.ErrUnavailable):
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}

// A reply is the answer to one request. It is plain JSON, unless there is
// progress to tell and the caller accepts an event stream.
//
// Errors in writing it are dropped: they mean that the caller has gone, which
// ends the request's context.
type reply struct {
	http.ResponseWriter
	acceptsEvents bool

	mu        sync.Mutex
	streaming bool      // guarded by mu
	finished  bool      // guarded by mu
	lastText  string    // guarded by mu
	lastTime  time.Time // guarded by mu
}

func (s *server) reply(w http.ResponseWriter, r *http.Request) *reply {
	return &reply{ResponseWriter: w, acceptsEvents: strings.Contains(r.Header.Get("Accept"), api.EventStream)}
}

func (w *reply) control() *http.ResponseController {
	return http.NewResponseController(w.ResponseWriter)
}

func (w *reply) progress(p api.Progress) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.acceptsEvents || w.finished || p.Text == w.lastText && time.Since(w.lastTime) < progressInterval {
		return
	}
	w.lastText, w.lastTime = p.Text, time.Now()
	if !w.streaming {
		w.streaming = true
		w.Header().Set("Content-Type", api.EventStream)
	}
	// A caller that does not read must not hold up the work that it reports on.
	_ = w.control().SetWriteDeadline(time.Now().Add(requestTimeout))
	w.send(append(encode(api.Event{Progress: &p}), '\n'))
	_ = w.control().SetWriteDeadline(time.Time{})
}

func (w *reply) send(data []byte) {
	_, _ = w.Write(data)
	_ = w.control().Flush()
}

func encode(v any) []byte {
	data, _ := json.Marshal(v) // the API's types always encode
	return data
}

// finish sends the result. It flushes, since a shutdown closes the connection next.
func (w *reply) finish(status int, body any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.finished = true
	switch {
	case w.streaming:
		w.send(append(encode(api.Event{Status: status, Body: body}), '\n'))
	case body == nil:
		w.WriteHeader(status)
		w.send(nil)
	default:
		data := encode(body)
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Content-Length", strconv.Itoa(len(data)))
		w.WriteHeader(status)
		w.send(data)
	}
}

func (w *reply) fail(err error) (status int) {
	status = statusOf(err)
	w.finish(status, api.Error{Message: err.Error()})
	return status
}

// ok, created and noContent take the results of a call on the manager, and
// either answer or return its error.

func (w *reply) ok(body any, err error) error      { return w.unless(err, http.StatusOK, body) }
func (w *reply) created(body any, err error) error { return w.unless(err, http.StatusCreated, body) }
func (w *reply) noContent(err error) error         { return w.unless(err, http.StatusNoContent, nil) }

func (w *reply) unless(err error, status int, body any) error {
	if err == nil {
		w.finish(status, body)
	}
	return err
}
