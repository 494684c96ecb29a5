package e2b

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
)

// defaultTimeout is a sandbox's lifetime in seconds, unless a request gives one.
const defaultTimeout = 300

// control handles the routes of the control plane.
type control struct{ *service }

func (c control) routes() []httpapi.Route {
	on := httpapi.On
	routes := []httpapi.Route{
		on("POST /sandboxes", c.once(c.create)),
		on("POST /v2/sandboxes", c.once(c.create)),
		on("GET /sandboxes", c.list),
		on("GET /v2/sandboxes", c.list),
		on("GET /sandboxes/{id}", withBox(c, c.get)),
		on("DELETE /sandboxes/{id}", withBox(c, c.kill)),
		on("POST /sandboxes/{id}/connect", withBox(c, c.connect)),
		on("POST /v2/sandboxes/{id}/connect", withBox(c, c.connect)),
		on("POST /sandboxes/{id}/resume", withBox(c, c.connect)),
		on("POST /sandboxes/{id}/pause", withBox(c, c.pause)),
		on("POST /sandboxes/{id}/timeout", withBox(c, c.setTimeout)),
		on("PUT /sandboxes/{id}/network", withBox(c, c.setNetwork)),
		on("POST /sandboxes/{id}/fork", c.once(c.fork)),
		on("POST /sandboxes/{id}/snapshots", c.once(c.snapshot)),
		on("GET /sandboxes/{id}/metrics", withBox(c, c.metrics)),
		on("GET /sandboxes/{id}/logs", withBox(c, c.logs)),
		on("GET /snapshots", c.listSnapshots),
		on("GET /templates", c.listTemplates),
		on("GET /templates/aliases/{name}", c.findTemplate),
		on("DELETE /templates/{name}", c.deleteSnapshot),
	}
	const (
		builds  = "ramify builds no templates; pull an image with `ramify image pull`, or take a snapshot of a sandbox, and give its name as the template"
		volumes = "ramify has no volumes; copy files in, or start sandboxes from a snapshot"
	)
	for pattern, why := range map[string]string{
		"ANY /templates/{rest...}": builds, "ANY /v2/templates/{rest...}": builds, "ANY /v3/templates/{rest...}": builds,
		"ANY /volumes/{rest...}": volumes, "ANY /volumecontent/{rest...}": volumes,
		"ANY /secrets/{rest...}": "ramify stores no secrets by name for this API; put the value itself into network.rules, and the sandbox never sees it",
		"ANY /{rest...}":         "ramify does not serve this part of E2B's API",
	} {
		routes = append(routes, on(pattern, func(*httpapi.Reply, *http.Request) error { return errUnsupported(why) }))
	}
	return routes
}

// errUnsupported is no 404, which an SDK would take for an object that does not exist.
func errUnsupported(why string) error {
	return httpapi.Errorf(http.StatusNotImplemented, api.CodeNoRoute, "%s", why)
}

// withBox gives a handler the sandbox in the path, and the request's body.
func withBox[T any](c control, h func(*httpapi.Reply, *http.Request, box, T) error) httpapi.Handler {
	return httpapi.JSON(func(w *httpapi.Reply, r *http.Request, req T) error {
		b, err := c.find(r.PathValue("id"))
		if err != nil {
			return err
		}
		return h(w, r, b, req)
	})
}

func (c control) get(w *httpapi.Reply, r *http.Request, b box, _ struct{}) error {
	return w.OK(c.detail(r, b), nil)
}

func (c control) kill(w *httpapi.Reply, r *http.Request, b box, _ struct{}) error {
	return w.NoContent(c.VMs.Remove(r.Context(), b.vm.ID))
}

type lifetimeRequest struct {
	Timeout *float64 `json:"timeout"`
	Memory  *bool    `json:"memory"`
}

// seconds is never zero, which would be no limit to a VM, and is the end at once to E2B.
func (l lifetimeRequest) seconds() (float64, error) {
	secs := spec.ValueOr(l.Timeout, defaultTimeout)
	if secs < 0 {
		return 0, errs.Invalid("timeout is %g, and must not be negative", secs)
	}
	return max(secs, time.Millisecond.Seconds()), nil
}

func (c control) connect(w *httpapi.Reply, r *http.Request, b box, req lifetimeRequest) error {
	secs, err := req.seconds()
	if err != nil {
		return err
	}
	status := http.StatusOK
	if !b.vm.Running() {
		status = http.StatusCreated
	}
	if b.vm.State == api.StateSuspended && !spec.ValueOr(req.Memory, true) {
		err = c.stop(r.Context(), b)
	}
	if err == nil {
		err = c.resume(r.Context(), b, secs)
	}
	if err == nil {
		w.Finish(status, c.handle(r, b))
	}
	return err
}

// changeDeadline gives a sandbox the seconds from now that decide returns, unless those are nil.
func (s *service) changeDeadline(ctx context.Context, b box, decide func(record.Record) (*float64, error)) error {
	_, err := s.VMs.UpdateFrom(ctx, b.vm.ID, func(vm record.Record) (api.UpdateRequest, spec.Dialect, error) {
		secs, err := decide(vm)
		return api.UpdateRequest{TTLSecs: secs}, vm.Dialect, err
	})
	return err
}

// resume has a sandbox run for at least so many seconds.
func (s *service) resume(ctx context.Context, b box, secs float64) error {
	boots := false
	if err := s.changeDeadline(ctx, b, func(vm record.Record) (*float64, error) {
		// A stopped one gets its deadline once it has booted, so that a boot which fails does not end it.
		if boots = vm.Stopped(); boots || vm.Running() && (vm.Expires.IsZero() || time.Until(vm.Expires).Seconds() >= secs) {
			return nil, nil //nolint:nilnil // the deadline stays
		}
		return &secs, nil
	}); err != nil {
		return err
	}
	if _, err := s.VMs.Start(ctx, b.vm.ID, api.StartRequest{}, nil); err != nil || !boots {
		return err
	}
	return s.changeDeadline(context.WithoutCancel(ctx), b, func(record.Record) (*float64, error) { return &secs, nil })
}

// stop pauses a sandbox without its memory. It is then kept until it is killed.
func (c control) stop(ctx context.Context, b box) error {
	// It must not reach a deadline meanwhile, or afterwards.
	if err := c.changeDeadline(ctx, b, func(record.Record) (*float64, error) { return new(0.0), nil }); err != nil {
		return err
	}
	_, err := c.VMs.Stop(context.WithoutCancel(ctx), b.vm.ID, api.StopRequest{}, nil)
	return err
}

func errPaused(b box) error {
	return errs.Conflict("the sandbox %s is paused; connect to it first", b.vm.ID)
}

func (c control) pause(w *httpapi.Reply, r *http.Request, b box, req lifetimeRequest) error {
	if !b.vm.Running() {
		return errPaused(b)
	} else if !spec.ValueOr(req.Memory, true) {
		return w.NoContent(c.stop(r.Context(), b))
	}
	_, err := c.VMs.Suspend(r.Context(), b.vm.ID, api.SuspendRequest{}, false)
	// An SDK takes any conflict for a sandbox that is paused.
	if now, _ := c.byVM(b.vm.ID); errors.Is(err, errs.ErrConflict) && now.vm.Running() {
		return errors.New(err.Error())
	}
	return w.NoContent(err)
}

func (c control) setTimeout(w *httpapi.Reply, r *http.Request, b box, req lifetimeRequest) error {
	if req.Timeout == nil {
		return errs.Invalid("timeout is required, in seconds")
	}
	return w.NoContent(c.changeDeadline(r.Context(), b, func(vm record.Record) (*float64, error) {
		secs, err := req.seconds()
		if !vm.Running() {
			err = errs.NotFound("%v", errPaused(b))
		}
		return &secs, err
	}))
}
