package v1

import (
	"net/http"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/peer"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/sandbox"
)

func (h vmHandlers) migrate(w *httpapi.Reply, r *http.Request, req api.MigrateRequest) error {
	return w.OK(sandbox.Migrations{Service: h.VMs}.Send(r.Context(), r.PathValue("id"), req, w.Progress))
}

func (h vmHandlers) keep(w *httpapi.Reply, r *http.Request) error {
	return w.OK(sandbox.Migrations{Service: h.VMs}.Keep(r.Context(), r.PathValue("id")))
}

func (h vmHandlers) expectArrival(w *httpapi.Reply, r *http.Request, req api.ArrivalRequest) error {
	folders, secrets := []api.Folder(nil), req.Secrets
	if b := req.Branch; b != nil {
		if _, err := h.Launcher.CheckBranch(*b); err != nil {
			return err
		}
		if b.N == 0 && b.Tag == "" || len(secrets) > 0 {
			return errs.Invalid("a branch needs n or a tag, and has its secrets in a field of its own")
		}
		if b.Mode != "" && b.Mode != "live" || b.Diff || b.MeasureDiff || b.Verify || b.DiskOnly || b.Replace || b.Partial || b.Wait != nil {
			return errs.Invalid("a branch from another daemon is live and whole; leave out mode, verify, disk_only, replace, partial and wait")
		}
		folders, secrets = b.Folders, b.Secrets
	}
	release, err := h.acceptGrants(w, r, folders, secrets)
	if err != nil {
		return err
	}
	return w.Created(h.Peers.Expect(req, release))
}

// arrivalRoute takes a grant, and the daemon's token does not stand in for one.
func (h vmHandlers) arrivalRoute(pattern string) httpapi.Route {
	route := httpapi.On(pattern, func(w *httpapi.Reply, r *http.Request) error {
		if !h.Peers.Admits(httpapi.BearerToken(r)) {
			return httpapi.Errorf(http.StatusUnauthorized, api.CodeUnauthorized, "the grant is not this daemon's; the source must reach the same daemon at this URL as its caller does")
		}
		conn, err := w.Switch(r, peer.Protocol)
		if err != nil {
			return err
		}
		if err := h.Peers.Serve(r.Context(), conn, httpapi.BearerToken(r), sandbox.Migrations{Service: h.VMs}); err != nil {
			h.Log.Warn("a VM from another daemon was not taken whole", "error", err)
		}
		return nil
	}, httpapi.Stream, httpapi.Audited)
	route.Admits = func(_ httpapi.Guard, r *http.Request) bool { return h.Peers.Admits(httpapi.BearerToken(r)) }
	return route
}
