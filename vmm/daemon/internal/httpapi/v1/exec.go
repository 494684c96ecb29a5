package v1

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/http"
	"strings"
	"time"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
)

const (
	defaultTimeoutSecs = 30
	maxTimeoutSecs     = 365 * 24 * 60 * 60
)

func timeoutOf(secs float64) (time.Duration, error) {
	if secs < 0 || secs > maxTimeoutSecs {
		return 0, errs.Invalid("timeout_secs must be from 0 to %d", maxTimeoutSecs)
	}
	return time.Duration(math.Ceil(secs * float64(time.Second))), nil
}

// describe checks what a request says of its command, and enters that in cmd.
func describe(cmd *wire.Command, req api.ExecRequest) (err error) {
	if len(req.Args) == 0 && !req.Entrypoint {
		return errs.Invalid("args must hold a command")
	}
	cmd.Args, cmd.Env, cmd.Dir, cmd.User, cmd.Entrypoint = req.Args, req.Env, req.Dir, req.User, req.Entrypoint
	cmd.Timeout, err = timeoutOf(req.TimeoutSecs)
	return err
}

// exec runs a request. cmd holds its streams on the host, however they travel.
func (h guestHandlers) exec(ctx context.Context, w *httpapi.Reply, id string, req api.ExecRequest, cmd wire.Command) (_ api.Exit, err error) {
	if req.Remove && w.ByRouteCredential() {
		return api.Exit{}, errs.Invalid("an access token cannot remove its VM; leave out remove")
	} else if req.Remove {
		defer func() {
			if failure := h.VMs.Remove(context.WithoutCancel(ctx), id); err == nil && !errors.Is(failure, errs.ErrNotFound) {
				err = failure
			}
		}()
	}
	if err := describe(&cmd, req); err != nil {
		return api.Exit{}, err
	}
	return h.Guests.Exec(ctx, id, cmd)
}

func (h guestHandlers) execCollected(w *httpapi.Reply, r *http.Request, req api.ExecRequest) error {
	vm, err := h.VMs.Get(r.PathValue("id"))
	if err != nil {
		return err
	}
	if req.Stdin || req.Terminal != nil {
		return errs.Invalid("stdin and terminal need a WebSocket, which a GET of this route opens")
	}
	req.TimeoutSecs = cmp.Or(req.TimeoutSecs, defaultTimeoutSecs)
	output := w.NewOutput()
	stdout, stderr := output.Writers()
	exit, err := h.exec(r.Context(), w, vm.ID, req, wire.Command{Stdout: stdout, Stderr: stderr})
	if err == nil {
		w.FinishOutput(http.StatusOK, output, exit)
	}
	return err
}

func (h guestHandlers) execStreamed(w *httpapi.Reply, r *http.Request) error {
	vm, err := h.VMs.Get(r.PathValue("id"))
	if err != nil {
		return err
	}
	return serveSession(w, r, func(ctx context.Context, req api.ExecRequest, streams wire.Command) (api.Exit, error) {
		return h.exec(ctx, w, vm.ID, req, streams)
	})
}

func (h guestHandlers) eval(w *httpapi.Reply, r *http.Request, req api.EvalRequest) error {
	timeout, err := timeoutOf(cmp.Or(req.TimeoutSecs, defaultTimeoutSecs))
	if err != nil {
		return err
	}
	if strings.TrimSpace(req.Code) == "" {
		return errs.Invalid("code must hold a Python expression")
	}
	e, err := h.Guests.Eval(r.Context(), r.PathValue("id"), req.Code, timeout)
	if e.Code != 0 {
		return w.OK(api.Evaluation{Error: &e.Error, ExitCode: e.Code}, err)
	}
	return w.OK(api.Evaluation{Result: &e.Value}, err)
}

func (h guestHandlers) startEntrypoint(w *httpapi.Reply, r *http.Request) error {
	return w.NoContent(h.Guests.StartEntrypoint(r.Context(), r.PathValue("id")))
}
