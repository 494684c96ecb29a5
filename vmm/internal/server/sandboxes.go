package server

import (
	"cmp"
	"net/http"
	"strconv"

	"github.com/ramify-vmm/ramify/vmm/api"
)

func (s *server) listSandboxes(w *reply, _ *http.Request) error {
	return w.ok(s.Manager.Sandboxes(), nil)
}

func (s *server) getSandbox(w *reply, r *http.Request) error {
	return w.ok(s.Manager.Sandbox(r.PathValue("id")))
}

func (s *server) removeSandbox(w *reply, r *http.Request) error {
	return w.noContent(s.Manager.Remove(r.PathValue("id")))
}

func (s *server) ping(w *reply, r *http.Request) error {
	return w.ok(api.Pong{Pong: true}, s.Manager.Ping(r.Context(), r.PathValue("id")))
}

func (s *server) create(w *reply, r *http.Request) error {
	req, kernel, err := decodeCreate(w, r)
	if err != nil {
		return err
	}
	return w.created(s.Manager.Create(r.Context(), req, kernel, w.progress))
}

func (s *server) branch(w *reply, r *http.Request) error {
	req, err := decode[api.BranchRequest](r.Body)
	if err != nil {
		return err
	}
	return w.created(s.Manager.Branch(r.Context(), r.PathValue("id"), req, w.progress))
}

func (s *server) suspend(w *reply, r *http.Request) error {
	req, err := decode[api.SuspendRequest](r.Body)
	if err != nil {
		return err
	}
	return w.created(s.Manager.Suspend(r.Context(), r.PathValue("id"), req))
}

func (s *server) rollback(w *reply, r *http.Request) error {
	req, err := decode[api.RollbackRequest](r.Body)
	if err != nil {
		return err
	}
	return w.ok(s.Manager.Rollback(r.Context(), r.PathValue("id"), req))
}

func (s *server) logs(w *reply, r *http.Request) error {
	follow, err := strconv.ParseBool(cmp.Or(r.URL.Query().Get("follow"), "false"))
	if err != nil {
		return refuse(http.StatusBadRequest, "follow must be true or false")
	}
	// What a guest printed must never be taken for a web page.
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	out := &flusher{reply: w}
	err = s.Manager.Console(r.Context(), r.PathValue("id"), out, follow)
	if err != nil && out.started {
		panic(http.ErrAbortHandler) // the only way to tell the caller that the body is cut short
	}
	return err
}

// A flusher sends each write at once.
type flusher struct {
	reply   *reply
	started bool
}

func (f *flusher) Write(p []byte) (int, error) {
	f.started = true
	n, err := f.reply.Write(p)
	if err != nil {
		return n, err
	}
	return n, f.reply.control().Flush()
}
