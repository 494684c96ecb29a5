package v1

import (
	_ "embed"
	"encoding/json"
	"math"
	"net/http"
	"sync"

	"go.yaml.in/yaml/v4"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/history"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/metrics"
)

//go:embed openapi.yaml
var openAPIYAML []byte

var openAPIJSON = sync.OnceValues(func() (json.RawMessage, error) {
	var document map[string]any
	if err := yaml.Unmarshal(openAPIYAML, &document); err != nil {
		return nil, err
	}
	return json.Marshal(document)
})

func (h daemonHandlers) openAPI(w *httpapi.Reply, _ *http.Request) error { return w.OK(openAPIJSON()) }

func (h daemonHandlers) health(w *httpapi.Reply, _ *http.Request) error {
	return w.OK(api.Health{OK: true}, nil)
}

// ready fails while the daemon is suspending its VMs.
func (h daemonHandlers) ready(w *httpapi.Reply, r *http.Request) error {
	_, leave, err := h.Drain.Enter(r.Context())
	if err == nil {
		leave(&err)
	}
	return w.OK(api.Health{OK: true}, err)
}

func (h daemonHandlers) version(w *httpapi.Reply, _ *http.Request) error {
	return w.OK(api.Build{Version: h.Version, API: api.Version}, nil)
}

func (h daemonHandlers) status(w *httpapi.Reply, _ *http.Request) error { return w.OK(h.Status()) }

func (h daemonHandlers) metrics(w *httpapi.Reply, _ *http.Request) error {
	status, err := h.Status()
	if err != nil {
		return err
	}
	text, err := h.Metrics.Text(status.Usage, h.Pools.List())
	if err == nil {
		w.Send(metrics.ContentType, text)
	}
	return err
}

func (h daemonHandlers) history(w *httpapi.Reply, r *http.Request) error {
	liveOnly, err := httpapi.QueryBool(r, "live_only", false)
	if err != nil {
		return err
	}
	limit, err := httpapi.QueryInt(r, "limit", 0, 0, math.MaxInt32)
	if err != nil {
		return err
	}
	kind := r.URL.Query().Get("kind")
	if kind != "" && kind != api.KindSandbox && kind != api.KindSnapshot {
		return errs.Invalid("kind is %.40q, and must be %s or %s", kind, api.KindSandbox, api.KindSnapshot)
	}
	return w.OK(h.History.Describe(history.Filter{Kind: kind, LiveOnly: liveOnly, Limit: limit}))
}

func (h daemonHandlers) shutdown(w *httpapi.Reply, r *http.Request, req api.ShutdownRequest) error {
	if err := w.OK(h.VMs.Shutdown(r.Context(), req, w.Progress)); err != nil {
		return err
	}
	h.Stop()
	return nil
}
