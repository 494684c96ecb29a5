// Package server is the daemon's HTTP API: it turns requests into calls on the
// sandbox manager, and their results and refusals into answers.
package server

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/internal/sandbox"
)

const (
	// requestTimeout is how long a caller may take to say what it wants.
	requestTimeout = time.Minute
	// farewell is how long a server that is ending waits for callers to read its last words.
	farewell = 2 * time.Second
)

var errEnding = &api.Error{Status: http.StatusServiceUnavailable, Message: "the daemon is ending"}

// Config is what a server needs.
type Config struct {
	Manager *sandbox.Manager
	// Status holds the facts about the daemon that never change.
	Status api.Status
	Log    *slog.Logger
}

type server struct {
	Config
	started time.Time
	end     context.CancelFunc

	mu       sync.Mutex
	ending   bool           // guarded by mu
	handlers sync.WaitGroup // grows only under mu, and not once ending
}

// Serve answers on the listeners until ctx ends or a shutdown request has
// succeeded. It closes them, and returns when no handler uses the manager.
func Serve(ctx context.Context, cfg Config, listeners ...net.Listener) error {
	ctx, end := context.WithCancel(ctx)
	defer end()
	requests, cancelRequests := context.WithCancelCause(context.WithoutCancel(ctx))
	s := &server{Config: cfg, started: time.Now(), end: end}
	web := &http.Server{
		Handler:           s.track(s.routes()),
		BaseContext:       func(net.Listener) context.Context { return requests },
		ReadHeaderTimeout: requestTimeout,
		ErrorLog:          slog.NewLogLogger(cfg.Log.Handler(), slog.LevelWarn),
	}

	var accepting sync.WaitGroup
	failures := make([]error, len(listeners))
	for i, l := range listeners {
		accepting.Go(func() {
			if err := web.Serve(l); ctx.Err() == nil {
				failures[i] = err
				end()
			}
		})
	}
	<-ctx.Done()

	s.mu.Lock()
	s.ending = true
	s.mu.Unlock()
	cancelRequests(errEnding)
	impatience := time.AfterFunc(farewell, func() { _ = web.Close() }) // only a listener's Close can fail
	s.handlers.Wait()
	impatience.Stop()
	_ = web.Close() // as above
	accepting.Wait()
	return errors.Join(failures...)
}

// track counts the handlers that run. http.Server forgets those of WebSockets.
func (s *server) track(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		ending := s.ending
		if !ending {
			s.handlers.Add(1)
			defer s.handlers.Done()
		}
		s.mu.Unlock()
		if ending {
			s.reply(w, r).fail(errEnding)
			return
		}
		next.ServeHTTP(w, r)
	})
}
