package httpapi

import (
	"io"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/ramify-vmm/ramify/vmm/api"
)

const (
	// progressInterval is the least time between two reports on the same work.
	progressInterval = 100 * time.Millisecond
	// chunkSize is how much of a response a caller must take within [ioTimeout].
	chunkSize = 32 << 10
)

// A Reply is the response to one request. It is plain JSON, unless there is
// progress to report and the caller accepts an event stream.
//
// Errors in writing it are dropped: they mean that the caller has gone, which
// ends the request's context. Only Progress may be called concurrently.
type Reply struct {
	out               http.ResponseWriter
	guard             Guard
	acceptsEvents     bool
	byRouteCredential bool
	reservation       *reservation
	onEnd             []func()

	mu        sync.Mutex
	status    int       // zero until the response has begun; guarded by mu
	streaming bool      // guarded by mu
	lastText  string    // guarded by mu
	lastTime  time.Time // guarded by mu
}

// Header returns the response's headers.
func (w *Reply) Header() http.Header { return w.out.Header() }

// Guard returns that of the request's listener.
func (w *Reply) Guard() Guard { return w.guard }

func (w *Reply) control() *http.ResponseController { return http.NewResponseController(w.out) }

// end frees what the request holds.
func (w *Reply) end() {
	w.reservation.release()
	for _, free := range w.onEnd {
		free()
	}
}

// Progress tells a caller that accepts an event stream what its request is doing.
func (w *Reply) Progress(p api.Progress) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.acceptsEvents || w.status != 0 || p.Text == w.lastText && time.Since(w.lastTime) < progressInterval {
		return
	}
	w.lastText, w.lastTime = p.Text, time.Now()
	if !w.streaming {
		w.streaming = true
		w.Header().Set("Content-Type", api.EventStream)
	}
	w.put(append(Encode(api.Event{Progress: &p}), '\n'))
	w.flush()
}

// put writes to a caller that must keep reading, since it holds up work or memory.
func (w *Reply) put(data []byte) {
	for p := range slices.Chunk(data, chunkSize) {
		_ = w.control().SetWriteDeadline(time.Now().Add(ioTimeout))
		_, _ = w.out.Write(p)
	}
}

func (w *Reply) flush() {
	_ = w.control().SetWriteDeadline(time.Now().Add(ioTimeout))
	_ = w.control().Flush()
}

// begin records the response's status, and says whether an event stream is under way.
func (w *Reply) begin(status int) (streaming bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.status = status
	return w.streaming
}

func (w *Reply) sent() (status int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.status
}

// start begins a response in JSON to a request that has reported no progress.
func (w *Reply) start(status int) {
	w.begin(status)
	w.Header().Set("Content-Type", "application/json")
	w.out.WriteHeader(status)
}

// Finish sends the result. It flushes, since a shutdown closes the connection next.
func (w *Reply) Finish(status int, body any) {
	switch streaming := w.begin(status); {
	case streaming:
		w.put(append(Encode(api.Event{Status: status, Body: body}), '\n'))
	case body == nil:
		w.out.WriteHeader(status)
	default:
		data := Encode(body)
		w.Header().Set("Content-Length", strconv.Itoa(len(data)))
		w.start(status)
		w.put(data)
	}
	w.flush()
}

// OK takes the results of a call, and either responds 200 or returns its error.
func (w *Reply) OK(body any, err error) error { return w.unless(err, http.StatusOK, body) }

// Created is [Reply.OK] with 201.
func (w *Reply) Created(body any, err error) error { return w.unless(err, http.StatusCreated, body) }

// NoContent is [Reply.OK] with 204.
func (w *Reply) NoContent(err error) error { return w.unless(err, http.StatusNoContent, nil) }

func (w *Reply) unless(err error, status int, body any) error {
	if err == nil {
		w.Finish(status, body)
	}
	return err
}

// Send responds 200 with a body that is in memory.
func (w *Reply) Send(contentType string, data []byte) {
	w.begin(http.StatusOK)
	w.Header().Set("Content-Type", contentType)
	w.put(data)
}

// Stream responds 200 with what produce writes, at the caller's own pace. If
// produce fails after its first write, the connection is broken off.
func (w *Reply) Stream(contentType string, produce func(io.Writer) error) error {
	w.Header().Set("Content-Type", contentType)
	err := produce(flusher{w})
	if err == nil {
		w.begin(http.StatusOK)
	}
	return err
}

// A flusher sends each write at once.
type flusher struct{ reply *Reply }

func (f flusher) Write(p []byte) (int, error) {
	f.reply.begin(http.StatusOK)
	n, err := f.reply.out.Write(p)
	if err != nil {
		return n, err
	}
	return n, f.reply.control().Flush()
}
