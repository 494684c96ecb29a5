package daemon

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/metrics"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/sandbox"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
	"github.com/ramify-vmm/ramify/vmm/daemon/settings"
)

// The daemon is only told of the other address. It listens on loopback.
func TestBeyondLoopbackASandboxsPortsNeedATokenOrTheFlag(t *testing.T) {
	const token = "the daemon's token"
	for _, cfg := range []settings.Config{{E2B: ":3000"}, {E2B: ":3000", E2BPublicPorts: true}, {E2B: "localhost:3000"}} {
		config := configured(cfg)
		config.Guards = map[string]httpapi.Guard{e2bListener: {TokenDigest: httpapi.Digest(token)}}
		r := newTestDaemon(t, config)
		must(t, failure(r.vms.Create(t.Context(), api.CreateRequest{Workload: "idle"}, sandbox.CreateOptions{Dialect: spec.Dialect{Notes: `{"seed":"s"}`}})))
		r.restart()
		l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		must(t, err)
		ctx, stop := context.WithCancel(t.Context())
		served := make(chan error)
		go func() { served <- r.serveAPI(ctx, metrics.New(""), map[string]net.Listener{e2bListener: l}) }()
		send := func(method, path string, into any, headers ...string) int {
			req, err := http.NewRequestWithContext(ctx, method, "http://"+l.Addr().String()+path, strings.NewReader(""))
			must(t, err)
			for req.Close = true; len(headers) > 0; headers = headers[2:] {
				req.Header.Set(headers[0], headers[1])
			}
			response, err := http.DefaultClient.Do(req)
			must(t, err)
			defer response.Body.Close()
			must(t, json.NewDecoder(response.Body).Decode(into))
			return response.StatusCode
		}
		var all []struct{ SandboxID, TrafficAccessToken string }
		send("GET", "/v2/sandboxes", &all, "X-Api-Key", token)
		box := &all[0]
		send("POST", "/sandboxes/"+box.SandboxID+"/connect", box, "X-Api-Key", token)
		// The workload guest has no interpreter, which only a caller that is let in learns.
		contexts := func(given string) int {
			return send("GET", "/contexts", new(any), "E2b-Sandbox-Id", box.SandboxID, "E2b-Sandbox-Port", "49999", "E2b-Traffic-Access-Token", given)
		}
		closed := cfg.E2B == ":3000" && !cfg.E2BPublicPorts
		if without, with := contexts(""), contexts(box.TrafficAccessToken); (without == http.StatusForbidden) != closed || with != http.StatusBadRequest {
			t.Errorf("%+v: got %d without the token, and %d with it", cfg, without, with)
		}
		stop()
		must(t, <-served)
	}
}
