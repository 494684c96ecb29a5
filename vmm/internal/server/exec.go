package server

import (
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"time"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/internal/sandbox"
)

const (
	defaultTimeoutSecs = 30
	maxTimeoutSecs     = 365 * 24 * 60 * 60
)

// streams are a command's ends on the host. stdin may be nil.
type streams struct {
	stdin          io.Reader
	stdout, stderr io.Writer
}

// exec runs a command, however its streams travel.
func (s *server) exec(ctx context.Context, id string, req api.ExecRequest, ends streams) (_ api.Exit, err error) {
	if req.Remove {
		defer func() {
			if failure := s.Manager.Remove(id); err == nil && !errors.Is(failure, sandbox.ErrNotFound) {
				err = failure
			}
		}()
	}
	switch {
	case len(req.Args) == 0:
		return api.Exit{}, refuse(http.StatusBadRequest, "args must hold a command")
	case req.TimeoutSecs < 0 || req.TimeoutSecs > maxTimeoutSecs:
		return api.Exit{}, refuse(http.StatusBadRequest, "timeout_secs must be from 0 to %d", maxTimeoutSecs)
	}
	return s.Manager.Exec(ctx, id, wire.Command{
		Args: req.Args, Env: req.Env, Dir: req.Dir,
		Timeout: time.Duration(math.Ceil(req.TimeoutSecs * float64(time.Second))),
		Stdin:   ends.stdin, Stdout: ends.stdout, Stderr: ends.stderr,
	})
}

func (s *server) execCollected(w *reply, r *http.Request) error {
	vm, err := s.Manager.Sandbox(r.PathValue("id"))
	if err != nil {
		return err
	}
	req, err := decode[api.ExecRequest](r.Body)
	if err != nil {
		return err
	}
	if req.TimeoutSecs == 0 {
		req.TimeoutSecs = defaultTimeoutSecs
	}
	var stdout, stderr api.Collector
	exit, err := s.exec(r.Context(), vm.ID, req, streams{stdout: &stdout, stderr: &stderr})
	return w.ok(api.Collected(&stdout, &stderr, exit), err)
}

func (s *server) execStreamed(w *reply, r *http.Request) error {
	vm, err := s.Manager.Sandbox(r.PathValue("id"))
	if err != nil {
		return err
	}
	return serveSession(w.ResponseWriter, r, func(ctx context.Context, req api.ExecRequest, ends streams) (api.Exit, error) {
		return s.exec(ctx, vm.ID, req, ends)
	})
}
