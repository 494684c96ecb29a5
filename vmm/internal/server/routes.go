package server

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/ramify-vmm/ramify/vmm/api"
)

// methods maps a path's methods to their handlers.
type methods map[string]handler

func (s *server) table() map[string]methods {
	const get, post, put, del = http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete
	return map[string]methods{
		"/healthz":     {get: s.health},
		"/version":     {get: s.version},
		"/v1/status":   {get: s.status},
		"/v1/shutdown": {post: s.shutdown},

		"/v1/sandboxes":               {get: s.listSandboxes, post: s.create},
		"/v1/sandboxes/{id}":          {get: s.getSandbox, del: s.removeSandbox},
		"/v1/sandboxes/{id}/ping":     {post: s.ping},
		"/v1/sandboxes/{id}/exec":     {post: s.execCollected, get: s.execStreamed},
		"/v1/sandboxes/{id}/logs":     {get: s.logs},
		"/v1/sandboxes/{id}/branch":   {post: s.branch},
		"/v1/sandboxes/{id}/suspend":  {post: s.suspend},
		"/v1/sandboxes/{id}/rollback": {post: s.rollback},

		"/v1/snapshots":                    {get: s.listSnapshots},
		"/v1/snapshots/{tag}":              {del: s.removeSnapshot},
		"/v1/snapshots/{tag}/info":         {get: s.getSnapshot},
		"/v1/snapshots/{tag}/compact":      {post: s.compact},
		"/v1/snapshots/{tag}/diff/{other}": {get: s.diff},
		"/v1/verify":                       {post: s.verify},

		"/v1/images":        {get: s.listImages},
		"/v1/images/{name}": {put: s.importImage, del: s.removeImage},
	}
}

func (s *server) routes() http.Handler {
	mux := http.NewServeMux()
	for path, byMethod := range s.table() {
		h := s.serve(byMethod.dispatch)
		mux.Handle(path, h)
		mux.Handle(path+"/{$}", h)
	}
	mux.Handle("/", s.serve(func(_ *reply, r *http.Request) error {
		return refuse(http.StatusNotFound, "no route %q", r.URL.Path)
	}))
	return mux
}

func (m methods) dispatch(w *reply, r *http.Request) error {
	if h, ok := m[r.Method]; ok {
		return h(w, r)
	}
	allowed := strings.Join(slices.Sorted(maps.Keys(m)), ", ")
	w.Header().Set("Allow", allowed)
	return refuse(http.StatusMethodNotAllowed, "this route takes only %s", allowed)
}

func (s *server) health(w *reply, _ *http.Request) error { return w.ok(api.Health{OK: true}, nil) }

func (s *server) version(w *reply, _ *http.Request) error {
	return w.ok(api.Build{Version: s.Status.Version, API: api.Version}, nil)
}

func (s *server) status(w *reply, _ *http.Request) (err error) {
	status := s.Status
	status.Running, status.UptimeSecs = true, int64(time.Since(s.started).Seconds())
	status.Usage, err = s.Manager.Usage()
	return w.ok(status, err)
}

func (s *server) shutdown(w *reply, r *http.Request) error {
	req, err := decode[api.ShutdownRequest](r.Body)
	if err != nil {
		return err
	}
	if err := w.ok(s.Manager.Shutdown(r.Context(), req, w.progress)); err != nil {
		return err
	}
	s.end()
	return nil
}
