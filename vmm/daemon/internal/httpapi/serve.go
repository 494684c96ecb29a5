package httpapi

import (
	"container/list"
	"context"
	"errors"
	"log"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
)

// statusGone is recorded for a caller that left before its response, as nginx does.
const statusGone = 499

// A Listener is a socket with its access rules and the dialects that it speaks.
type Listener struct {
	net.Listener
	// Name is what the log calls it.
	Name  string
	Guard Guard
	// Dialects must not be empty. The first also responds to paths that belong to none.
	Dialects []Dialect
}

// Config is what [Serve] needs.
type Config struct {
	// Observe is called for each request as it ends. The pattern is empty if it
	// matched no route, or was not let in.
	Observe func(pattern string, status int, took time.Duration)
	Log     *slog.Logger
}

type server struct {
	Config
	inFlight inFlight
	budget   budget
	// lastRejection is when a caller that was not let in was last logged, in Unix seconds.
	lastRejection atomic.Int64
}

// Serve responds on the listeners until ctx ends. It closes them, and returns
// when every handler has. It fails at once if a listener's routes conflict.
func Serve(ctx context.Context, cfg Config, listeners ...Listener) error {
	muxes := make([]*mux, len(listeners))
	for i, l := range listeners {
		var err error
		if muxes[i], err = newMux(l.Dialects); err != nil {
			for _, l := range listeners {
				err = errors.Join(err, l.Close())
			}
			return err
		}
	}
	ctx, end := context.WithCancel(ctx)
	defer end()
	requests, cancelRequests := context.WithCancelCause(context.WithoutCancel(ctx))
	s := &server{Config: cfg, inFlight: inFlight{perSandbox: map[string]int{}}}

	var accepting sync.WaitGroup
	servers, failures := make([]*http.Server, len(listeners)), make([]error, len(listeners))
	for i, l := range listeners {
		servers[i] = &http.Server{
			Handler:           http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.handle(l, muxes[i], w, r) }),
			BaseContext:       func(net.Listener) context.Context { return requests },
			ConnState:         (&idleConns{elements: map[net.Conn]*list.Element{}}).track,
			ReadHeaderTimeout: ioTimeout,
			IdleTimeout:       idleTimeout,
			MaxHeaderBytes:    maxHeaderBytes - headerSlack,
			ErrorLog:          log.New(errorLog{s}, "", 0),

			DisableGeneralOptionsHandler: true,
		}
		accepting.Go(func() {
			if err := servers[i].Serve(l.Listener); ctx.Err() == nil {
				failures[i] = err
				end()
			}
		})
	}
	<-ctx.Done()

	closeAll := func() {
		for _, server := range servers {
			_ = server.Close() // only a listener's Close can fail
		}
	}
	s.inFlight.close()
	cancelRequests(errs.ErrShuttingDown)
	deadline := time.AfterFunc(closeTimeout, closeAll)
	s.inFlight.running.Wait()
	deadline.Stop()
	closeAll()
	accepting.Wait()
	return errors.Join(failures...)
}

func (s *server) handle(l Listener, routes *mux, out http.ResponseWriter, r *http.Request) {
	since, id := time.Now(), requestID(r)
	if l.Guard.Reread != nil {
		l.Guard.TokenDigest = l.Guard.Reread()
	}
	for _, dialect := range l.Dialects {
		if dialect.Rewrite != nil {
			r = dialect.Rewrite(l.Guard, r)
		}
	}
	route, dialect := routes.find(r)
	w := &Reply{
		out: out, guard: l.Guard, reservation: &reservation{budget: &s.budget, sandbox: r.PathValue("id")},
		acceptsEvents: strings.Contains(r.Header.Get("Accept"), api.EventStream),
	}
	r = r.WithContext(wire.WithBudget(context.WithValue(r.Context(), idKey{}, id), w.reservation.reserveForResponse))
	w.Header().Set(idHeader, id)
	// What a guest printed must never be taken for a web page.
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set(PolicyHeader, "sandbox; default-src 'none'")
	if r.ContentLength != 0 {
		// net/http lifts this at the body's end.
		_ = w.control().SetReadDeadline(since.Add(ioTimeout))
	}

	err := l.Guard.check(w, r, route, dialect)
	if err != nil {
		route = Route{}
	} else if leave, full := s.inFlight.admit(route, r.PathValue("id")); full != nil {
		err = full
	} else {
		defer leave()
	}
	defer w.end()
	if err == nil {
		err = route.Handle(w, r)
	} else {
		w.closeAfter()
	}

	if cause := context.Cause(r.Context()); err != nil && errors.Is(cause, errs.ErrShuttingDown) {
		err = cause
	} else if err != nil && cause != nil && statusOf(err) >= http.StatusInternalServerError {
		err = Errorf(statusGone, api.CodeUnavailable, "the caller has gone")
	}
	status, begun := w.sent(), w.sent() != 0
	if err != nil && (!begun || statusOf(err) != statusGone) {
		status = statusOf(err)
	}
	// Before an error is sent, so that whoever has read one finds it in the log.
	s.record(l, r, route, status, err, time.Since(since))
	switch {
	case err == nil, w.sent() == http.StatusSwitchingProtocols:
	case begun:
		panic(http.ErrAbortHandler) // the only way to tell the caller that the body is cut short
	default:
		w.Finish(status, dialect.bodyOf(err))
		w.linger(r)
	}
}
