package httpapi

import (
	"bufio"
	"bytes"
	"context"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/coder/websocket"

	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
)

// A WebSocket is a request's connection after its upgrade. It is closed when the
// handler returns.
type WebSocket struct {
	*websocket.Conn
	// Context is for its reads and writes. It outlasts the request's context by a
	// moment, so that the caller can be told why that ended.
	Context context.Context
	cancel  context.CancelFunc
}

// Upgrade turns the request into a WebSocket, or returns the error to respond with.
func (w *Reply) Upgrade(r *http.Request) (*WebSocket, error) {
	if !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
		return nil, errs.Invalid("a GET of this route needs a WebSocket")
	}
	handshake := &handshake{ResponseWriter: w.out}
	// The listener's guard has checked the Origin.
	conn, err := websocket.Accept(handshake, r, &websocket.AcceptOptions{InsecureSkipVerify: true})
	if err != nil {
		return nil, errs.Invalid("%s", bytes.TrimSpace(handshake.body))
	}
	w.begin(http.StatusSwitchingProtocols)
	ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
	stop := context.AfterFunc(r.Context(), func() { time.AfterFunc(closeTimeout, cancel) })
	w.onEnd = append(w.onEnd, func() {
		stop()
		cancel()
		_ = conn.CloseNow() // the caller may have gone
	})
	return &WebSocket{Conn: conn, Context: ctx, cancel: cancel}, nil
}

// Switch turns the request's connection into one of another protocol.
// It is closed when the handler returns.
func (w *Reply) Switch(r *http.Request, protocol string) (net.Conn, error) {
	if r.Header.Get("Upgrade") != protocol {
		return nil, errs.Invalid("this route needs an upgrade to %s; both daemons must have a release that speaks it", protocol)
	}
	w.Header().Set("Connection", "Upgrade")
	w.Header().Set("Upgrade", protocol)
	w.out.WriteHeader(http.StatusSwitchingProtocols)
	w.begin(http.StatusSwitchingProtocols)
	conn, buffered, err := w.control().Hijack()
	if err != nil {
		return nil, err
	}
	w.onEnd = append(w.onEnd, func() { _ = conn.Close() }) // the caller may have gone
	return switchedConn{conn, buffered.Reader}, nil
}

// A switchedConn begins with what the server had read ahead.
type switchedConn struct {
	net.Conn
	in *bufio.Reader
}

func (c switchedConn) Read(p []byte) (int, error) { return c.in.Read(p) }

// First reads the message with which the caller must open.
func (s *WebSocket) First() ([]byte, error) {
	ctx, cancel := context.WithTimeout(s.Context, ioTimeout)
	defer cancel()
	_, message, err := s.Read(ctx)
	return message, err
}

// Await waits for gone, which the socket's reader closes as it ends, and disconnects
// a caller that takes too long to close.
func (s *WebSocket) Await(gone <-chan struct{}) {
	defer time.AfterFunc(ioTimeout, s.cancel).Stop()
	<-gone
}

// A handshake holds back the library's errors, which are not in JSON.
type handshake struct {
	http.ResponseWriter
	body []byte
}

func (h *handshake) WriteHeader(status int) {
	if status == http.StatusSwitchingProtocols {
		h.ResponseWriter.WriteHeader(status)
	}
}

func (h *handshake) Write(p []byte) (int, error) {
	h.body = append(h.body, p...)
	return len(p), nil
}

func (h *handshake) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(h.ResponseWriter).Hijack()
}
